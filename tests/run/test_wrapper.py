"""perffs run stands where its program would."""

import os
import pty
import select
import signal
import subprocess
import sys

import pytest

from perffs.host import procfs
from tests.support.commands import mounts_under
from tests.support.processes import ending, is_gone

# Prints the ids of a child, of an orphan in a session of its own, and of itself.
FAMILY = "sleep 100 & echo $!; (setsid sleep 100 & echo $!); echo $$; "


def test_the_standard_streams_and_the_exit_status_pass_through(anyone):
    done = anyone.run("sh", "-c", "cat; echo err >&2; exit 42", input="in\n", check=False)

    assert (done.stdout, done.stderr, done.returncode) == ("in\n", "err\n", 42)


def test_death_by_a_signal_passes_through(me):
    assert me.run("sh", "-c", "kill -SEGV $$", check=False).returncode == -signal.SIGSEGV


def test_the_program_has_the_descriptors_signals_and_limits_that_we_were_given(me):
    report = "ls /proc/$$/fd; grep 'Sig[BI]' /proc/self/status; ulimit -Sn; echo $LC_CTYPE; umask"
    script = 'trap "" HUP; ulimit -Sn 900; umask 27; unset LC_ALL LANG; exec "$@" 7</dev/null <&-'

    def printed(*wrapper):
        return me.native("sh", "-c", script, "-", *wrapper, "sh", "-c", report).stdout

    assert printed(*me.perffs, "run", "--") == printed()


def test_an_event_fits_under_a_low_limit_on_descriptors(me):
    client = (sys.executable, "-c", "from probe import *; print(advances(event()))")

    done = me.native("sh", "-c", 'ulimit -Sn 64; exec "$@"', "-", *me.perffs, "run", *client)

    assert done.stdout == "True\n"


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("no-such-command", 127, "perffs: cannot run 'no-such-command': command not found\n"),
        ("/dev/null", 126, "perffs: cannot run '/dev/null': Permission denied\n"),
    ],
)
def test_a_command_that_cannot_be_run_fails_as_in_a_shell(me, command, status, message):
    done = me.run(command, check=False)

    assert (done.returncode, done.stderr) == (status, message)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once_whether_sent_to_us_or_to_the_group(me, send):
    source = """if True:
        import signal
        wanted = [signal.SIGUSR1, signal.SIGTERM]
        signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        print("ready", flush=True)
        while True:
            print(signal.Signals(signal.sigwaitinfo(wanted).si_signo).name, flush=True)
    """

    with me.start(sys.executable, "-c", source, process_group=0) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            send(process.pid, signal.SIGUSR1)
            assert process.stdout.readline() == "SIGUSR1\n"
            process.terminate()
            assert process.stdout.readline() == "SIGTERM\n"
        finally:
            process.kill()


def test_the_terminal_passes_through_with_job_control(me):
    ours, theirs = pty.openpty()
    env = os.environ | me.env | {"PS1": "prompt> ", "TERM": "dumb"}
    command = ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"]
    seen = b""

    def answer(keys, expected):
        nonlocal seen
        os.write(ours, keys.encode())
        while expected.encode() not in seen:
            assert select.select([ours], [], [], 30)[0], seen
            seen += os.read(ours, 4096)
        seen = seen.partition(expected.encode())[2]

    with subprocess.Popen(command, env=env, stdin=theirs, stdout=theirs, stderr=theirs) as shell:
        try:
            program = "sh -c 'test -t 0 && echo tty-$?; exec tr a-z A-Z'"
            answer(f"{' '.join(me.perffs)} run -- taskset -c 0 {program}\n", "tty-0")
            answer("one\n", "ONE")
            answer("\x1a", "Stopped")
            answer("fg\n", "taskset")
            answer("two\n", "TWO")
            answer("\x03", "prompt> ")
            answer("echo status-$?\n", "status-130")
        finally:
            os.close(ours)
            os.close(theirs)
            shell.kill()


@pytest.mark.parametrize(
    ("kill", "stop"),
    [("-TSTP 0", signal.SIGTSTP), ("-TSTP $$", signal.SIGSTOP), ("-STOP $$", signal.SIGSTOP)],
)
def test_a_program_that_stops_itself_stops_the_job(me, kill, stop):
    with me.start("sh", "-c", f"kill {kill}; echo woken", process_group=0) as process:
        assert os.WSTOPSIG(os.waitpid(process.pid, os.WUNTRACED)[1]) == stop

        os.killpg(process.pid, signal.SIGCONT)

        assert (process.stdout.read(), process.wait()) == ("woken\n", 0)


def test_a_stopped_program_can_be_continued_by_its_own_child(me):
    waker = "until grep -qi 'State:.t' /proc/$$/status; do :; done; sleep 0.2; kill -CONT $$"

    done = me.run("sh", "-c", f"({waker}) & kill -STOP $$; echo woken", process_group=0)

    assert done.stdout == "woken\n"


def test_quick_stops_and_continuations_leave_the_job_running(me):
    source = """if True:
        import os, signal, time
        if not (child := os.fork()):
            for number in 20 * (signal.SIGSTOP, signal.SIGCONT):
                os.kill(os.getppid(), number)
                time.sleep(0.002)
            os._exit(0)
        os.waitpid(child, 0)
        print("done")
    """

    assert me.run(sys.executable, "-c", source, process_group=0, timeout=30).stdout == "done\n"


def test_a_stream_ends_when_the_program_closes_it(me):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}

    with me.start("sh", "-c", "echo bye; exec >&- 2>&-; read line; exit $line", **pipes) as process:
        assert (process.stdout.read(), process.stderr.read()) == ("bye\n", "")

        process.communicate("7\n")

    assert process.returncode == 7


def test_the_program_outlives_an_unmount(me, fuse):
    with me.start("--mount", "tree", "sh", "-c", "echo; cat", stdin=subprocess.PIPE) as process:
        process.stdout.readline()

        me.native(*me.perffs, "unmount", "tree")

        assert not mounts_under(me.home)
        assert (process.communicate("alive")[0], process.returncode) == ("alive", 0)


def test_what_the_program_leaves_behind_ends_with_it(anyone):
    pids = anyone.run("sh", "-c", FAMILY).stdout.split()

    assert len(pids) == 3 and all(map(is_gone, pids))


@pytest.mark.parametrize("victim", ["program", "daemon", "keeper", "group"])
def test_a_kill_leaves_no_process_and_no_mount(me, fuse, victim):
    with me.start("--mount", "tree", "sh", "-c", FAMILY + "wait", process_group=0) as daemon:
        program = [int(daemon.stdout.readline()) for _ in range(3)][-1]
        victims = {"program": program, "daemon": daemon.pid, "keeper": procfs.parent(program)}

        with ending(*procfs.descendants(daemon.pid)):
            os.kill(victims.get(victim, -daemon.pid), signal.SIGKILL)

        assert daemon.wait(30) == -signal.SIGKILL
    assert not mounts_under(me.home)


def test_a_killed_daemon_leaves_nothing_where_there_are_no_namespaces(me):
    job = ("sh", "-c", "cd /sys/devices/cpu; echo $$; cat")
    command = [me.public / "restricted", "namespaces", *me.perffs, "run", *job]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)

    with subprocess.Popen(command, env=os.environ | me.env, **pipes) as daemon:
        mirror = os.readlink(f"/proc/{int(daemon.stdout.readline())}/cwd")
        scratch = mirror.removesuffix("/sys/devices/cpu")
        assert os.path.isdir(scratch)
        with ending(*procfs.descendants(daemon.pid)):
            daemon.kill()

    assert not os.path.exists(scratch)
