"""Steering a running program, with no sleep and no mount."""

import errno
import subprocess

import pytest

from tests.support.commands import REPO, perffs, require, run
from tests.support.machine import fails_with

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


def test_occupy_takes_counters_for_the_length_of_a_block(box):
    event = box.open("cycles", pid=100)

    with box.occupy(cpu=1), box.occupy(cpu=[0, 2], counters=3):
        box.advance("4ms")
        with box.occupy(cpu=0, counters=1):
            box.advance("8ms")
            assert event.read() == (4_000_000, 12_000_000, 4_000_000)
        assert box.read_text("rivals") == "pinned cpu=1\npinned cpu=0,2 counters=3\n"
    box.advance("8ms")

    assert event.status().state == "ACTIVE"
    assert box.read_text("rivals") == ""
    with fails_with(errno.EINVAL, "counters"):
        box.occupy(counters=5)


@pytest.mark.parametrize("kind", [list, set, iter, lambda items: dict.fromkeys(items).keys()])
def test_any_iterable_serves_as_a_list(box, kind):
    event = box.open("dummy", pid=100, comm=True, pages=1)

    box.occupy(cpu=kind([0, 2]))
    event.emit_sideband(100, kind(["comm"]))

    assert box.read_text("rivals") == "pinned cpu=0,2\n"
    assert [record.type for record in event.records()] == ["COMM"]


def test_an_iterator_is_written_as_lines(box):
    box.write("rivals", (f"pinned cpu={cpu}" for cpu in (0, 1)))

    assert box.read_text("rivals") == "pinned cpu=0\npinned cpu=1\n"


def test_no_wait_takes_nan_for_a_timeout(box):
    event = box.open("dummy", pid=100, pages=1)

    for wait in (event.poll, event.wait_drained, box.wait_for_event):
        with pytest.raises(ValueError, match="NaN"):
            wait(timeout=float("nan"))


def test_a_test_waits_for_a_programs_event_and_for_its_ring(box, tmp_path):
    require("cc")
    run("cc", REPO / "tests/cookbook/counters.c", "-o", tmp_path / "counters")
    command = [tmp_path / "counters", "-w", "-c", "1000000", "-m", "1", "cycles", "branches"]

    with box.popen(command, **PIPES) as tool:
        event = box.wait_for_event("cycles", pid=tool.pid, mapped=True, enabled=True)
        assert box.wait_for_event(skip=1).name == f"@{tool.pid}.2"
        with pytest.raises(TimeoutError, match="no program opened such an event: name=faults"):
            box.wait_for_event("faults", timeout=0)
        event.straddle()
        with pytest.raises(TimeoutError, match="head is 4088, and tail 0"):
            event.wait_drained(timeout=0)
        print(file=tool.stdin, flush=True)
        event.wait_drained()
        box.advance("1ms")
        lines = tool.communicate("\n")[0].splitlines()

    assert "4088 40 1000000" in lines  # the sample's offset, size and time


def test_no_wait_succeeds_for_an_event_that_does_not_exist(box):
    with fails_with(errno.ENOENT, "typo"):
        box.event("typo").wait_drained()


def test_ctl_reads_and_writes_the_tree_from_inside_a_run():
    script = """
        perffs ctl --mkdir events/c
        echo "cycles pid=$$" | perffs ctl events/c/open -
        perffs ctl clock/advance 30ms
        perffs ctl events/c/count
        perffs ctl events
        perffs ctl clock/mode fast
    """
    flags = ("--clock", "manual", "--rate", "cycles=1e9")

    done = perffs("run", *flags, "--", "sh", "-c", script, check=False)

    assert done.stdout == "30000000 30000000 30000000\nc\n"
    assert done.returncode == 1
    assert done.stderr.startswith("perffs: EINVAL: unknown clock mode 'fast'")


def test_ctl_says_where_it_works():
    done = perffs("ctl", "clock/now", check=False)

    assert (done.returncode, "only inside perffs run" in done.stderr) == (1, True)
