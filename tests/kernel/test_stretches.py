"""What the kernel makes of CPU time that a workload reports after the fact."""

import fcntl
import os
from types import SimpleNamespace

import pytest

from perffs.abi import constants as c
from perffs.text import ONE
from perffs.world.workload import USER, Location, Occurrence, Stretch
from tests.kernel.programs import Program
from tests.support.machine import MS


class Reporting:
    """A workload with the task's rates, and whatever stretches the test gives it."""

    when_asleep = "waiting for the test"

    def __init__(self, task):
        self.rate, self.share, self.sites = task.model.rate, task.model.share, task.model.sites
        self.pending = []

    def stretches(self):
        while self.pending:
            yield self.pending.pop(0)


@pytest.fixture
def uses(box):
    """Takes task 200 off CPU 1's queue. The function lets time pass, and reports its use."""
    box.spawn(200, cpu=1)
    world = box.system.world
    task = world.tasks[200]
    world.sleep(task)
    world.set_workload(task, Reporting(task))

    def use(cpu_ms, within_ms, **counts):
        box.system.time.jump(world.now + within_ms * MS)
        occurrences = [Occurrence(name.replace("_", "-"), n, True) for name, n in counts.items()]
        task.workload.pending.append(Stretch(int(cpu_ms * MS), occurrences))
        box.kernel.account(task)
        box.kernel.check_invariants()

    return use


def test_it_counts_its_cpu_time_and_not_the_time_that_passed(box, uses):
    event = box.open("cycles pid=200")

    for _ in range(3):
        uses(2, within_ms=10)

    assert event.count() == (6 * MS, 6 * MS, 6 * MS)


def test_a_change_between_two_stretches_takes_effect(box, uses):
    leader, sibling = box.group(2, "cycles pid=200")
    uses(1, within_ms=1)
    uses(1, within_ms=1)

    sibling.ctl("disable")
    box.write("tasks/200/rates", "cycles 2e9")
    uses(1, within_ms=1)
    uses(1, within_ms=1)

    assert (leader.value, sibling.value) == (6 * MS, 2 * MS)


def test_its_events_rotate_however_its_time_is_cut(box, uses):
    events = [box.open("cycles pid=200") for _ in range(8)]

    for _ in range(32):
        uses(1, within_ms=1)

    assert [event.ms() for event in events] == [(32, 16)] * 8


def test_a_cpu_counts_more_work_than_time_has_passed_but_its_clock_does_not(box, uses):
    cycles, clock = box.open("cycles cpu=1"), box.open("cpu-clock cpu=1")

    uses(15, within_ms=10)

    assert (cycles.value, clock.value) == (15 * MS, 10 * MS)


def test_it_takes_its_time_from_a_simulated_task_on_its_cpu(box, uses):
    box.spawn(300, cpu=1)
    simulated = box.open("task-clock pid=300")

    uses(3, within_ms=10)
    uses(3, within_ms=10)

    assert simulated.value == 14 * MS


def test_its_context_switches_happen_in_the_kernel(box, uses):
    every, user = box.open("context-switches pid=200"), box.open("context-switches:u pid=200")

    uses(1, within_ms=1, context_switches=5)
    uses(1, within_ms=1, context_switches=2)

    assert (every.value, user.value) == (7, 0)


def test_a_picture_shows_every_stretch_in_which_it_held_a_counter(box, uses):
    event = box.open("cycles pid=200")
    box.system.tree.slots[event.name].file.keep_marks()

    for _ in range(3):
        uses(2, within_ms=10)

    spans = box.kernel.counter_spans()[1]
    assert [(span.start // MS, span.end // MS) for span in spans] == [(8, 10), (18, 20), (28, 30)]


def test_a_picture_shows_samples_where_their_event_held_a_counter(box, uses):
    seen_earlier = SimpleNamespace(locate=lambda runtime, modes: Location(USER, 1, time=MS))
    box.system.world.tasks[200].workload.sites = lambda modes: seen_earlier
    event = box.open("task-clock pid=200 sample_period=1000000 sample_type=time")
    event.file.keep_marks()

    uses(2, within_ms=10)

    assert [sample["time"] for sample in event.records("SAMPLE")] == [MS, MS]
    assert [mark.start for mark in event.file.past().marks] == [9 * MS, 10 * MS]


def test_brief_work_between_measurements_counts_only_for_its_cpu(box, uses):
    own, cpu_wide = box.open("cycles pid=200 disabled=1"), box.open("cycles cpu=1 disabled=1")
    uses(1, within_ms=1)
    uses(0.125, within_ms=1)

    cpu_wide.ctl("enable")
    uses(0.125, within_ms=0)
    cpu_wide.ctl("disable")
    own.ctl("enable")
    uses(2, within_ms=2)

    assert own.count() == (2 * MS, 2 * MS, 2 * MS)
    assert cpu_wide.count()[0] == MS // 8


def test_a_forecast_is_what_the_read_then_gives(box, uses):
    box.write("tasks/200/rates", "cycles 1234567.891")
    leader = box.open("cycles pid=200 read_format=group,id,lost,total_time_enabled")
    box.open(f"instructions pid=200 group={leader.name}")
    uses(1, within_ms=1)

    foreseen = leader.file.forecast().after(2 * MS, 1 * MS)
    uses(3, within_ms=5)

    assert foreseen == leader.file.read()


@pytest.mark.parametrize(
    "rivals",
    [["cycles pid=200 sample_period=1e6"], ["branches pid=200"] * 6, ["cycles cpu=1"]],
    ids=["sampled", "rotated", "watched by its CPU"],
)
def test_there_is_no_forecast_if_time_does_more_than_count(box, uses, rivals):
    event = box.open("cycles pid=200")
    for request in rivals:
        box.open(request)

    uses(1, within_ms=1)

    assert event.file.forecast() is None


def test_work_is_drawn_at_its_length_even_while_the_clock_stands_still(box, uses):
    events = [box.open("cycles pid=200") for _ in range(8)]

    uses(320, within_ms=0)

    spans = box.kernel.counter_spans()[1]
    held = [sum(s.end - s.start for s in spans if s.name == event.name) for event in events]
    assert held == [160 * MS] * 8
    assert box.stats()["leaps"]


@pytest.mark.parametrize("slowed", [1, 64])
def test_the_time_that_a_signal_was_late_comes_off_the_next_period(box, uses, slowed):
    program = Program(box, 200)
    fd = program.open(sample_period=MS, disabled=1)
    program.fcntl(fd, fcntl.F_SETFL, os.O_ASYNC)
    program.ioctl(fd, c.IOC_REFRESH, 1)
    uses(1.25, within_ms=2)

    program.ioctl(fd, c.IOC_REFRESH, 1)
    box.write("tasks/200/rates", f"cycles {10**9 // slowed}")

    assert program.files[fd].time_to_overflow(ONE // slowed) == 0.75 * MS
