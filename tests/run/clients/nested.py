"""Cases in the manner of probe.py, for the first process of a new pid namespace."""

import fcntl
import os
import signal

import probe as p
from probe import MS, Child, Ring, attempt, case, count, event, rename, show, tracker

p.CASES.clear()


@case
def a_pid_names_a_process_of_the_namespace():
    child = Child()
    fd = event(pid=child.pid)
    child.finish()
    return show(counted=count(fd) >= 3 * MS, absent=attempt(event, pid=900))


@case
def records_have_the_namespaces_ids():
    bits = p.COMM | p.TASK | p.INHERIT | p.SAMPLE_ID_ALL
    os.sched_setaffinity(os.getpid(), [p.CPU])
    ring = Ring(tracker(bits, cpu=p.CPU, sample_type=p.SAMPLE_TID))
    child = Child(lambda: rename("child")).finish()
    names = {os.getpid(): "me", child: "child"}
    records = [(r.name, *map(names.get, r.unpack("II") + r.unpack("II", -8))) for r in ring.drain()]
    return show(records=records)


@case
def samples_have_the_namespaces_ids():
    sample = p.first_sample(event(period=MS, bits=p.DISABLED, sample_type=p.SAMPLE_TID))
    return show(mine=sample.unpack("II") == (os.getpid(), os.getpid()))


@case
def signals_reach_their_owner():
    fd, got = event(period=MS), []
    signal.signal(signal.SIGIO, lambda *_: got.append(1))
    fcntl.fcntl(fd, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(fd, fcntl.F_SETFL, os.O_ASYNC)
    p.spin_until(lambda: got)
    return show(signalled=bool(got), owner=fcntl.fcntl(fd, fcntl.F_GETOWN) == os.getpid())


@case
def a_debugger_can_attach():
    child = Child()
    outcome = attempt(p.libc, "ptrace", 0x4206, child.pid, 0, 0)  # PTRACE_SEIZE
    child.finish()
    return outcome


if __name__ == "__main__":
    p.main()
