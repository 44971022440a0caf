"""AUX areas: the second mapping, and how Intel PT and Arm's SPE fill it."""

import errno
import select
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perffs.tree.caller import TreeCaller
from tests.support.machine import InProcess, fails_with

PAGE = 4096
TRUNCATED, OVERWRITE = 1, 2
AUX_TAIL, AUX_OFFSET = 1064, 1072
PT, SPE = ("intel-skylake", "intel_pt//"), ("arm-neoverse", "arm_spe_0//")


@pytest.fixture
def tracing(on):
    """An event of task 100 that traces a byte each microsecond into four pages."""

    def start(more="", hardware=PT, **options):
        machine, name = hardware
        box = on(machine, cpus=2, **options)
        return box, box.open(f"{name} pid=100 aux_pages=4 sample_type=time sample_id_all {more}")

    return start


@pytest.fixture
def box(on):
    return on("intel-skylake", cpus=2)


def spans(event):
    return [(one["aux_offset"], one["aux_size"], one["flags"]) for one in event.records("AUX")]


def write_trace(event, data):
    event.ctl("trace", data.hex())


class Mapper:
    """The two mmaps, as a program makes them."""

    def __init__(self, box, request="intel_pt// pid=100"):
        self.event = box.open(f"{request} pages=2 aux_pages=0")
        self.caller = TreeCaller(box.system.tree)
        self.page = self.event.file.mmap(self.caller, 3 * PAGE)

    def map_aux(self, offset=3 * PAGE, length=4 * PAGE, described=None):
        struct.pack_into("QQ", self.page, AUX_OFFSET, *(described or (offset, length)))
        return self.event.file.mmap(self.caller, length, offset=offset)


# The mapping


@pytest.mark.parametrize(
    "mapping",
    [
        {"described": (0, 0)},
        {"described": (4 * PAGE, 4 * PAGE)},
        {"described": (3 * PAGE, 2 * PAGE)},
        {"offset": 2 * PAGE},
        {"length": 3 * PAGE},
    ],
)
def test_the_mapping_must_be_as_described_past_the_ring_and_a_power_of_two(box, mapping):
    with fails_with(errno.EINVAL):
        Mapper(box).map_aux(**mapping)


def test_an_area_comes_after_a_ring(box):
    with fails_with(errno.EINVAL, "only after the ring"):
        box.open("cycles pid=100").file.mmap(TreeCaller(box.system.tree), PAGE, offset=PAGE)


def test_only_a_tracing_pmu_has_an_area(box):
    with fails_with(errno.EOPNOTSUPP):
        Mapper(box, "cycles pid=100").map_aux()


def test_a_second_mapping_must_match_the_first(box):
    mapper = Mapper(box)
    memory = mapper.map_aux()

    assert mapper.map_aux() is memory
    with fails_with(errno.EINVAL, "has an AUX area"):
        mapper.map_aux(length=8 * PAGE)


def test_the_area_keeps_the_ring_alive(box):
    mapper = Mapper(box)
    mapper.map_aux()
    file = mapper.event.file
    file.munmap()
    file.munmap()

    assert file.has_ring
    file.munmap_aux()
    assert not file.has_ring


def test_an_area_is_locked_memory(box):
    box.write("spawn", '{"pid": 7, "uid": 1000}')

    with fails_with(errno.EPERM, "perf_event_mlock_kb"):
        box.open("intel_pt//u pid=7 uid=1000 memlock=0 pages=1 aux_pages=512")


def test_an_event_runs_only_once_it_has_an_area(box):
    mapper = Mapper(box)
    box.advance("10ms")
    assert "no AUX area" in mapper.event.status["why"]

    mapper.map_aux()
    box.advance("6ms")

    assert mapper.event.ms() == (16, 4)  # from the rotation at 12 ms


def test_unmapping_the_area_ends_the_trace(tracing):
    box, event = tracing()
    box.advance("1ms")

    event.file.munmap_aux()
    box.advance("1ms")

    assert spans(event) == [(0, 1000, 0)]


# Transactions


@pytest.mark.parametrize("order", ["little", "big"])
def test_the_head_moves_when_the_event_stops(tracing, order):
    box, event = tracing(byte_order=order)
    box.advance("1ms")
    assert (event.status["aux_head"], event.bytes("aux")) == (0, b"")

    event.ctl("disable")

    assert (event.bytes("aux"), event.status["aux_tail"], event.value) == (bytes(1000), 1000, 0)
    assert event.drain() == struct.pack(
        f"{'<' if order == 'little' else '>'}IHHIIQ IHHQQQQ",
        *(12, 0, 24, 100, 100, 0),
        *(11, 0, 40, 0, 1000, 0, 1_000_000),
    )


@pytest.mark.parametrize(("more", "mark"), [("", 2 * PAGE), (f"aux_watermark={PAGE}", PAGE)])
def test_the_reader_wakes_at_the_watermark(tracing, more, mark):
    box, event = tracing(more)
    box.advance(f"{mark - 1}us")
    assert not event.file.poll()

    box.advance("1us")

    assert (event.file.poll(), spans(event)) == (select.POLLIN, [(0, mark, 0)])


@pytest.mark.parametrize(
    ("hardware", "last"),
    [
        (PT, [(2 * PAGE, 2 * PAGE, TRUNCATED)]),
        (SPE, [(2 * PAGE, PAGE, 0), (4 * PAGE - 1, 0, TRUNCATED)]),
    ],
)
def test_a_full_area_truncates_the_trace_and_disables_the_event(tracing, hardware, last):
    box, event = tracing(hardware=hardware)

    box.advance("1h")

    assert spans(event) == [(0, 2 * PAGE, 0), *last]
    assert (event.status["state"], "filled up" in event.status["why"]) == ("OFF", True)


def test_the_trace_goes_on_once_it_is_read_and_enabled(tracing):
    box, event = tracing()
    box.advance("1s")
    event.ctl("enable")
    box.advance("1ms")
    assert event.status["state"] == "OFF"

    event.bytes("aux")
    event.ctl("enable")
    box.advance("1ms")
    event.ctl("disable")

    assert spans(event)[2:] == [(4 * PAGE, 1000, 0)]


def test_a_tail_past_the_head_leaves_no_room(box):
    mapper = Mapper(box, "intel_pt// pid=100 disabled")
    mapper.map_aux()
    struct.pack_into("Q", mapper.page, AUX_TAIL, 8)

    mapper.event.ctl("enable")
    box.advance("1ms")

    assert (mapper.event.status["state"], spans(mapper.event)) == ("OFF", [])


@pytest.mark.parametrize(("hardware", "starts"), [(PT, 1), (SPE, 2)])
def test_each_turn_of_the_task_is_one_transaction(tracing, hardware, starts):
    box, event = tracing(hardware=hardware)
    box.spawn(101, cpu=0)

    box.advance("15ms")

    assert spans(event) == [(0, 4000, 0), (4000, 4000, 0)]
    assert [one["tid"] for one in event.records("ITRACE_START")] == [100] * starts


def test_excluded_modes_make_no_trace(tracing):
    box, event = tracing("exclude_kernel", task={"kernel": 0.25})
    box.advance("1ms")
    event.ctl("disable")

    assert spans(event) == [(0, 750, 0)]


def test_a_snapshot_of_pt_overwrites_itself_and_wakes_nobody(tracing):
    box, event = tracing("snapshot")

    box.advance("1h")
    event.ctl("disable")

    assert spans(event) == [(3_600_000_000 % (4 * PAGE), 4 * PAGE, OVERWRITE)]
    assert (event.file.poll(), len(event.bytes("aux"))) == (0, 4 * PAGE)


def test_a_snapshot_of_spe_is_filled_in_halves(tracing):
    box, event = tracing("snapshot", SPE)

    box.advance("17ms")

    assert spans(event) == [(2 * PAGE, 2 * PAGE, OVERWRITE), (0, 2 * PAGE, OVERWRITE)]


# The user's bytes


def test_written_bytes_follow_the_padding_with_a_record_of_their_own(tracing):
    box, event = tracing()
    box.advance("10us")

    box.write(f"{event.path}/aux", "\x02\n")

    assert (event.bytes("aux"), spans(event)) == (bytes(10) + b"\2\n", [(0, 10, 0), (10, 2, 0)])


def test_bytes_that_find_no_room_are_refused(tracing):
    _, event = tracing()

    with fails_with(errno.ENOSPC, f"room for {4 * PAGE} of"):
        write_trace(event, b"x" * 5 * PAGE)

    assert (event.bytes("aux"), event.status["state"]) == (b"x" * 4 * PAGE, "OFF")


def test_other_events_take_no_trace(box):
    with fails_with(errno.EINVAL, "not a tracing event"):
        write_trace(box.open("cycles pid=100 pages=1"), b"x")


def test_the_journal_replays_a_trace(tracing, boot):
    box, event = tracing()
    box.advance("9ms")
    box.write(f"{event.path}/aux", "abc")
    event.bytes("aux")
    box.advance("12ms")

    replay = boot(box.text("journal"), machine=PT[0], cpus=2)
    replay.advance("21ms")

    for name in ("records", "status", "aux"):
        assert replay.bytes(f"{event.path}/{name}") == event.bytes(name)


def test_a_sample_holds_the_latest_trace_of_its_leader(tracing):
    box, leader = tracing("snapshot")
    fields = "sample_period=10000 sample_type=aux aux_sample_size=20"
    sampler = box.open(f"cycles pid=100 group={leader} {fields}")
    write_trace(leader, b"abcdefgh")

    box.advance("20us")

    found = [bytes.fromhex(sample["aux"]) for sample in sampler.records("SAMPLE")]
    assert found == [b"cdefgh" + bytes(10), bytes(16)]
    leader.close()
    assert sampler.status["state"] == "ERROR"


# Refusals


@pytest.mark.parametrize(
    ("machine", "request_", "code"),
    [
        (PT[0], "intel_pt/config=4/", errno.EINVAL),
        (PT[0], "intel_pt/ptw/", errno.EINVAL),
        (PT[0], "intel_pt/branch/", errno.EINVAL),
        (PT[0], "intel_pt/mtc,mtc_period=1/", errno.EINVAL),
        (PT[0], "intel_pt/psb_period=6/", errno.EINVAL),
        (PT[0], "intel_pt// clockid=realtime", errno.EINVAL),
        (PT[0], "cycles aux_sample_size=8", errno.EINVAL),
        (PT[0], "cycles aux_output", errno.EOPNOTSUPP),
        ("intel-hybrid", "intel_pt/fup_on_ptw/", errno.EINVAL),
        (SPE[0], "arm_spe_0// sample_freq=100", errno.EINVAL),
        (SPE[0], "arm_spe_0//I", errno.EOPNOTSUPP),
        (SPE[0], "arm_spe_0/event_filter=1/", errno.EOPNOTSUPP),
        (SPE[0], "arm_spe_0/pa_enable/u uid=1000", errno.EACCES),
        (SPE[0], "arm_spe_0// aux_pages=1", errno.ENOMEM),
    ],
)
def test_refusals(on, machine, request_, code):
    box = on(machine, task={"uid": 1000})

    with fails_with(code):
        box.open(f"{request_} pid=100")


def test_address_filters_are_not_simulated(tracing):
    _, event = tracing()

    with fails_with(errno.EINVAL, "not simulated"):
        event.ctl("filter", "filter 0x1000/0x10@/bin/true")


@pytest.mark.parametrize("second", ["pid=100", "pid=100 cpu=1", "cpu=1"])
def test_two_traces_may_not_meet(tracing, second):
    box, _ = tracing()

    with fails_with(errno.EBUSY):
        box.open(f"intel_pt// {second}")


def test_skylake_has_either_a_trace_or_branch_stacks(on):
    branches = "cycles pid=100 sample_period=1e6 sample_type=branch_stack branch_sample_type=any"
    for first, second in ((branches, "intel_pt// cpu=1"), ("intel_pt// cpu=1", branches)):
        newer, skylake = on("intel-sapphirerapids", cpus=2), on("intel-skylake", cpus=2)
        newer.open(first)
        newer.open(second)
        skylake.open(first)
        with fails_with(errno.EBUSY):
            skylake.open(second)


# Any history

_STEPS = st.one_of(
    st.integers(1, 12_000),
    st.binary(min_size=1, max_size=8).map(lambda data: data * 700),
    st.sampled_from(["read", "enable", "disable"]),
)


def _play(hardware, more, steps, cuts):
    """The records, and what a reader got. Each advance is made in `cuts` pieces."""
    box = InProcess(machine=hardware[0], cpus=1)
    box.spawn(100), box.spawn(101)
    event = box.open(f"{hardware[1]} {more} aux_pages=4 sample_type=time sample_id_all")
    trace = b""
    for step in steps:
        if step == "read":
            trace += event.bytes("aux")
        elif isinstance(step, str):
            event.ctl(step)
        elif isinstance(step, bytes):
            try:
                write_trace(event, step)
            except OSError as error:
                assert error.errno == errno.ENOSPC
        else:
            for _ in range(cuts):
                box.advance(f"{step * 1000 // cuts}ns")
                event.count()
        box.kernel.check_invariants()
        status = event.status
        assert "snapshot" in more or 0 <= status["aux_head"] - status["aux_tail"] <= 4 * PAGE
    return event.records(), trace + event.bytes("aux")


@settings(max_examples=25)
@given(
    st.sampled_from([PT, SPE]),
    st.sampled_from(["pid=100", "cpu=0", "cpu=0 aux_watermark=5000", "pid=100 snapshot"]),
    st.lists(_STEPS, max_size=12),
)
def test_a_trace_is_the_same_however_time_is_cut(hardware, more, steps):
    records, trace = _play(hardware, more, steps, 1)

    assert (records, trace) == _play(hardware, more, steps, 8)
    if "snapshot" not in more:
        end = 0
        for record in (one for one in records if one["type"] == "AUX"):
            skips = hardware == SPE and record["flags"] == TRUNCATED
            assert record["aux_offset"] == end or skips
            end = record["aux_offset"] + record["aux_size"]
        assert end == len(trace)
