"""Events at descriptor numbers that the filter lets by.

A process that has one stops for ptrace at each system call. If the call is on an event, we put a
mark in its arguments, which makes the filter trap it after all, and take the mark out on its way
back. So the listener serves these calls like any other.
"""

from perffs.host import syscalls
from perffs.host.arch import HOST
from perffs.run.descriptors.table import EventTable
from perffs.run.trap import seccomp
from perffs.run.trap.observer import Observer
from perffs.run.trap.tracee import Tracee
from perffs.run.trap.tracer import Tracer

_BY_DESCRIPTOR = ("read", "readv", "write", "writev", "fcntl")
_NAMES = {HOST.calls[name]: name for name in _BY_DESCRIPTOR if name in HOST.calls}


class LowDescriptors(Observer):
    def __init__(self, table: EventTable, tracer: Tracer, first_fd: int) -> None:
        self._table = table
        self._tracer = tracer
        self._first_fd = first_fd
        self._marked: dict[Tracee, tuple[int, int]] = {}  # the register, and its true value

    def watch(self, pid: int) -> None:
        for tracee in self._tracer.threads_of(pid):
            tracee.watch_calls(self)

    def is_watched(self, tid: int) -> bool:
        tracee = self._tracer.tracees.get(tid)
        return tracee is not None and self in tracee.call_watchers

    def at_fork(self, parent: Tracee, child: Tracee) -> None:
        if self in parent.call_watchers:
            child.call_watchers.add(self)

    def at_call_entry(self, tracee: Tracee, number: int, args: list[int]) -> None:
        name, fd = _NAMES.get(number), syscalls.signed(args[0])
        if name and 0 <= fd < self._first_fd and self._table.find(tracee.tid, fd):
            index, marked = seccomp.mark_to_trap(name, args)
            self._marked[tracee] = (HOST.call_arguments[index], args[index])
            tracee.set_register(HOST.call_arguments[index], marked)

    def at_call_exit(self, tracee: Tracee) -> None:
        if marked := self._marked.pop(tracee, None):
            tracee.set_register(*marked)

    def at_exit(self, tracee: Tracee) -> None:
        self._marked.pop(tracee, None)
