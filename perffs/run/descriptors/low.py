"""Serving the calls on an event that the filter lets by.

Those are the calls on an event with a low number, and the waits on an epoll set that holds one.
Trapping them everywhere would slow every program. Instead, a process that has such an event stops
for ptrace at each system call. If the call may concern an event, we put a mark in its arguments,
which makes the filter trap it after all, and take the mark out on its way back. So the listener
serves these calls like any other.
"""

from perffs.abi.words import as_int
from perffs.host import procfs
from perffs.host.arch import HOST
from perffs.run.descriptors.descriptor import Descriptor
from perffs.run.descriptors.table import EventTable
from perffs.run.trap import seccomp
from perffs.run.trap.observer import Observer
from perffs.run.trap.tracee import Tracee
from perffs.run.trap.tracer import Tracer

_WAITS = ("select", "pselect6", "epoll_wait", "epoll_pwait", "epoll_pwait2")
_ON_A_FILE = "read readv preadv2 write writev pwritev2 ioctl fcntl dup dup2 dup3"
_FD_ARGUMENT = dict.fromkeys(_ON_A_FILE.split(), 0) | {"epoll_ctl": 2, "mmap": 4}


class LowDescriptors(Observer):
    def __init__(self, table: EventTable, tracer: Tracer, first_fd: int) -> None:
        self._table = table
        self._tracer = tracer
        self._first_fd = first_fd
        self._reasons: dict[Tracee, dict[Descriptor, None]] = {}  # the events that it stops for
        self._marked: dict[Tracee, tuple[int, int]] = {}  # the register, and its true value

    def watch(self, pid: int, descriptor: Descriptor) -> None:
        """Until the event is closed, or an exec takes it from the process."""
        for tracee in self._tracer.threads_of(pid):
            self._reasons.setdefault(tracee, {})[descriptor] = None
            tracee.watch_calls(self)

    def is_watched(self, tracee: Tracee | None) -> bool:
        return tracee in self._reasons

    def at_fork(self, parent: Tracee, child: Tracee) -> None:
        if parent in self._reasons:
            self._reasons[child] = self._reasons[parent].copy()
            child.call_watchers.add(self)

    def at_exec(self, tracee: Tracee, former_tid: int) -> bool:
        if tracee in self._reasons:
            kept = {self._table.find(tracee.tid, fd) for fd in procfs.fds(tracee.tid)}
            self._reasons[tracee] = {one: None for one in self._reasons[tracee] if one in kept}
        return False

    def at_call_entry(self, tracee: Tracee, number: int, args: list[int]) -> None:
        name = HOST.call_names.get(number, "")
        if self._still_watched(tracee) and self._may_concern_an_event(tracee, name, args):
            index, marked = seccomp.mark_to_trap(name, args)
            if HOST.call_arguments[index] == HOST.call_result:
                return  # aarch64's filter sees a saved copy of that argument, which we cannot mark
            self._marked[tracee] = (HOST.call_arguments[index], args[index])
            tracee.set_register(HOST.call_arguments[index], marked)

    def _still_watched(self, tracee: Tracee) -> bool:
        reasons = self._reasons.get(tracee, {})
        while reasons and next(reversed(reasons)).closed:
            reasons.popitem()
        if not reasons:
            self.at_exit(tracee)
        return bool(reasons)

    def _may_concern_an_event(self, tracee: Tracee, name: str, args: list[int]) -> bool:
        if name not in _FD_ARGUMENT:
            return name in _WAITS
        fd = as_int(args[_FD_ARGUMENT[name]])
        return 0 <= fd < self._first_fd and self._table.find(tracee.tid, fd) is not None

    def at_call_exit(self, tracee: Tracee) -> None:
        if marked := self._marked.pop(tracee, None):
            tracee.set_register(*marked)

    def before_giving_way(self, tracee: Tracee) -> None:
        for descriptor in self._reasons.get(tracee, ()):
            descriptor.waits_unseen = True
        self.at_exit(tracee)

    def at_exit(self, tracee: Tracee) -> None:
        self._reasons.pop(tracee, None)
        self._marked.pop(tracee, None)
        tracee.call_watchers.discard(self)
