"""box.run and box.popen keep the promises of subprocess."""

import json
import os
import signal
import subprocess
import sys

import pytest
import trio

import perffs
from perffs.client.link import TrioLink
from tests.support.commands import require
from tests.support.processes import ending, is_gone

TEXT = {"capture_output": True, "text": True, "timeout": 60}
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
FAMILY = "sleep 600 & echo $!; wait"


def test_input_output_and_status_are_the_programs(shared):
    command = ["sh", "-c", "cat; echo no >&2; exit 3"]

    done = shared.run(command, input="yes" * 100_000, **TEXT)

    assert (done.args, done.returncode) == (command, 3)
    assert (done.stdout, done.stderr) == ("yes" * 100_000, "no\n")


def test_check_raises_with_what_the_program_said(shared):
    with pytest.raises(subprocess.CalledProcessError) as caught:
        shared.run("echo why >&2; false", shell=True, check=True, **TEXT)

    assert (caught.value.returncode, caught.value.__notes__) == (1, ["why\n"])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGPIPE])
def test_death_by_a_signal_is_a_negative_status(shared, number):
    assert shared.run(f"kill -{number:d} $$", shell=True, **TEXT).returncode == -number


def test_output_that_is_not_captured_is_inherited(shared, capfd):
    shared.run(["echo", "seen"])

    assert capfd.readouterr().out == "seen\n"


def test_the_directory_and_environment_are_those_of_the_moment(shared, tmp_path, monkeypatch):
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WORD", "now")
    show = ["sh", "-c", 'echo "$(pwd) $WORD"']

    assert shared.run(show, **TEXT).stdout == f"{tmp_path} now\n"
    assert shared.run(show, cwd="below", env={}, **TEXT).stdout == f"{tmp_path}/below \n"


def test_only_the_descriptors_that_are_passed_are_open(shared):
    reader, writer = os.pipe()
    script = "import os; print(*sorted(map(int, os.listdir('/proc/self/fd'))))"
    with open(reader), open(writer, "w"):
        done = shared.run([sys.executable, "-c", script], pass_fds=[writer], **TEXT)

    assert done.stdout.split() == ["0", "1", "2", "3", str(writer)]  # 3 lists the directory


@pytest.mark.parametrize(
    ("args", "options", "kind", "message"),
    [
        (["no-such-program"], {}, FileNotFoundError, "no-such-program"),
        (["/etc/passwd"], {}, PermissionError, "/etc/passwd"),
        (["true"], {"cwd": "/no/such"}, FileNotFoundError, "/no/such"),
        (["true", "\0"], {}, perffs.StartError, "NUL"),
        (["true"], {"uid": "me"}, ValueError, "uid"),
        (["true"], {"preexec_fn": print}, TypeError, "preexec_fn"),
        (["true"], {"stdout": 1, "capture_output": True}, ValueError, "both"),
    ],
)
def test_a_program_that_cannot_start_raises(shared, args, options, kind, message):
    with pytest.raises(kind, match=message):
        shared.run(args, **options)


def test_a_timeout_kills_the_whole_tree(shared):
    with pytest.raises(subprocess.TimeoutExpired) as caught:
        shared.run(["sh", "-c", FAMILY], timeout=0.5, capture_output=True)

    assert caught.value.cmd == ["sh", "-c", FAMILY]
    assert all(map(is_gone, (caught.value.stdout or b"").decode().split()))


def test_a_background_program_has_its_own_pid_and_signals(shared):
    script = "trap 'exit 7' USR1; echo $$; read never"
    with shared.popen(script, shell=True, **PIPES) as program:
        assert int(program.stdout.readline()) == program.pid
        assert shared.task(program.pid).status().real
        assert program.poll() is None

        program.send_signal(signal.SIGUSR1)

        assert program.wait(60) == 7


def test_a_pipe_ends_when_the_program_closes_it(shared):
    with shared.popen("exec >&-; read line", shell=True, **PIPES) as program:
        assert program.stdout.read() == ""
        assert program.poll() is None


def test_an_exception_in_the_block_kills_the_program(shared):
    with pytest.raises(KeyError), shared.popen(["sleep", "600"]) as program:
        raise KeyError

    assert program.returncode == -signal.SIGKILL


def test_closing_the_box_ends_its_programs(box):
    with box.popen(FAMILY, shell=True, **PIPES) as program:
        grandchild = int(program.stdout.readline())

        box.close()

        assert is_gone(program.pid) and is_gone(grandchild)
        assert program.returncode == -signal.SIGKILL


def test_a_killed_owner_leaves_no_program():
    script = f"import perffs; perffs.boot(mount=False).run({FAMILY!r}, shell=True)"
    with subprocess.Popen([sys.executable, "-c", script], **PIPES) as owner:
        with ending(int(owner.stdout.readline())):
            owner.kill()
        assert owner.stdout.read() == ""


def test_perf_counts_on_the_box_and_its_refusals_are_kept(perffs_boot, tmp_path):
    require("perf")
    box = perffs_boot(step="1s", rates={"cycles": 1e9}, mount=False)
    stat = ["perf", "stat", "-x,", "-e", "cycles", "true"]

    counted = box.run(stat, uid=0, **TEXT)
    box.sysctl("perf_event_paranoid", 3)
    denied = box.run(stat, uid=1000, trace=tmp_path / "trace", **TEXT)

    assert counted.stderr.startswith("1000000000,,cycles,")
    assert denied.returncode != 0
    assert "EACCES" in box.report()
    assert "EACCES" in str([json.loads(line) for line in (tmp_path / "trace").open()])


def test_a_program_can_work_inside_the_mount(fuse, perffs_boot):
    box = perffs_boot()

    with open(box.path / "clock/advance", "w") as advance:
        box.run(["echo", "1ms"], stdout=advance, timeout=60)
    done = box.run('cat now "$PERFFS/clock/mode"', shell=True, cwd=box.path / "clock", **TEXT)

    assert done.stdout == "1000000\nmanual\n"


async def test_trio_runs_programs_side_by_side():
    async with perffs.boot_async(mount=False) as box:
        cat = await box.popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        done = await box.run(["cat", f"/proc/{cat.pid}/comm"], **TEXT)
        await cat.stdin.send_all(b"back")

        assert (done.stdout, await cat.stdout.receive_some()) == ("cat\n", b"back")
        cat.terminate()
        assert await cat.wait() == -signal.SIGTERM


@pytest.mark.parametrize("has_heard_the_pid", ["perhaps", "not yet"])
async def test_cancelling_a_run_kills_the_program(has_heard_the_pid, monkeypatch):
    reader, writer = os.pipe()
    async with perffs.boot_async(mount=False) as box, trio.lowlevel.FdStream(reader) as said:
        with open(writer, "w") as pipe, monkeypatch.context() as patch, trio.fail_after(60):
            if has_heard_the_pid == "not yet":
                patch.setattr(TrioLink, "hear", lambda *_: trio.sleep_forever())
            async with trio.open_nursery() as nursery:
                nursery.start_soon(lambda: box.run(FAMILY, shell=True, stdout=pipe))
                grandchild = int(await said.receive_some())
                nursery.cancel_scope.cancel()

        assert is_gone(grandchild)


async def test_a_refusal_needs_none_of_the_threads_that_running_programs_hold():
    limiter = trio.to_thread.current_default_thread_limiter()
    async with perffs.boot_async(mount=False) as box:
        limiter.total_tokens = 1
        async with limiter:
            with pytest.raises(FileNotFoundError):
                await box.run(["no-such-program"])
