"""Events are ordinary descriptors, and perffs does a program no harm."""

import json
import platform
import sys

import pytest

from tests.run.test_against_linux import outcomes
from tests.run.test_hosts import run_on
from tests.support.commands import run


@pytest.fixture(scope="module")
def on_linux(public):
    printed = outcomes(run(sys.executable, public / "descriptors.py").stdout)
    assert not [outcome for outcome in printed.values() if outcome.startswith(("raised", "kill"))]
    return printed


@pytest.mark.parametrize("host", ["this host", "Docker 20.10 on Linux 5.10"])
def test_descriptors_behave_as_on_the_running_kernel(me, on_linux, host):
    done = run_on(host, me, sys.executable, me.public / "descriptors.py")

    assert (outcomes(done.stdout), done.stderr) == (on_linux, "")


def test_bad_pointers_fault_without_process_vm_readv(me):
    command = (sys.executable, me.public / "more.py", "bad_pointers", "attr_that_runs_off")

    assert me.run(*command, without="process_vm").stdout == me.native(*command).stdout


def test_a_ring_and_epoll_work_without_ptrace(me, on_linux):
    cases = ("epoll_before", "epoll_outlives", "a_mapped")

    done = me.run(sys.executable, me.public / "descriptors.py", *cases, without="ptrace")

    assert outcomes(done.stdout) == {k: v for k, v in on_linux.items() if k.startswith(cases)}


def test_epoll_wakes_and_settles_under_a_debugger(me):
    source = """
        if pid := os.fork():
            os._exit(os.waitpid(pid, 0)[1])
        libc("ptrace", 0, 0, 0, 0)  # PTRACE_TRACEME
        fd, epoll = tracker(COMM | WATERMARK, wakeup=1), select.epoll()
        ring = Ring(fd)
        epoll.register(fd, select.EPOLLIN)
        rename("wake")
        print(len(epoll.poll(10)), len(ring.drain()), flush=True)
        while epoll.poll(0):
            time.sleep(0.001)
    """

    assert me.script(source) == ["1 1"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has x32")
def test_x32_calls_are_refused(me):
    source = """
        attr = Attr()
        number = 0x40000000 | SYS_PERF_EVENT_OPEN
        print(attempt(libc, "syscall", number, ctypes.addressof(attr.buffer), 0, -1, -1, 0))
    """

    assert me.script(source) == ["ENOSYS"]


def test_when_perffs_runs_short_it_refuses_events_and_still_counts(nobody):
    source = """if True:
        import threading
        from probe import *
        total, together = event(bits=INHERIT), threading.Barrier(60)
        while (refusal := attempt(event)) == "ok":
            pass
        def work():
            spin(2)
            count(total)
            together.wait()
        threads = [threading.Thread(target=work) for _ in range(together.parties)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        print(refusal, count(total) >= 120 * MS)
    """
    client = (*nobody.perffs, "run", nobody.perffs[0], "-c", source)

    done = nobody.native("sh", "-c", 'ulimit -n 128; exec "$@"', "-", *client)

    assert done.stdout == "ENFILE True\n"
    assert done.stderr.count("\n") == 1 and "raise ulimit -Hn" in done.stderr


def test_events_that_have_hung_up_do_not_use_up_the_reserve(nobody):
    source = """if True:
        from probe import *
        def hang_up():
            child = Child(int)
            fd = event(child.pid)
            child.finish()
            os.close(child.gate)
            poll(fd)
        first = event()
        while (refusal := attempt(hang_up)) == "ok":
            pass
        print(refusal, advances(first))
    """
    client = (*nobody.perffs, "run", nobody.perffs[0], "-c", source)

    done = nobody.native("sh", "-c", 'ulimit -n 128; exec "$@"', "-", *client)

    assert done.stdout == "ENFILE True\n"
    assert done.stderr.count("\n") == 1 and "raise ulimit -Hn" in done.stderr


def test_the_trace_names_the_rule_behind_a_refusal(me):
    me.script("attempt(os.read, event(), 4)", "--trace", "calls")

    _, read, *_ = map(json.loads, (me.home / "calls").read_text().splitlines())
    assert list(read)[-4:] == ["result", "rule", "errno", "reason"]
    assert (read["call"], read["rule"], read["errno"]) == ("read", "__perf_read", "ENOSPC")


def test_a_trace_that_cannot_be_written_is_reported(me):
    done = me.run("--trace", "/dev/full", sys.executable, "-c", "from probe import *; event()")

    assert done.stderr == "perffs: warning: the trace of calls ends here: No space left on device\n"


def test_a_nested_pid_namespace_has_its_own_ids(me):
    unshare = ["unshare", "--pid", "--fork", *(["--map-root-user"] if me.uid else [])]
    command = (*unshare, sys.executable, me.public / "nested.py")
    expected = outcomes(me.native(*command).stdout)
    assert not [outcome for outcome in expected.values() if outcome.startswith(("raised", "kill"))]

    assert outcomes(me.run("--", *command).stdout) == expected


def test_a_counter_that_is_polled_keeps_step_with_its_thread(me):
    source = """
        EXCLUDE_USER = 1 << 4
        def cycles(bits, group=-1):
            times = FORMAT_ENABLED | FORMAT_RUNNING
            attr = Attr(type=0, config=0, read_format=FORMAT_GROUP | times)
            struct.pack_into("Q", attr.buffer, ATTR_FIELDS["bits"][1], bits)
            return attr.open(group=group)
        leader = cycles(DISABLED)
        cycles(EXCLUDE_KERNEL, leader), cycles(EXCLUDE_USER, leader)
        ioctl(leader, IOC_ENABLE)
        readings = [words(leader)[1:] for _ in range(1000)]
        ioctl(leader, IOC_DISABLE)
        readings.append(words(leader)[1:])
        print(all(list(column) == sorted(column) for column in zip(*readings)))
        print({(running - enabled, both - enabled) for enabled, running, both, _, _ in readings})
        print({both - user - kernel for _, _, both, user, kernel in readings} <= {0, 1})
        print(min(readings[-1]) > 0, readings[-1][0] <= time.thread_time_ns())
    """

    printed = me.script(source, "--uid", 0, "--rate", "cycles=1e9")

    assert printed == ["True", "{(0, 0)}", "True", "True True"]


def test_a_polled_descriptor_can_become_another_file(me):
    source = """
        fd, zero, read = event(), os.open("/dev/zero", os.O_RDONLY), set()
        kept = os.dup(fd)
        for _ in range(20):
            os.dup2(kept, fd)
            for _ in range(10):
                os.read(fd, 8)
            os.dup2(zero, fd)
            read.add(os.read(fd, 9))
        print(read == {bytes(9)})
    """

    assert me.script(source) == ["True"]
