"""Branch stacks and memory samples under --counts executed, as perf reads them."""

import re
from collections import Counter
from subprocess import PIPE

import pytest

import perffs
from tests.engine.conftest import executed
from tests.support.commands import run

SKYLAKE = ["--machine", "intel-skylake"]
NO_FRAMES = "-fomit-frame-pointer"


def test_a_branch_stack_has_the_true_calls_and_returns(program, record):
    command = [program("work.c", NO_FRAMES), "calls", "2000"]
    options = "-e branches -c 10007 -j any_call,any_ret,u"
    samples = record(options, *command, fields="brstacksym", flags=SKYLAKE)

    name = "(main|by_left|by_right|leaf)"  # perf prints the first right after the sample's address
    latest_first = re.findall(rf"{name}\+\w+/{name}\+", " ".join(samples[-1]))
    path = latest_first[::-1]
    one_round = [
        ends
        for side in ("by_left", "by_right")
        for ends in [("main", side), (side, "leaf"), ("leaf", side), (side, "main")]
    ]
    start = one_round.index(path[0])
    assert path == (one_round * 5)[start : start + 32]


def test_lbr_call_graphs_need_no_frame_pointers(program, record):
    command = [program("work.c", NO_FRAMES), "calls", "5000"]
    samples = record("-e instructions -c 997 -g --call-graph lbr", *command, flags=SKYLAKE)

    stacks = Counter(tuple(sample[1:6:2]) for sample in samples if sample[1] == "leaf")
    assert stacks.keys() == {("leaf", "by_left", "main"), ("leaf", "by_right", "main")}
    assert min(stacks.values()) > 100


@pytest.mark.slow_engine
def test_events_that_take_turns_each_get_their_own_kind_of_branch(program, record):
    command = [program("work.c", NO_FRAMES), "calls", "500000"]
    kinds = ("any_call", "any_ret")
    events = (f"-e cpu/event=0xc4,branch_type={kind},name={kind}/u" for kind in kinds)
    samples = record(
        f"-c 100003 {' '.join(events)}", *command, fields="event,brstacksym", flags=SKYLAKE
    )

    for kind, branch in zip(kinds, ("by_left/leaf/", "leaf/by_left/"), strict=True):
        latest = [sample for sample in samples if sample[0] == f"{kind}:"][-1]
        stack = [re.sub(r"\+\w+", "", entry) for entry in latest]
        assert sum(branch in entry for entry in stack) == 32 // 4


def test_perf_mem_names_the_array_and_the_level(program, tmp_path):
    """4,096 lines come from memory once. After that, they fit only in the last level."""
    data, command = tmp_path / "perf.data", [program("work.c", NO_FRAMES), "walk", "40960"]
    executed(*SKYLAKE, "--", "perf", "mem", "-t", "load", "record", "-c64", "-No", data, *command)
    report = ["perf", "mem", "-i", data, "report", "--stdio", "-qt;", "-s", "mem,symbol_daddr"]
    levels = Counter()
    for line in run(*report).stdout.splitlines():
        if "table+" in line:
            _, samples, level = line.split(";")[:3]
            levels[level.strip()] += int(samples)

    assert levels == {"Local RAM or RAM hit": 4096 // 64, "L3 or L3 hit": 9 * 4096 // 64}


def test_an_instruction_that_loads_and_stores_gives_each_event_its_own_address(program, record):
    both = program("both.S")
    symbols = [line.split() for line in run("nm", both).stdout.splitlines()]
    at = {name: int(address, 16) for address, _, name in symbols}

    options = "-d -e cpu/mem-loads,ldlat=1/pp -e cpu/mem-stores/pp -c 1"
    addresses = {"loads": [], "stores": []}
    for event, address, _ in record(options, both, fields="event,addr", flags=SKYLAKE):
        addresses["loads" if "loads" in event else "stores"].append(int(address, 16))

    assert addresses == {  # of a rep, it is the last round's
        "loads": [at["source"], at["counter"], at["source"] + 107],
        "stores": [at["target"], at["counter"], at["target"] + 107],
    }


@pytest.mark.slow_engine
@pytest.mark.parametrize(
    ("machine", "event", "expected"),
    [
        ("intel-skylake", "cpu/mem-loads,ldlat=100/pp", 4096 // 64),
        ("intel-skylake", "cpu/mem-loads,ldlat=1000/pp", 0),
        ("amd-zen4", "ibs_op/l3missonly=1/", 4096 // 64),
    ],
)
def test_a_filter_leaves_the_accesses_that_pass_it(program, record, machine, event, expected):
    command = [program("work.c", NO_FRAMES), "walk", "40960"]
    samples = record(f"-d -e {event} -c 64", *command, flags=["--machine", machine])
    assert [sample[1:] for sample in samples].count(["walk"]) == expected


CALL_STACK = "branch_sample_type=user,call_stack,no_flags,no_cycles"


@pytest.mark.slow_engine
@pytest.mark.parametrize(
    ("case", "request_", "report", "named"),
    [
        (
            "calls",
            "branches sample_type=ip,tid,branch_stack branch_sample_type=user,any_call",
            "report -b -F symbol_from,symbol_to",
            r"by_left +\[\.\] leaf",
        ),
        (
            "calls",
            f"branches sample_type=ip,tid,callchain,branch_stack {CALL_STACK}",
            "report --no-children -g folded,0,caller",
            "main;by_right;leaf",
        ),
        (
            "walk",
            "cpu/mem-loads,ldlat=30/pp sample_type=ip,tid,addr,weight,data_src",
            "mem report -s mem,symbol_daddr",
            r"L3 hit +\[\.\] table\+",
        ),
    ],
    ids=["branches", "lbr", "memory"],
)
def test_the_mounts_profile_has_them_too(program, fuse, case, request_, report, named):
    script = f"echo; read go; exec {program('work.c', NO_FRAMES)} {case} 20000"
    with perffs.boot("intel-skylake", counts="executed", executed_in="work") as box:
        event = box.path / "events/true"
        with box.popen(script, shell=True, stdin=PIPE, stdout=PIPE) as waiting:
            waiting.stdout.readline()
            event.mkdir()
            at_exec = f"pid={waiting.pid} disabled enable_on_exec exclude_kernel"
            (event / "open").write_text(f"{request_} sample_period=1009 {at_exec}")
            waiting.communicate(b"\n")
        shown = run("perf", *report.split(), "--stdio", "-q", "-f", "-i", event / "perf.data")
    assert re.search(named, shown.stdout)
