"""Reading counters as a program does with rdpmc, by the loop that perf_event_open(2) gives."""

import pytest

from perffs.abi import constants as c
from perffs.tree.nodes import finish
from tests.kernel.programs import Program
from tests.kernel.test_control_page import page_of
from tests.support.machine import MS, fails_with

FIXED, METRICS = 1 << 30, 1 << 29
INSTRUCTIONS, BRANCHES = 1, 4
RATES = ["cycles=1e9", "instructions=2e9", "branches=1e9"]


class Reader(Program):
    can_rdpmc = True

    def __init__(self, box):
        super().__init__(box)
        self.step, self.instructions = box.system.step, 0

    def mapped(self, **fields):
        fd = self.open(**fields)
        return fd, self.mmap(fd, 0)

    def rdpmc(self, index):
        self.instructions += 1
        with self.kernel.holding_pages(self.task):
            if self.step and (file := self.kernel.read_by_rdpmc(self.task, index)):
                finish(self.step.before_read(file, None))
            return self.kernel.rdpmc(self.task, index)

    def read_self(self, memory):
        for _ in range(3):
            page = page_of(memory)
            count = page.offset
            if page.index:
                raw = self.rdpmc(page.index - 1)
                count += raw - (raw >> page.width - 1 << page.width)
            if page_of(memory).lock == page.lock:
                return count, page.enabled, page.running
        raise AssertionError("the page changes at every attempt")

    def read_call(self, fd):
        return tuple(self.files[fd].read_value()[:3])


@pytest.fixture
def start(boot):
    def start(machine="intel-skylake", real=False, **options):
        box = boot(machine=machine, **{"rate": RATES, "cpus": 24, **options})
        box.spawn(100, cpu=0)
        task = box.kernel.world.tasks[100]
        if real:
            task.real = True
            box.kernel.world.sleep(task)
        return box, Reader(box)

    return start


@pytest.mark.parametrize(
    ("config", "index"), [(INSTRUCTIONS, FIXED + 1), (0, FIXED + 2), (BRANCHES, 1)]
)
def test_the_page_names_the_counter_and_its_width(start, config, index):
    _, reader = start()

    page = page_of(reader.mapped(config=config)[1])

    assert (page.index, page.width, page.offset) == (index, 48, 2**47 - 1)
    assert page.capabilities & c.CAP_USER_RDPMC and page.capabilities & c.CAP_USER_TIME


def test_the_raw_value_is_negative_and_counts_up(start):
    box, reader = start()
    reader.mapped(config=BRANCHES)
    box.advance(MS)

    assert reader.rdpmc(0) == 2**47 + 1 + MS


def test_it_agrees_with_read_through_multiplexing(start):
    box, reader = start()
    events = [reader.mapped(config=BRANCHES) for _ in range(7)]
    seen = set()

    for _ in range(20):
        box.advance(3 * MS)
        for fd, memory in events:
            expected = reader.read_call(fd)
            seen.add(index := page_of(memory).index)
            assert reader.read_self(memory)[: 3 if index else 1] == expected[: 3 if index else 1]

    assert seen == {0, 1, 2, 3, 4}


def test_it_agrees_with_read_through_migration_to_another_kind_of_core(start):
    box, reader = start("intel-hybrid")
    fd, memory = reader.mapped(config=BRANCHES)

    for cpu, has_counter in [(1, True), (20, False), (2, True)]:
        box.advance(MS)
        box.write("tasks/100/cpu", cpu)
        box.advance(MS)
        assert bool(page_of(memory).index) == has_counter
        assert reader.read_self(memory)[0] == reader.read_call(fd)[0]


def test_a_reset_moves_the_offset_and_not_the_counter(start):
    box, reader = start()
    fd, memory = reader.mapped(config=BRANCHES)
    box.advance(MS)
    before = reader.rdpmc(0)

    reader.ioctl(fd, c.IOC_RESET)
    box.advance(2 * MS)

    assert (reader.rdpmc(0) - before, reader.read_self(memory)[0]) == (2 * MS, 2 * MS)


def test_a_count_of_more_than_48_bits_is_right(start):
    box, reader = start()
    _, memory = reader.mapped(config=BRANCHES)

    box.advance(2**50)

    assert reader.read_self(memory)[0] == 2**50


def test_a_real_threads_page_names_its_counter_while_it_is_off_its_cpu(start):
    _, reader = start(real=True)
    fd, memory = reader.mapped(config=BRANCHES, disabled=1)
    indexes = [page_of(memory).index]

    for request in (c.IOC_ENABLE, c.IOC_DISABLE):
        reader.ioctl(fd, request)
        indexes.append(page_of(memory).index)

    assert indexes == [0, 1, 0]


def test_the_page_of_another_process_shows_the_count(start):
    box, reader = start(step="1ms")
    box.spawn(200, cpu=1)
    other = box.kernel.world.tasks[200]
    other.real = True
    box.kernel.world.sleep(other)
    fd, memory = reader.mapped(config=BRANCHES, pid=200)

    reader.ioctl(fd, c.IOC_ENABLE)

    assert page_of(memory)[1:3] == (0, 0)


def test_the_page_of_a_thread_that_has_exited_shows_the_count(start):
    box, reader = start(real=True, step="1ms")
    _, memory = reader.mapped(config=BRANCHES)
    reader.read_self(memory)

    box.kernel.world.reap(reader.task)

    assert page_of(memory)[1:3] == (0, MS)


def test_under_step_each_rdpmc_is_one_measurement(start):
    _, reader = start(real=True, step="1ms")
    _, memory = reader.mapped(config=BRANCHES)

    readings = [reader.read_self(memory) for _ in range(3)]

    assert readings == [(n * MS,) * 3 for n in (1, 2, 3)]
    assert reader.instructions == 3


def test_under_step_a_reader_that_must_start_again_takes_no_second_step(start):
    _, reader = start(real=True, step="100ms")
    (fd, memory), *_ = [reader.mapped(config=BRANCHES) for _ in range(5)]

    count, enabled, running = reader.read_self(memory)

    assert (count, enabled, running) == reader.read_call(fd)
    assert (enabled, running) == (100 * MS, 80 * MS)


def test_topdown_metrics_are_bytes_of_one_register(start):
    box, reader = start("intel-hybrid")
    slots, _ = reader.mapped(type=c.TYPE_RAW, config=0x400)
    _, memory = reader.mapped(type=c.TYPE_RAW, config=0x8000, group_fd=slots)
    box.advance(MS)

    assert page_of(memory).index == METRICS + 1
    assert reader.rdpmc(FIXED + 3) == reader.read_call(slots)[0]
    assert sum(reader.rdpmc(METRICS).to_bytes(8, "little")[:4]) == pytest.approx(255, abs=2)


@pytest.mark.parametrize(
    ("setting", "unmapped", "mapped"), [(0, None, None), (1, None, 0), (2, 0, 0)]
)
def test_the_sysfs_file_says_who_may_use_it(start, setting, unmapped, mapped):
    box, reader = start()
    box.write("sys/devices/cpu/rdpmc", setting)
    assert reader.rdpmc(3) == unmapped

    fd, memory = reader.mapped()
    assert (reader.rdpmc(3), bool(page_of(memory).index)) == (mapped, bool(setting))

    reader.files[fd].munmap()
    assert reader.rdpmc(3) == unmapped


def test_the_sysfs_file_takes_no_other_value(start):
    box, _ = start()
    with fails_with(22, "rdpmc"):
        box.write("sys/devices/cpu/rdpmc", 3)


@pytest.mark.parametrize("index", [4, FIXED + 3, METRICS])
def test_a_counter_that_does_not_exist_faults(start, index):
    _, reader = start()
    reader.mapped()

    assert reader.rdpmc(index) is None


def test_it_is_not_offered_for_software_events_or_where_sysfs_has_no_file(start):
    software = start()[1].mapped(type=c.TYPE_SOFTWARE)
    on_generic = start("generic")[1].mapped()

    for _, memory in (software, on_generic):
        assert (page_of(memory).index, page_of(memory).capabilities & c.CAP_USER_RDPMC) == (0, 0)


def test_once_withdrawn_the_page_shows_the_count(start):
    box, reader = start()
    _, memory = reader.mapped()
    box.advance(MS)

    box.kernel.withdraw_rdpmc(reader.task)

    page = page_of(memory)
    assert (page.index, page.offset, page.capabilities & c.CAP_USER_RDPMC) == (0, MS, 0)
