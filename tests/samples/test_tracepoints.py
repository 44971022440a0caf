"""The scheduler's tracepoints in simulated tasks."""

import errno
import re
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.machine import MS, InProcess, fails_with

EVENTS = "sys/kernel/tracing/events/sched"
RAW = "sample_period=1 sample_type=identifier,tid,time,cpu,period,raw"
FIELD = re.compile(r"field:(.*?)(\w+)(\[16\])?;\toffset:(\d+);\tsize:(\d+);\tsigned:(\d)")


@pytest.fixture
def box(on):
    return on("generic", tracepoints=True)


def hits(event, order="little"):
    """Each sample's fields, decoded as a tool would: by the format file alone."""
    (name,) = re.findall(r"sched:(\w+)", event.text("open"))
    layout = FIELD.findall(event.tree.text(f"{EVENTS}/{name}/format"))
    found = []
    for sample in event.records("SAMPLE"):
        raw, fields = bytes.fromhex(sample["raw"]), {"time": sample["time"]}
        for c_type, field, is_array, offset, size, signed in layout:
            data = raw[int(offset) :][: int(size)]
            value = int.from_bytes(data, order, signed=signed == "1")
            if "__data_loc" in c_type:
                data, is_array = raw[value & 0xFFFF :][: value >> 16], True
            fields[field] = data.rstrip(b"\0").decode() if is_array else value
        assert (fields["common_type"], fields["common_pid"]) == (
            event.attr["config"],
            sample["tid"],
        )
        found.append(fields)
    return found


def columns(event, *names):
    return [tuple(hit[name] for name in names) for hit in hits(event)]


def test_they_exist_only_on_request(on):
    box = on("generic")

    assert "tracing" not in box.listdir("sys/kernel")
    with fails_with(errno.ENOENT, "--tracepoints"):
        box.open("sched:sched_switch cpu=0")


@pytest.mark.parametrize("order", ["little", "big"])
def test_a_switch_has_the_bytes_of_linuxs_struct(on, order):
    box = on("generic", tracepoints=True, byte_order=order)
    event = box.open(f"sched:sched_switch pid=100 {RAW}")

    box.write("tasks/100/ctl/sleep", "1ms")

    number = int(box.text(f"{EVENTS}/sched_switch/id"))
    expected = (number, 0, 0, 100, b"app", 100, 120, 1, b"swapper/0", 0, 120)
    layout = ("<" if order == "little" else ">") + "HBBi16siiq16sii4x"
    assert [one["raw"] for one in event.records()] == [struct.pack(layout, *expected).hex()]
    assert hits(event, order)[0]["next_comm"] == "swapper/0"


def test_switches_are_those_of_the_run_queue(box):
    event = box.open(f"sched:sched_switch cpu=0 {RAW}")
    runtime = box.open(f"sched:sched_stat_runtime cpu=0 {RAW}")
    box.spawn(101, cpu=0)

    box.advance("9ms")
    box.write("tasks/100/ctl/exit", 1)

    assert columns(event, "time", "prev_pid", "prev_state", "next_pid") == [
        (4 * MS, 100, 0, 101),
        (8 * MS, 101, 0, 100),
        (9 * MS, 100, 0x20, 101),
    ]
    assert columns(runtime, "pid", "runtime") == [(100, 4 * MS), (101, 4 * MS), (100, MS)]
    assert [one["period"] for one in runtime.records()] == [4 * MS, 4 * MS, MS]
    assert runtime.value == 9 * MS


def test_an_hour_of_switches_is_counted_in_a_leap(box):
    event = box.open("sched:sched_switch pid=100")
    box.spawn(101, cpu=0)

    box.advance("1h")

    assert (event.value, box.stats()["steps"] < 1000) == (450_000, True)


def test_a_wake_up_fires_in_the_task_that_runs(box):
    names = ("waking", "wakeup", "wakeup_new")
    waking, wakeup, new = (box.open(f"sched:sched_{name} cpu=0 {RAW}") for name in names)
    bound, unbound = (box.open(f"sched:sched_wakeup pid=100 cpu={cpu}") for cpu in (0, -1))
    box.spawn(101, cpu=0)

    box.write("tasks/100/ctl/sleep", "1ms")
    box.advance("2ms")

    fields = ("time", "common_pid", "pid", "target_cpu")
    assert columns(waking, *fields) == columns(wakeup, *fields) == [(MS, 101, 100, 0)]
    assert columns(new, *fields) == [(0, 100, 101, 0)]
    assert (bound.value, unbound.value) == (1, 0)


def test_the_life_of_a_child(box):
    names = ("process_fork", "process_exec", "migrate_task", "process_exit")
    fork, execs, moves, exits = (box.open(f"sched:sched_{name} cpu=0 {RAW}") for name in names)
    own_exec, own_exit = (box.open(f"sched:sched_{name} pid=100 inherit") for name in names[1::2])

    box.write("tasks/100/ctl/fork", "pid=200 cpu=0")
    box.write("tasks/200/ctl/exec", "/usr/bin/make")
    box.write("tasks/200/cpu", 1)
    box.write("tasks/200/cpu", 0)
    box.write("tasks/200/ctl/exit", 1)

    assert columns(fork, "parent_comm", "parent_pid", "child_pid") == [("app", 100, 200)]
    assert columns(execs, "filename", "pid", "old_pid") == [("/usr/bin/make", 200, 200)]
    assert columns(moves, "pid", "orig_cpu", "dest_cpu") == [(200, 0, 1)]
    assert columns(exits, "comm", "pid") == [("make", 200)]
    assert (own_exec.value, own_exit.value) == (1, 0)


def test_a_tracepoint_reads_its_hardware_group(box):
    leader = box.open(
        "sched:sched_switch pid=100 sample_period=1 sample_type=read read_format=group"
    )
    box.open(f"cycles pid=100 group={leader}")
    box.spawn(101, cpu=0)

    box.advance("13ms")

    counts = [[one["value"] for one in sample["values"]["values"]] for sample in leader.records()]
    assert counts == [[1, 4_000_000], [2, 8_000_000]]


@pytest.mark.parametrize(
    ("request_", "code"),
    [
        ("sched:sched_swich cpu=0", errno.ENOENT),
        ("tracepoint/config=1/ cpu=0", errno.EINVAL),
        ("sched:sched_switch:u pid=100 uid=1000 sample_type=raw", errno.EPERM),
        ("sched:sched_switch cpu=0 sample_type=branch_stack branch_sample_type=any", errno.ENOTSUP),
    ],
)
def test_refusals(on, request_, code):
    with fails_with(code):
        on("generic", tracepoints=True, task={"uid": 1000}).open(request_)


@pytest.mark.parametrize(
    ("expression", "count"),
    [
        ("prev_pid == 100", 3),
        ("prev_pid > 0x64", 2),
        ('next_comm ~ "oth*"', 3),
        ("!(prev_pid & 1) && prev_comm != 'app'", 0),
        ('prev_pid == 101 || prev_pid == 100 && next_comm == "app"', 2),
        ('next_comm ~ "!oth*"', 2),
        ('comm == "app" && COMM != "other"', 3),
        ("cpu == 0 && CPU < 1 && common_cpu & CPUS{0,2-3}", 5),
        ("cpu == CPUS{0-1} || cpu & CPUS{1}", 0),
        ("prev_pid == 0x100000064", 3),  # as an int
    ],
)
def test_a_filter_chooses_the_hits(box, expression, count):
    event = box.open("sched:sched_switch cpu=0")
    event.ctl("filter", expression)
    box.spawn(101, cpu=0, comm="other")

    box.advance("21ms")

    assert event.value == count
    with fails_with(errno.EEXIST):
        event.ctl("filter", expression)


@pytest.mark.parametrize(
    "expression",
    [
        *("pid == 1", "prev_pid", "prev_pid ~ 1", "prev_comm == app", "(prev_pid == 1", "(" * 999),
        *("common_flags == -1", f"prev_pid < {2**63}", f"comm == '{'x' * 256}'"),
        *("cpu < CPUS{1}", "cpu & CPUS{}", "cpu & CPUS{1", "cpu & CPUS{x}"),
    ],
    ids=lambda expression: expression[:30],
)
def test_a_bad_filter_is_refused(box, expression):
    with fails_with(errno.EINVAL, "filter"):
        box.open("sched:sched_switch cpu=0").ctl("filter", expression)


def test_a_filter_must_fit_in_a_page_with_its_terminator(box):
    event = box.open("sched:sched_switch cpu=0")

    with fails_with(errno.EINVAL, "longer than 4095"):
        event.ctl("filter", "prev_pid ==" + "100".rjust(4096 - 11))
    event.ctl("filter", "prev_pid ==" + "100".rjust(4095 - 11))


_STEPS = st.tuples(
    st.sampled_from(["ctl/sleep 3ms", "ctl/wake 1", "cpu 0", "cpu 1"]),
    st.sampled_from([100, 101, 102]),
    st.integers(0, 30),
)


@settings(max_examples=25)
@given(st.lists(_STEPS, max_size=8))
def test_switches_agree_with_the_switch_records_and_the_runtimes(steps):
    box = InProcess(tracepoints=True, cpus=2)
    switches = [box.open(f"sched:sched_switch cpu={cpu} {RAW}") for cpu in (0, 1)]
    runtimes = [box.open(f"sched:sched_stat_runtime cpu={cpu} {RAW}") for cpu in (0, 1)]
    sideband = "context_switch sample_id_all sample_type=tid,time"
    witnesses = [box.open(f"dummy cpu={cpu} {sideband}") for cpu in (0, 1)]
    tasks = [box.spawn(pid, cpu=0) for pid in (100, 101, 102)]
    for action, pid, ms in steps:
        path, value = action.split()
        box.write(f"tasks/{pid}/{path}", value)
        box.advance(f"{ms}ms")
    for pid in tasks:
        box.write(f"tasks/{pid}/ctl/sleep", "1h")

    for event, witness in zip(switches, witnesses, strict=True):
        outs = [one for one in witness.records() if one["misc"] & 1 << 13]
        told = [(o["sample_id"]["time"], o["sample_id"]["tid"], o["next_prev_tid"]) for o in outs]
        assert columns(event, "time", "prev_pid", "next_pid") == told
    turns = [turn for event in runtimes for turn in columns(event, "pid", "runtime")]
    for pid in tasks:
        (runtime,) = re.findall(r"runtime (\d+)", box.text(f"tasks/{pid}/status"))
        assert sum(ns for whose, ns in turns if whose == pid) == int(runtime)
    box.kernel.check_invariants()
