"""Starting, stopping and killing the daemon and its clients."""

import contextlib
import errno
import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

import pytest

from perffs.host import portable
from tests.support.commands import PERFFS, mounts_under, perffs, run
from tests.support.machine import fails_with

# Frequency mode cannot be skipped, so a day of it does not end within a test.
ENDLESS = "cycles pid=4242 sample_freq=50000 pages=1"


def daemon_of(path):
    (line,) = mounts_under(path)
    return int(line.split(":")[1])


def wait_until_gone(pid):
    with contextlib.suppress(ProcessLookupError):
        process = portable.pidfd_open(pid)
        assert select.select([process], [], [], 30)[0]
        os.close(process)


def test_mount_returns_once_it_answers_and_unmount_stops_the_daemon(fuse, tmp_path):
    path = tmp_path / "new dir" / "tree"

    perffs("mount", path)
    daemon = daemon_of(tmp_path)
    with open(path / "README") as held:
        assert held.read().startswith("perffs")
        perffs("unmount", path)

    wait_until_gone(daemon)
    assert list(path.iterdir()) == []
    assert "not mounted" in perffs("unmount", path, check=False).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_unmounts_cleanly_with_files_open(mount, number):
    tree = mount()
    fd = os.open(tree.path / "clock/now", os.O_RDONLY)

    tree.process.send_signal(number)

    assert tree.process.wait(30) == 0
    assert not mounts_under(tree.path)
    with fails_with(errno.ENOTCONN):
        os.read(fd, 1)
    with contextlib.suppress(OSError):
        os.close(fd)


def test_the_daemon_ends_when_someone_else_unmounts(mount):
    tree = mount()

    run("fusermount3", "-u", tree.path)

    assert tree.process.wait(30) == 0


def test_a_daemon_that_was_unmounted_lazily_leaves_its_successor_alone(mount):
    old = mount()
    with open(old.path / "README"):  # which keeps the old daemon serving
        run("fusermount3", "-uz", old.path)
        perffs("mount", old.path)

        old.process.terminate()

        assert old.process.wait(30) == 0
    assert (old.path / "clock/mode").read_text() == "realtime\n"
    perffs("unmount", old.path)


def helpers_of(pid):
    with open(f"/proc/{pid}/task/{pid}/children") as children:
        return [int(child) for child in children.read().split()]


@pytest.mark.parametrize("clears_it", ["mount", "unmount"])
def test_a_stale_mount_is_cleared(fuse, tmp_path, clears_it):
    path = tmp_path / "tree"
    perffs("mount", path)
    daemon = daemon_of(path)
    # Without its janitor, nothing cleans up after the daemon.
    for pid in [*helpers_of(daemon), daemon]:
        os.kill(pid, signal.SIGKILL)
        wait_until_gone(pid)
    with fails_with(errno.ENOTCONN):
        os.statvfs(path)

    if clears_it == "unmount":
        perffs("unmount", path)
        assert not mounts_under(path)
    perffs("mount", path)

    assert len(mounts_under(path)) == 1
    assert (path / "clock/mode").read_text() == "realtime\n"
    perffs("unmount", path)


def test_a_killed_daemon_leaves_no_mount(mount):
    tree = mount()
    (janitor,) = helpers_of(tree.process.pid)

    tree.process.kill()

    wait_until_gone(janitor)
    assert not mounts_under(tree.path)


def test_a_killed_daemon_frees_a_waiting_reader(mount):
    tree = mount()
    event = tree.open("cycles pid=4242 sample_period=2e6")
    tree.advance("1ms")
    with subprocess.Popen(
        [*PERFFS, "tail", tree.path / event.path], stdout=subprocess.PIPE
    ) as tail:
        assert b"SAMPLE" in tail.stdout.readline()

        tree.process.kill()

        assert tail.wait(30) == 1


def test_a_stopped_daemon_can_be_unmounted(mount):
    tree = mount()
    tree.process.send_signal(signal.SIGSTOP)

    perffs("unmount", tree.path)

    assert not mounts_under(tree.path)


def test_mounting_over_a_live_mount_or_over_files_is_refused(mount, tmp_path):
    tree = mount()
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/todo").write_text("mine")

    refusals = [
        perffs("mount", path, check=False)
        for path in (tree.path, tmp_path / "notes", tmp_path / "notes/todo")
    ]

    assert [done.returncode for done in refusals] == [1, 1, 1]
    for done, reason in zip(refusals, ("already mounted", "not empty", "is a file"), strict=True):
        assert reason in done.stderr
    assert len(mounts_under(tmp_path)) == 1


def test_a_bad_scenario_gives_one_message_and_no_mount(fuse, tmp_path):
    scenario = tmp_path / "bad.toml"
    scenario.write_text("[[task]]\npid = 1\nrates = { cycels = 1 }\n")

    done = perffs("mount", tmp_path / "tree", "--scenario", scenario, check=False)

    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == (
        f"perffs: {scenario}: task[0].rates: unknown event 'cycels'; did you mean 'cycles'?\n"
    )


@contextlib.contextmanager
def long_advance(tree):
    tree.open(ENDLESS)
    with subprocess.Popen(
        ["bash", "-c", 'echo 24h > "$0/clock/advance"', tree.path], stderr=subprocess.DEVNULL
    ) as writer:
        while tree.text("clock/now") == "0\n":
            pass
        yield writer
        writer.wait(30)


def test_the_mount_answers_and_unmounts_during_a_long_advance(mount):
    tree = mount()

    with long_advance(tree) as writer:
        event = tree.open("task-clock pid=4300")
        while not event.value:
            pass
        assert writer.poll() is None
        perffs("unmount", tree.path)

    assert writer.returncode == 1


def test_killing_the_writer_ends_a_long_advance(mount):
    tree = mount()

    with long_advance(tree) as writer:
        writer.terminate()

    assert tree.text("clock/now") == tree.text("clock/now")


def test_readers_killed_in_mid_read_leave_the_ring_whole_and_free(mount):
    tree = mount("--clock", "realtime")
    event = tree.open("cycles pid=4242 sample_period=1e5 sample_type=ip,tid,time,period")
    script = 'exec 3< "$0"; echo; while :; do read -r -n 7 -u 3 _; done'

    for _ in range(20):
        command = ["bash", "-c", script, tree.path / event.path / "ring"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as reader:
            reader.stdout.readline()
            event.count()
            reader.kill()

    tree.write("clock/mode", "manual")
    assert {record["type"] for record in event.records()} <= {"SAMPLE", "LOST"}
    event.drain()
    assert event.status["head"] == event.status["tail"] > 0


@pytest.mark.parametrize("raw", [False, True])
def test_tail_follows_until_the_task_exits(mount, raw):
    tree = mount()
    request = "cycles pid=4242 sample_period=2e6 sample_type=time"
    event, twin = tree.open(request), tree.open(request)
    command = [*PERFFS, "tail", *["--raw"] * raw, tree.path / event.path]

    with subprocess.Popen(command, stdout=subprocess.PIPE) as tail:
        tree.advance("1ms")
        first = tail.stdout.read1()
        tree.advance("5s")
        tree.write("tasks/4242/ctl/exit", 1)
        printed = first + tail.stdout.read()

    assert tail.returncode == 0
    assert printed == twin.bytes("ring" if raw else "records")
    assert raw or json.loads(printed.splitlines()[-1])["time"] == 5001 * 10**6


def test_tail_says_why_it_cannot_follow(mount):
    tree = mount()
    counting = tree.open("cycles pid=4242")

    assert "has no ring" in perffs("tail", tree.path / counting.path, check=False).stderr
    assert "not an event's directory" in perffs("tail", tree.path, check=False).stderr


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, 1)])
def test_tail_drains_a_daemon_that_stops_and_tells_of_one_that_dies(mount, ending, status):
    tree = mount()
    event = tree.open("cycles pid=4242 sample_period=2e6 sample_type=time")
    command = [*PERFFS, "tail", tree.path / event.path]

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as tail:
        tree.advance("1ms")
        first = tail.stdout.read1()
        while "poll" not in Path(f"/proc/{tail.pid}/wchan").read_text():
            time.sleep(0.01)
        tree.advance("9ms")
        tree.process.send_signal(ending)
        rest, complaint = tail.communicate(timeout=60)

    assert tail.returncode == status
    assert b"daemon has gone" in complaint if status else len((first + rest).splitlines()) == 10


def test_mounts_that_start_together_do_not_stack(fuse, tmp_path):
    command = [*PERFFS, "mount", tmp_path / "m", "--clock", "manual"]
    starters = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(4)]
    complaints = [starter.communicate(timeout=60)[1] for starter in starters]

    assert len(mounts_under(tmp_path)) == 1
    perffs("unmount", tmp_path / "m")
    assert sorted(starter.returncode for starter in starters) == [0, 1, 1, 1]
    assert sum("already mounted" in complaint for complaint in complaints) == 3
