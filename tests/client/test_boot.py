"""Starting and stopping: whatever happens to either side, nothing is left behind."""

import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import perffs
from perffs.client import link
from tests.support.commands import mounts_under, run
from tests.support.machine import MS
from tests.support.processes import ending, is_gone


@pytest.fixture(autouse=True)
def temporary_files_go_under_tmp_path(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def test_a_box_starts_with_a_stopped_clock_and_no_tasks(shared):
    assert shared.read_text("clock/mode") == "manual\n"
    assert (shared.now(), [task.tid for task in shared.tasks()]) == (0, [100])


def test_the_options_are_those_of_the_command_line(perffs_boot):
    box = perffs_boot(
        cpus=8,
        scenario="demo",
        step="2ms",
        set={"proc/sys/kernel/nmi_watchdog": True, "faults": ["call=mmap", "call=ioctl"]},
        kernel="5.10",
        byte_order="big",
        seed=3,
        mount=False,
    )

    assert box.read_text("sys/devices/system/cpu/online") == "0-7\n"
    assert box.read_text("proc/sys/kernel/nmi_watchdog") == "1\n"
    assert len(box.read_text("faults").splitlines()) == 2
    assert box.open("task-clock", pid=4242).read_bytes("read") == (2 * MS).to_bytes(8, "big")
    assert box.events()[0].attr()["size"] == 120


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"machine": "generc"}, perffs.StartError, "did you mean 'generic'"),
        ({"machine": Path("generic")}, perffs.StartError, "/generic"),
        ({"rates": {"cylces": 1}}, perffs.StartError, "did you mean 'cycles'"),
        ({"clock": "fast"}, perffs.StartError, "clock"),
        ({"step": "1s", "clock": "realtime"}, perffs.StartError, "manual clock"),
        ({"rate": {"cycles": 1}}, TypeError, "did you mean 'rates'"),
        ({"rates": ["cycles=1"]}, TypeError, "must be a mapping"),
        ({"seed": object()}, TypeError, "seed"),
    ],
)
def test_a_bad_option_is_named(options, kind, message, tmp_path):
    with pytest.raises(kind, match=message):
        perffs.boot(**options)

    assert list(tmp_path.iterdir()) == []


def test_the_mount_and_the_methods_reach_one_machine(fuse, perffs_boot):
    box = perffs_boot(rates={"cycles": 1e9})
    event = box.open("cycles", pid=box.spawn())

    (box.path / "clock/advance").write_text("1ms")

    assert (event.path / "count").read_text() == box.read_text(event.path / "count")
    assert event.read().value == MS
    event.close()
    assert not event.path.exists()


def test_two_boxes_share_nothing_and_leave_nothing(fuse, tmp_path):
    with perffs.boot() as one, perffs.boot() as two:
        one.advance("1s")

        assert (one.path / "clock/now").read_text() == "1000000000\n"
        assert (two.path / "clock/now").read_text() == "0\n"

    assert is_gone(one.daemon_pid) and is_gone(two.daemon_pid)
    assert list(tmp_path.iterdir()) == []


def test_a_chosen_directory_is_mounted_on_and_kept(fuse, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    with perffs.boot(mount="here") as box:
        assert box.path == tmp_path / "here"
        with pytest.raises(perffs.StartError, match="already mounted"):
            perffs.boot(mount=box.path)
        assert (box.path / "README").exists()

    assert list(box.path.iterdir()) == []


def test_a_box_closes_while_its_files_are_open(fuse, tmp_path):
    with perffs.boot() as box:
        held = (box.path / "clock/now").open()

    assert mounts_under(tmp_path) == []
    with pytest.raises(OSError), held:
        held.read()


def test_a_box_without_a_mount_says_why_it_has_no_path(shared):
    with pytest.raises(RuntimeError, match="mount=False"):
        _ = shared.path


def test_a_closed_box_says_so_and_keeps_its_report(box):
    with pytest.raises(OSError):
        box.open("cycles", pid=7)
    box.close()

    with pytest.raises(perffs.DaemonError, match="has been closed"):
        box.now()
    assert "ESRCH" in box.report()


def test_a_forgotten_box_is_stopped():
    pid = perffs.boot(mount=False).daemon_pid
    gc.collect()

    assert is_gone(pid)


def test_a_dead_daemon_is_no_refusal_and_its_mount_is_cleared(fuse, tmp_path):
    with perffs.boot() as box:
        with ending(box.daemon_pid):
            os.kill(box.daemon_pid, signal.SIGKILL)

        with pytest.raises(perffs.DaemonError, match="has ended"):
            box.now()

    assert list(tmp_path.iterdir()) == []


def test_a_daemon_that_does_not_answer_is_killed(fuse, tmp_path, monkeypatch):
    monkeypatch.setattr(link, "_STOP_SECONDS", 0.1)
    monkeypatch.setattr("perffs.client.box._REPORT_SECONDS", 0.1)

    with perffs.boot() as box:
        os.kill(box.daemon_pid, signal.SIGSTOP)

    assert "does not answer" in box.report()
    assert is_gone(box.daemon_pid)
    assert list(tmp_path.iterdir()) == []


OWNER = """
import os, sys, perffs
box = perffs.boot()
if "fork" in sys.argv and not os.fork():
    sys.stdin.read()
    sys.exit()
print(box.daemon_pid, flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("how", ["alone", "fork"])
def test_a_killed_owner_leaves_nothing_even_if_a_fork_of_it_lives(fuse, tmp_path, how):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OWNER, how], **pipes) as owner:
        with ending(int(owner.stdout.readline())):
            owner.kill()

        assert list(tmp_path.iterdir()) == []


def test_a_fork_that_exits_leaves_the_box_running():
    script = """
import os, sys, perffs
with perffs.boot(mount=False) as box:
    if not os.fork():
        sys.exit()
    os.wait()
    print(box.now())
"""
    assert run(sys.executable, "-c", script).stdout == "0\n"


def test_an_interrupted_request_leaves_the_box_usable(box):
    event = box.open("cycles", pid=100, sample_period=MS, wakeup_events=1)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    killer = subprocess.Popen(["sh", "-c", f"read go; kill -VTALRM {os.getpid()}"], stdin=-1)
    try:
        with pytest.raises(KeyboardInterrupt):
            killer.stdin.close()
            event.poll()
    finally:
        killer.wait()
        signal.signal(signal.SIGVTALRM, previous)

    box.advance("1ms")
    assert len(event.drain()) == 1


def test_a_realtime_clock_moves_by_itself(perffs_boot):
    box = perffs_boot(clock="realtime", scenario="demo", mount=False)
    event = box.open("cpu-clock", pid=4242, sample_period=10 * MS, wakeup_events=1)

    assert event.poll(60)
    assert box.now() >= 10 * MS
