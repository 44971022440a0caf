"""Following threads with ptrace, and telling their program's observers of each stop.

Being traced is cheap and invisible to the simulation. Whether a thread is also a task of the
machine is the business of threads/, which is one observer among the others.
"""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator
from typing import TypeVarTuple

from perffs.errors import PerfError
from perffs.host import procfs, ptrace
from perffs.host.ptrace import Report
from perffs.host.signalfd import SignalFd
from perffs.machine.daemon import Daemon
from perffs.run.family import Family
from perffs.run.trap.dispatcher import Dispatcher
from perffs.run.trap.tracee import Stop, Tracee

_Args = TypeVarTuple("_Args")
_FORKS = (ptrace.FORK, ptrace.VFORK, ptrace.CLONE)
_UNCLAIMED_SECONDS = 1
_MOST_REPORTS = 256  # in one turn


class Tracer:
    def __init__(self, daemon: Daemon, dispatcher: Dispatcher) -> None:
        self.tracees: dict[int, Tracee] = {}
        self._daemon = daemon
        # A child can stop before its parent reports the fork. It waits, since it may inherit.
        self._unclaimed: dict[int, tuple[Report, float]] = {}
        self._after_leaving: dict[Tracee, list[Callable[[], None]]] = {}
        self._users = 0
        self._sigchld = SignalFd(signal.SIGCHLD)
        dispatcher.add(self._sigchld.fd, self._collect_when_woken)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """SIGCHLD announces each stop. It is ours while any program runs.

        It is blocked, and so waits for the signalfd. But a thread that was started earlier does not
        block it, and would take it instead. The handler then raises it again in this thread.
        """
        if not self._users:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
            # It stays, since Python complains if a handler goes while a thread takes the signal.
            signal.signal(signal.SIGCHLD, self._wake)
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])

    def _wake(self, *_: object) -> None:
        """Make the signalfd readable, so that `collect` runs in the dispatcher's next turn."""
        if self._users:  # else the signal is not blocked, and would come straight back here
            signal.raise_signal(signal.SIGCHLD)

    def _collect_when_woken(self, _: int) -> None:
        self._sigchld.clear()
        self.collect()

    # Beginning and ending

    def follow(self, tid: int, pid: int, family: Family) -> Tracee | None:
        """Trace a thread and all that it starts. None if the host or a debugger prevents it."""
        if tid not in self.tracees:
            # It may be ours already, through a fork that has yet to be reported.
            if not ptrace.seize(tid) and procfs.status(tid).get("TracerPid") != str(os.getpid()):
                return None
            self.tracees[tid] = Tracee(tid, pid, family)
        return self.tracees[tid]

    def threads_of(self, pid: int) -> list[Tracee]:
        return [self.tracees[tid] for tid in procfs.threads(pid) if tid in self.tracees]

    def give_way(self, tracee: Tracee, then: Callable[[], None]) -> None:
        """Let go of a thread, which can have only one tracer. `then` is called even if it dies."""
        if tracee not in self._after_leaving:
            tracee.when_stopped(lambda: self._leave(tracee))
        self._after_leaving.setdefault(tracee, []).append(then)

    def _leave(self, tracee: Tracee) -> None:
        if tracee.actions:
            tracee.when_stopped(lambda: self._leave(tracee))  # after those
            return
        for observer in tracee.family.observers:
            self._guarded(tracee, observer.before_giving_way, tracee)
        ptrace.detach(tracee.tid, tracee.signal)
        tracee.stop = Stop.NONE
        self._forget(tracee)

    def _forget(self, tracee: Tracee) -> None:
        del self.tracees[tracee.tid]
        for then in self._after_leaving.pop(tracee, ()):
            then()

    # Stops

    def collect(self) -> None:
        """Deal with the threads that have stopped or died."""
        for count, report in enumerate(ptrace.reports()):
            self._handle(report)
            if count == _MOST_REPORTS:
                self._wake()
                break
        for tid, (_, since) in list(self._unclaimed.items()):
            if time.monotonic() - since > _UNCLAIMED_SECONDS:  # its parent was killed in the fork
                del self._unclaimed[tid]
                ptrace.detach(tid)

    def _handle(self, report: Report) -> None:
        former_tid = ptrace.message(report.tid) if report.event == ptrace.EXEC else 0
        if not (tracee := self.tracees.get(former_tid or report.tid)):
            self._handle_stranger(report)
            return
        self._guarded(tracee, self._tell_observers, tracee, report)
        while tracee.actions and tracee.stop not in (Stop.NONE, Stop.IN_CALL):
            self._guarded(tracee, tracee.actions.pop(0))
        if tracee.stop is not Stop.NONE:
            tracee.resume()

    def _handle_stranger(self, report: Report) -> None:
        if report.died:
            self._unclaimed.pop(report.tid, None)
        elif report.event == ptrace.STOP:
            self._unclaimed[report.tid] = (report, time.monotonic())
        else:
            ptrace.resume(report.tid)

    def _guarded(self, tracee: Tracee, work: Callable[[*_Args], object], *args: *_Args) -> None:
        """Whatever goes wrong, the thread must be resumed."""
        try:
            work(*args)
        except PerfError as error:
            self._daemon.system.world.log(f"real process {tracee.tid}: {error}")
        except ProcessLookupError:
            pass
        except Exception as error:
            self._daemon.crashed(error)

    def _tell_observers(self, tracee: Tracee, report: Report) -> None:
        observers = tracee.family.observers
        if report.died or report.event == ptrace.EXIT:
            tracee.note_stop(report, Stop.NONE if report.died else Stop.IN_CALL)
            self._exited(tracee)
        elif report.event in _FORKS:
            tracee.note_stop(report, Stop.IN_CALL)
            self._forked(tracee, ptrace.message(tracee.tid))
        elif report.event == ptrace.EXEC:
            tracee.note_stop(report, Stop.RETURNING)
            self._execed(tracee, report.tid)
        elif report.event == ptrace.STOP:
            tracee.note_stop(report, Stop.INTERRUPT)
            for observer in observers:
                observer.at_interrupt(tracee)
        elif report.signal != ptrace.AT_CALL:
            tracee.note_stop(report, Stop.SIGNAL)
            for observer in observers:
                if tracee.signal:
                    observer.at_signal(tracee, tracee.signal)
        elif call := ptrace.entered_call(tracee.tid):
            tracee.note_stop(report, Stop.IN_CALL)
            for observer in observers:
                observer.at_call_entry(tracee, *call)
        else:
            tracee.note_stop(report, Stop.RETURNING)
            for observer in observers:
                observer.at_call_exit(tracee)

    def _exited(self, tracee: Tracee) -> None:
        self._forget(tracee)
        for observer in tracee.family.observers:
            self._guarded(tracee, observer.at_exit, tracee)

    def _forked(self, parent: Tracee, tid: int) -> None:
        if not tid:
            return  # the parent has just been killed
        pid = parent.pid if procfs.is_thread_of(tid, parent.pid) else tid
        child = self.tracees.setdefault(tid, Tracee(tid, pid, parent.family))
        for observer in parent.family.observers:
            self._guarded(child, observer.at_fork, parent, child)
        if waiting := self._unclaimed.pop(tid, None):
            self._handle(waiting[0])

    def _execed(self, tracee: Tracee, tid: int) -> None:
        """A thread that execs takes the id of its leader, which vanishes without a report."""
        former_tid = tracee.tid
        if tid != former_tid:
            if leader := self.tracees.get(tid):
                self._exited(leader)
            self.tracees[tid] = self.tracees.pop(former_tid)
            tracee.tid = tid
        for observer in tracee.family.observers:
            if observer.at_exec(tracee, former_tid):
                break
