"""Keeping a signal from failing a call that only waited for the daemon."""

from perffs.host import ptrace, syscalls
from perffs.host.arch import HOST
from perffs.run.session import Session
from perffs.run.trap.observer import Observer
from perffs.run.trap.tracee import Tracee


def _numbers(names: str) -> set[int]:
    return {HOST.calls[name] for name in names.split() if name in HOST.calls}


_NEVER_WAIT = _numbers(
    "perf_event_open mmap prctl sched_setaffinity sched_getaffinity epoll_ctl dup dup2 dup3 ptrace"
)
_NEVER_WAIT_ON_EVENTS = _numbers("read readv write writev ioctl fcntl")


class InterruptedCalls(Observer):
    def __init__(self, session: Session) -> None:
        self._table = session.table

    def at_signal(self, tracee: Tracee, number: int) -> None:
        call = tracee.last_call()
        if not call or call.result != -ptrace.ERESTARTSYS:
            return
        fd = syscalls.signed(call.args[0])
        on_event = call.number in _NEVER_WAIT_ON_EVENTS and self._table.find(tracee.tid, fd)
        if on_event or call.number in _NEVER_WAIT:
            tracee.set_result(-ptrace.ERESTARTNOINTR)
