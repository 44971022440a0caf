"""Injecting a system call leaves the thread as it was, at every kind of stop."""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from perffs.host import procfs, syscalls
from perffs.host.arch import HOST
from perffs.run.family import Family
from perffs.run.trap.observer import Observer
from perffs.run.trap.tracer import Tracer

# It makes itself an orphan, so that subprocess does not wait for what the tracer must collect.
ORPHAN = """
import os, signal, sys
if os.fork(): os._exit(0)
signal.signal(signal.SIGUSR1, lambda *_: print("handled", flush=True))
print(os.getpid(), flush=True)
if sys.stdin.readline() == "exec\\n": os.execvp("echo", ["echo", "executed"])
print("read")
"""
PR_GET_DUMPABLE = 3


class Traced(Observer):
    def __init__(self, process):
        self.process, self.results = process, []
        self.pid = int(process.stdout.readline())
        process.wait()
        daemon = SimpleNamespace(crashed=self.results.append)
        self.tracer = Tracer(daemon, SimpleNamespace(add=self.wakes_on))
        family = Family(None, print)
        family.observers.append(self)
        self.tracee = self.tracer.follow(self.pid, self.pid, family)

    def wakes_on(self, fd, callback):
        self.woken = fd

    def inject(self):
        self.results.append(self.tracee.inject("prctl", PR_GET_DUMPABLE))

    def until(self, condition):
        while not condition():
            self.tracer.collect()
            time.sleep(0.001)

    def finish(self, line="\n"):
        self.process.stdin.write(line)
        self.process.stdin.flush()
        self.until(lambda: not self.tracer.tracees)
        return self.process.stdout.read().split()


@pytest.fixture
def traced():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    syscalls.prctl(syscalls.PR_SET_CHILD_SUBREAPER, 1)  # Yama lets only an ancestor trace
    with subprocess.Popen([sys.executable, "-S", "-c", ORPHAN], **pipes) as process:
        traced = Traced(process)
        syscalls.prctl(syscalls.PR_SET_CHILD_SUBREAPER, 0)
        yield traced
        traced.until(lambda: not procfs.stat(traced.pid))


def test_a_blocked_call_goes_on_after_an_injection(traced):
    traced.tracee.when_stopped(traced.inject)
    traced.until(lambda: traced.results)

    assert (traced.finish(), traced.results) == (["read"], [1])


def test_a_signal_in_hand_is_still_delivered_once(traced):
    traced.at_signal = lambda tracee, number: traced.results or traced.inject()
    traced.until(lambda: procfs.state(traced.pid) == "S")
    os.kill(traced.pid, signal.SIGUSR1)
    traced.until(lambda: traced.results and procfs.state(traced.pid) == "S")

    assert (traced.finish(), traced.results) == (["handled", "read"], [1])


def test_a_call_can_be_injected_before_a_program_starts(traced):
    traced.at_exec = lambda tracee, former_tid: traced.inject()

    assert (traced.finish("exec\n"), traced.results) == (["executed"], [1])


def test_a_stop_wakes_the_tracer_even_if_an_older_thread_takes_its_signal(traced):
    done = threading.Event()
    older = threading.Thread(target=done.wait, daemon=True)
    older.start()

    with traced.tracer.listening():
        traced.tracee.when_stopped(traced.inject)
        time.sleep(0.05)  # for that thread to take it
        woken = any(select.select([traced.woken], [], [], 0.01)[0] for _ in range(1000))
    done.set()
    older.join()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    traced.until(lambda: traced.results)

    assert (woken, traced.finish()) == (True, ["read"])


def test_registers_are_read_anew_after_they_have_changed(traced):
    def change():
        before = traced.tracee.registers()
        traced.tracee.registers().clear()  # the caller's own copy
        traced.tracee.set_register(HOST.call_arguments[5], 1234)
        traced.results.append(traced.tracee.registers()[HOST.call_arguments[5]])
        traced.tracee.set_registers(before)

    traced.tracee.when_stopped(change)
    traced.until(lambda: traced.results)

    assert (traced.finish(), traced.results) == (["read"], [1234])


def test_a_stopped_job_stays_stopped(traced):
    os.kill(traced.pid, signal.SIGSTOP)
    traced.until(lambda: traced.tracee.job_stopped)
    traced.tracee.when_stopped(traced.inject)
    traced.until(lambda: traced.results)

    assert procfs.state(traced.pid) == "t"
    os.kill(traced.pid, signal.SIGCONT)
    assert (traced.finish(), traced.results) == (["read"], [1])
