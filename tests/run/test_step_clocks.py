"""--step under perffs run: each real thread has a clock of its own."""

import signal
import subprocess
import textwrap

import pytest

from tests.run.reports import values
from tests.support.commands import require

HELPERS = """
import threading
def cycles(**fields):
    return event(type=0, config=0, read_format=FORMAT_ENABLED | FORMAT_RUNNING, **fields)

def measure():
    fd = cycles(bits=DISABLED)
    ioctl(fd, IOC_ENABLE)
    ioctl(fd, IOC_DISABLE)
    value = count(fd)
    os.close(fd)
    return value

def in_threads(work, threads):
    results = []
    started = [threading.Thread(target=lambda: results.append(work())) for _ in range(threads)]
    for thread in started:
        thread.start()
    for thread in started:
        thread.join()
    return results
"""
STEP = ("--step", "6ms", "--rate", "cycles=1e9")
D = 6_000_000


@pytest.fixture
def sees(me):
    return lambda source, *flags: me.script(HELPERS + textwrap.dedent(source), *STEP, *flags)


def test_measurements_that_overlap_each_last_one_step(sees):
    source = """
        together = threading.Barrier(4)
        def work():
            fd = cycles()
            together.wait()
            return count(fd)
        print(*in_threads(work, 4))
    """

    assert sees(source) == [f"{D} {D} {D} {D}"]


def test_multiplexing_is_the_same_in_every_thread(sees):
    source = """
        def work():
            fds = [cycles() for _ in range(7)]
            return str([words(fd) for _ in range(3) for fd in fds])
        print(len(set(in_threads(work, 4))))
    """

    assert sees(source) == ["1"]


def test_the_scenarios_tasks_take_none_of_the_step(sees):
    assert sees("print(measure())", "--cpus", 1) == [f"{D}"]


def test_a_measurement_lasts_as_long_as_those_of_its_thread_that_it_encloses(sees):
    source = """
        outer = cycles()
        measure(), in_threads(measure, 2), measure(), measure()
        print(count(outer), count(outer))
    """

    assert sees(source) == [f"{3 * D} {4 * D}"]


def test_an_inherited_event_adds_up_the_steps_of_its_threads(sees):
    source = """
        outer = cycles(bits=INHERIT)
        in_threads(measure, 3)
        print(count(outer))
    """

    assert sees(source) == [f"{3 * D}"]


def test_a_cpus_event_follows_the_machines_clock_and_moves_no_threads(sees):
    source = """
        own, of_cpu = cycles(), cycles(pid=-1, cpu=0)
        print(*[words(of_cpu)[1] for _ in range(3)], count(own), words(of_cpu)[1])
    """

    assert sees(source, "--uid", 0) == [f"{D} {2 * D} {3 * D} {D} {4 * D}"]


def test_an_advance_runs_every_measured_thread(me):
    require("perf")
    job = ("sh", "-c", "echo 50ms > $PERFFS/clock/advance")

    done = me.run(*STEP, "--mount", "tree", "perf", "stat", "-x,", "-e", "cycles:u", *job)

    assert values(done) == ["50000000"]


def test_a_long_step_of_multiplexed_events_is_leapt_over(me):
    source = HELPERS + "print(*words([cycles() for _ in range(8)][0])[1:])"

    assert me.script(source, "--step", "24h") == [f"{24 * 3600 * 10**9} {12 * 3600 * 10**9}"]


def test_a_signal_to_end_cuts_a_long_step_short(me):
    source = """from probe import *
ring = Ring(fd := event(period=100_000, sample_type=SAMPLE_IP), writable=False)
print("ready", flush=True)
count(fd)
"""
    command = ("--step", "1000h", me.perffs[0], "-c", source)
    with me.start(*command, stderr=subprocess.PIPE) as run:
        assert run.stdout.readline() == "ready\n"

        run.terminate()

        assert run.wait(timeout=30) == -signal.SIGTERM


def test_each_vector_of_a_readv_is_a_measurement(sees):
    source = """
        parts = [bytearray(24) for _ in range(3)]
        os.readv(cycles(), parts)
        print(*(struct.unpack_from("Q", part)[0] for part in parts))
    """

    assert sees(source) == [f"{D} {2 * D} {3 * D}"]
