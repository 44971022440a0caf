"""The same true branches and accesses, for an event of the tree and through its perf.data."""

import pytest

from tests.engine.conftest import executed
from tests.support.commands import run

# The inner shell opens the event on itself, and becomes the program.
SCRIPT = """
mkdir tree/events/e
sh -c 'echo "$0 pid=$$ disabled enable_on_exec pages=512" > tree/events/e/open; exec "$@"' "$@"
cp tree/events/e/perf.data .
"""


@pytest.fixture
def perf_reads(program, fuse, tmp_path):
    def read(request, arguments, command):
        work = program("work.c", "-fomit-frame-pointer")
        flags = ("--machine", "intel-skylake", "--mount", "tree", "--executed-in", work)
        executed(*flags, "--", "sh", "-ec", SCRIPT, "sh", request, work, *arguments, cwd=tmp_path)
        return run("perf", *command.split(), cwd=tmp_path).stdout

    return read


def test_branches_and_call_stacks(perf_reads):
    fields = "sample_type=ip,tid,time,callchain,branch_stack branch_sample_type=user,call_stack"
    request = f"instructions:u sample_period=997 {fields}"

    text = perf_reads(request, ["calls", 5000], "script -F ip,sym")

    stacks = {tuple(sample.split()[1:6:2]) for sample in text.split("\n\n")}
    assert {("leaf", "by_left", "main"), ("leaf", "by_right", "main")} <= stacks


def test_memory_samples(perf_reads):
    request = "cpu/mem-loads/upp sample_period=64 sample_type=ip,tid,time,addr,weight,data_src"

    text = perf_reads(request, ["walk", 40960], "mem report --stdio -qt; -s sym,symbol_daddr")

    rows = [line.split(";") for line in text.splitlines() if "] table" in line]
    assert sum(int(row[1]) for row in rows) == 40960 // 64
