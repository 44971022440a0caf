"""Following threads with ptrace, which reports each fork, exec and exit while the thread waits."""

import signal
import time
from collections.abc import Callable

from perffs.errors import PerfError
from perffs.host import ptrace, syscalls
from perffs.host.arch import HOST
from perffs.host.ptrace import Report
from perffs.machine.daemon import Daemon
from perffs.run.descriptors.descriptor import Descriptor, together
from perffs.run.threads.registry import ThreadRegistry
from perffs.run.threads.thread import Thread

_JOB_CONTROL = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_UNCLAIMED_SECONDS = 1
_MOST_REPORTS = 256  # in one turn


def _numbers(*names: str) -> set[int | None]:
    return {HOST.calls.get(name) for name in names}


# Only waiting for the daemon lets a signal interrupt these; the second kind, if on an event.
_NEVER_INTERRUPTED = _numbers(
    "perf_event_open", "mmap", "prctl", "sched_setaffinity", "sched_getaffinity", "epoll_ctl"
) | _numbers("dup", "dup2", "dup3", "ptrace")
_NOT_ON_EVENTS = _numbers("read", "readv", "write", "writev", "ioctl", "fcntl")


class Tracer:
    def __init__(
        self, daemon: Daemon, threads: ThreadRegistry, lively: Callable[[], list[Descriptor]]
    ) -> None:
        self.due = False  # there may be something to `collect`
        self._daemon = daemon
        self._threads = threads
        self._lively = lively
        # A child can stop before its parent reports the fork. It waits, since it may inherit.
        self._unclaimed: dict[int, float] = {}
        self._unwanted: set[int] = set()  # children that cannot be tasks
        self._mapping: set[int] = set()  # stopping on their way out of mmap
        self._leaving: dict[int, list[Callable[[], None]]] = {}

    def collect(self) -> None:
        """Deal with the threads that have stopped or died."""
        self.due = False
        for count, report in enumerate(ptrace.reports()):
            self._daemon.set_time()
            try:
                self._note(report)
            except PerfError as error:
                self._threads.world.log(f"real process {report.tid}: {error}")
            except Exception as error:
                self._daemon.crashed(error)
            self._let_go(report)
            if count == _MOST_REPORTS:
                self.due = True
                break
        for tid, since in list(self._unclaimed.items()):
            if time.monotonic() - since > _UNCLAIMED_SECONDS:  # its parent was killed in the fork
                del self._unclaimed[tid]
                ptrace.detach(tid)

    def _note(self, report: Report) -> None:
        tid, event = report.tid, report.event
        thread = self._threads.by_tid.get((event == ptrace.EXEC and ptrace.message(tid)) or tid)
        if thread is None:
            return
        if report.died or event == ptrace.EXIT:
            with together(self._lively()):  # so its last record comes with the hang-up
                self._threads.exited(thread)
        elif event == ptrace.EXEC:
            self._threads.execed(thread)
            thread.stopped(new_program=True)
        elif tid in self._mapping and (event == ptrace.STOP or report.signal == ptrace.AT_CALL):
            thread.credit()
            thread.read_mappings()
            if not ptrace.interrupted_call(tid):
                self._mapping.remove(tid)
        elif event == ptrace.STOP:
            thread.stopped()
        elif event:
            self._claim(thread, ptrace.message(tid))
        elif report.signal == ptrace.AT_CALL:
            entered = ptrace.entered_call(tid)
            if entered and (result := thread.family.serve_low(tid, *entered)) is not None:
                ptrace.answer_call(tid, result)
        elif call := ptrace.interrupted_call(tid):
            number, fd = call[0], syscalls.signed(call[1][0])
            on_event = number in _NOT_ON_EVENTS and thread.family.is_event(tid, fd)
            if on_event or number in _NEVER_INTERRUPTED:
                ptrace.restart_call(tid)

    def _claim(self, parent: Thread, tid: int) -> None:
        waiting = self._unclaimed.pop(tid, None) is not None
        known = self._threads.by_tid.get(tid)
        try:
            if tid and not (known and known.traced):
                self._threads.forked(parent, tid)
        except PerfError:
            if waiting:
                ptrace.detach(tid)
            else:
                self._unwanted.add(tid)
            raise
        if waiting:
            self._resume(tid)

    def _let_go(self, report: Report) -> None:
        tid, event = report.tid, report.event
        deliver = 0 if event or report.signal == ptrace.AT_CALL else report.signal
        thread = self._threads.by_tid.get(tid)
        if report.died:
            self._unclaimed.pop(tid, None)
            self._left(tid)
        elif tid in self._leaving or tid in self._unwanted:
            ptrace.detach(tid, deliver)
            self._left(tid)
        elif event != ptrace.STOP:
            self._resume(tid, deliver)
        elif thread is None:
            self._unclaimed[tid] = time.monotonic()
        elif report.signal in _JOB_CONTROL:
            ptrace.stay_stopped(tid)
        else:
            self._resume(tid)

    def _resume(self, tid: int, deliver: int = 0) -> None:
        if thread := self._threads.by_tid.get(tid):
            thread.waits += 1
        ptrace.resume(tid, deliver, to_next_call=bool(thread and thread.has_low_events))

    def _left(self, tid: int) -> None:
        self._mapping.discard(tid)
        self._unwanted.discard(tid)
        if thread := self._threads.by_tid.get(tid):
            thread.lose_trace()
        for then in self._leaving.pop(tid, ()):
            then()

    def await_mapping(self, thread: Thread) -> None:
        """The thread is about to map code. Whoever listens must hear of it before it returns."""
        tid, thread.stale_mappings = thread.task.tid, True
        if tid in self._mapping:
            self._mapping.remove(tid)  # some kernels start the call again at every such stop
        elif thread.traced and thread.mappings_heard and ptrace.interrupt(tid):
            self._mapping.add(tid)

    def watch_calls(self, thread: Thread) -> None:
        """It has an event at a number that the filter lets by, so from now on every call stops."""
        if not thread.has_low_events:
            thread.has_low_events = True
            ptrace.interrupt(thread.task.tid)

    def release(self, thread: Thread, then: Callable[[], None]) -> None:
        """Make way for a debugger, since a thread can have only one tracer."""
        self._threads.world.log(f"{thread.task} has a debugger, so what it does is noticed late")
        self._leaving.setdefault(thread.task.tid, []).append(then)
        ptrace.interrupt(thread.task.tid)
