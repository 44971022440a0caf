"""Everyday tools on a real mount."""

import contextlib
import os
import select
import shlex
import signal
import subprocess
import time

import pytest

from perffs.host import procfs
from tests.support.commands import require, run

RATES, SETTING = "tasks/7/rates", "proc/sys/kernel/perf_event_paranoid"


@pytest.fixture
def tree(mount):
    tree = mount("--scenario", "idle")
    tree.spawn(7, cpu=0, rates={"cycles": "1e9", "instructions": "5"})
    return tree


@contextlib.contextmanager
def following(path):
    """Gives a function that waits until `tail -f` has printed some text, and returns it all."""
    command = ["tail", "-n", "+1", "-s", "0.05", "-f", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as tail:
        printed = bytearray()

        def until(text):
            while text.encode() not in printed:
                assert select.select([tail.stdout], [], [], 30)[0], printed[-500:]
                printed.extend(os.read(tail.stdout.fileno(), 1 << 16))
            return printed.decode()

        try:
            yield until
        finally:
            tail.kill()


def test_tail_follows_the_log_past_the_lines_that_it_keeps(tree):
    def log_lines(count, cpu):
        tree.write(f"sys/devices/system/cpu/cpu{cpu}/online", "0\n1\n" * (count // 2))
        tree.advance(1000)

    with following(tree.path / "log") as until:
        log_lines(2, 1)
        until("CPU 1 is now online")
        for cpu in (2, 3):
            log_lines(700, cpu)
            tree.write("proc/sysrq-trigger", f"p {cpu}")
            printed = until(f"cpu={cpu} counter=3")

        assert [printed.count(f"CPU {cpu} is now") for cpu in (1, 2, 3)] == [2, 700, 700]
        assert "truncated" not in printed
        assert len(tree.text("log").splitlines()) == 1000


def test_tail_follows_records(tree):
    event = tree.open("cycles pid=7 sample_period=1e6 sample_type=time")

    with following(tree.path / event.path / "records") as until:
        for ms in (1, 2, 3):
            tree.advance("1ms")
            printed = until(f'"time": {ms}000000}}')

    assert printed == event.text("records")


def test_others_are_served_while_tail_seeks_the_end_of_long_records(tree):
    """Writing out ten million records would take longer than this test may."""
    event = tree.open("cycles pid=7 sample_period=20000 pages=32768")
    tree.advance("200s")

    with subprocess.Popen(["tail", "-n1", tree.path / event.path / "records"]) as tail:
        try:
            while not procfs.fd_link(tail.pid, 3).endswith("/records"):
                time.sleep(0.01)
            for _ in range(3):
                tree.text("clock/now")
            assert tail.poll() is None
        finally:
            tail.terminate()
        assert tail.wait(10) == -signal.SIGTERM


def vim(path, old, new, _):
    return ["vim", "-u", "NONE", "-N", "-e", "-s", "-c", f"%s/{old}/{new}/", "-c", "wq", path]


def nano(path, old, new, _):
    """Replace all, then save and leave. `script` gives it a terminal."""
    keys = shlex.quote(f"\x1c{old}\r{new}\ra\x13\x18n")
    editor = shlex.quote(f"nano --ignorercfiles --locking {path}")
    return ["sh", "-c", f"(sleep 0.5; printf %s {keys}; sleep 1) | TERM=vt100 script -qec {editor}"]


def sed(path, old, new, _):
    return ["sed", "-i", f"s/{old}/{new}/", path]


def perl(path, old, new, _):
    return ["perl", "-i", "-pe", f"s/{old}/{new}/", path]


def sed_with_a_backup(path, old, new, _):
    return ["sh", "-c", f"sed -i.bak s/{old}/{new}/ {path}; grep {old} {path}.bak; rm {path}.bak"]


def mv_from_outside(path, old, new, outside):
    return ["sh", "-c", f"umask 077; sed s/{old}/{new}/ {path} > {outside}; mv {outside} {path}"]


def mv_from_beside(path, old, new, _):
    copy = f"{path}.new"
    return ["sh", "-c", f"sed s/{old}/{new}/ {path} > {copy}; mv {copy} {path} || rm {copy}"]


@pytest.mark.parametrize(
    "save", [vim, nano, sed, perl, sed_with_a_backup, mv_from_outside, mv_from_beside]
)
def test_a_save_takes_effect_and_a_refused_one_leaves_the_old_content(tree, tmp_path, save):
    require("vim", "nano", "script", "perl")
    listing = tree.listdir("tasks/7")

    def edit(path, old, new):
        command = save(tree.path / path, old, new, tmp_path / "outside")
        return run(*command, check=False, cwd=tmp_path, input="", env={"HOME": tmp_path})

    for path, old, new in ((RATES, "5", "6"), (SETTING, "2", "1")):
        before = tree.text(path)
        edit(path, old, "typo")
        assert tree.text(path) == before
        assert "typo" in tree.text("error")

        done = edit(path, old, new)
        assert (done.returncode, done.stderr) == (0, "")
        assert tree.text(path) == before.replace(old, new)
    assert tree.listdir("tasks/7") == listing


def test_a_last_line_with_no_newline_is_refused_while_the_saver_can_hear(tree, tmp_path):
    before, mine = tree.text(RATES), tmp_path / "mine"
    mine.write_text("cycles 7\ninstructions typo")

    moved = run("mv", mine, tree.path / RATES, check=False)
    synced = run("dd", f"if={mine}", f"of={tree.path / RATES}", "conv=fsync", check=False)

    for done in (moved, synced):
        assert done.returncode == 1
        assert "Invalid argument" in done.stderr
    assert tree.text(RATES) == before

    mine.write_text("cycles 7\ninstructions 8")
    run("mv", mine, tree.path / RATES)
    assert tree.text(RATES) == "cycles 7\ninstructions 8\n"


@pytest.mark.parametrize("name", ["ratse", "rates."])
def test_a_mistyped_name_does_not_become_a_file(tree, name):
    with pytest.raises(PermissionError):
        (tree.path / "tasks/7" / name).write_text("cycles 1\n")

    assert "did you mean 'rates'" in tree.text("error")


def contents(root):
    files = (path for path in root.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(root)): path.read_bytes() for path in files}


def test_rsync_and_tar_copy_a_stopped_machine_as_it_is(tree, tmp_path):
    require("rsync", "tar")
    event = tree.open("cycles pid=7 sample_period=1e6 read_format=id")
    (tmp_path / "unpacked").mkdir()

    for _ in range(2):  # the second time, most files have new contents of the same size
        tree.advance("2ms")
        run("rsync", "-a", f"{tree.path}/", tmp_path / "copy")
        run("tar", "-C", tree.path, "-cf", tmp_path / "tree.tar", ".")
        run("tar", "-C", tmp_path / "unpacked", "-xf", tmp_path / "tree.tar")

        assert contents(tmp_path / "copy") == contents(tmp_path / "unpacked") == contents(tree.path)
    run("diff", "-rq", "--no-dereference", tree.path, tmp_path / "copy")  # it trusts sizes
    assert len(event.records()) == 4


def test_a_counts_size_follows_each_change_at_once(tree):
    event = tree.open("cycles pid=7")
    count = tree.path / "events" / event.name / "count"

    for change in [("clock/advance", "1ms"), (f"events/{event.name}/ctl/reset", "1")] * 20:
        count.stat()
        tree.write(*change)
        assert count.stat().st_size == len(count.read_bytes())


def test_a_stat_moves_no_step_clock_and_uses_up_no_fault(mount):
    tree = mount("--step", "1s")
    tree.open("cycles pid=4242")
    tree.write("faults", "call=read skip=1")

    run("ls", "-lR", tree.path)

    assert (tree.text("clock/now"), tree.text("faults")) == ("0\n", "call=read errno=EIO skip=1\n")


ENDLESS = "cycles pid=4242 sample_period=1e5 sample_type=read pages=1 overwrite"


@pytest.mark.parametrize(
    ("flags", "command"),
    [
        ((), "exec 3> clock/advance; sh -c 'echo $$; echo 1000h >&3'; true"),
        ((), "dash -c 'trap exit TERM; echo $$; echo 1000h > clock/advance'; true"),
        (("--step", "1000h"), "sh -c 'echo $$; exec cat events/e/count'; true"),
        (("--step", "1000h"), "sh -c 'echo $$; echo 1 > events/e/ctl/disable'; true"),
        (("--step", "1000h"), "sh -c 'echo $$; exec rmdir tasks/4242'; true"),
    ],
    ids=["an inherited descriptor", "a writer that retries", "a read", "a disable", "an exit"],
)
def test_a_long_request_ends_with_whoever_made_it(mount, flags, command):
    tree = mount(*flags)
    tree.open(ENDLESS, "e")

    with subprocess.Popen(["sh", "-c", command], cwd=tree.path, stdout=subprocess.PIPE) as shell:
        pid = int(shell.stdout.readline())
        while tree.text("clock/now") == "0\n":  # so others are served meanwhile
            time.sleep(0.02)
        os.kill(pid, 15)

        assert shell.wait(30) == 0
