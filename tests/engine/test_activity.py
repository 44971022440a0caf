"""Branch stacks and memory samples under --counts executed, as perf reads them."""

import re
from collections import Counter

import pytest

from tests.engine.conftest import executed
from tests.support.commands import run

SKYLAKE = ["--machine", "intel-skylake"]
NO_FRAMES = "-fomit-frame-pointer"


def test_a_branch_stack_has_the_true_calls_and_returns(program, record):
    command = [program("work.c", NO_FRAMES), "calls", "2000"]
    options = "-e branches -c 10007 -j any_call,any_ret,u"
    samples = record(options, *command, fields="brstacksym", flags=SKYLAKE)

    latest_first = re.findall(r"([a-z_]+)\+\w+/([a-z_]+)\+", " ".join(samples[-1]))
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
