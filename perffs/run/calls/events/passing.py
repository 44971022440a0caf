"""Events that pass from one process to another, over a socket or by pidfd_getfd.

They arrive at the lowest free number, where the filter would let their calls by, so the receiver
is made to move them up before it learns of them. Nothing says who will receive from a socket. So
sendmsg is trapped, and while an event is in flight every thread's calls are watched.
"""

import socket
import struct
from collections import Counter
from collections.abc import Iterator

from perffs.host import channel, memory
from perffs.host.arch import HOST
from perffs.run.calls.trap import FilterOptions, Sleeps, Trap
from perffs.run.descriptors.descriptor import Descriptor
from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.listener import PASS, Answer, AtStop, Call
from perffs.run.trap.observer import Observer
from perffs.run.trap.tracee import Tracee

_MSGHDR = struct.Struct("32xQQ")  # msg_control and msg_controllen
_CMSGHDR = struct.Struct("Qii")
_MMSGHDR_BYTES, _MOST_MESSAGES = 64, 1024
_FD = struct.Struct("i")
_MOST_CONTROL_BYTES = 1 << 16


def _passed_fds(tid: int, message: int) -> Iterator[tuple[int, int]]:
    """The descriptors in a struct msghdr, each after its address."""
    header = memory.read_some(tid, message, _MSGHDR.size)
    address, size = _MSGHDR.unpack(header) if len(header) == _MSGHDR.size else (0, 0)
    control, at = memory.read_some(tid, address, min(size, _MOST_CONTROL_BYTES)), 0
    while at + _CMSGHDR.size <= len(control):
        length, level, kind = _CMSGHDR.unpack_from(control, at)
        if not _CMSGHDR.size <= length <= len(control) - at:
            return
        if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS):
            for place in range(at + _CMSGHDR.size, at + length - _FD.size + 1, _FD.size):
                yield address + place, _FD.unpack_from(control, place)[0]
        at += socket.CMSG_SPACE(length - _CMSGHDR.size)


def _passed_in_all(tid: int, messages: int, count: int) -> Iterator[tuple[int, int]]:
    """The same for an array of struct mmsghdr, each of which begins with a struct msghdr."""
    for index in range(min(count, _MOST_MESSAGES)):
        yield from _passed_fds(tid, messages + index * _MMSGHDR_BYTES)


class EventsInFlight(Observer):
    def __init__(self, session: Session) -> None:
        self._session = session
        self._in_flight: Counter[Descriptor] = Counter()

    def sent(self, descriptors: list[Descriptor]) -> None:
        self._in_flight.update(descriptors)
        for tracee in self._session.tracer.tracees.values():
            if tracee.family is self._session.family:
                self._watch(tracee)

    def _watch(self, tracee: Tracee) -> None:
        if not tracee.call_watchers:
            # One that waits in recvmsg already may return from it on the way to this stop.
            tracee.when_stopped(lambda: self.at_call_exit(tracee))
        tracee.call_watchers.add(self)

    def at_fork(self, parent: Tracee, child: Tracee) -> None:
        if self in parent.call_watchers:
            child.call_watchers.add(self)

    def at_call_entry(self, tracee: Tracee, number: int, args: list[int]) -> None:
        if self in tracee.call_watchers and all(one.closed for one in self._in_flight):
            self._in_flight.clear()
            tracee.call_watchers.discard(self)

    def at_call_exit(self, tracee: Tracee) -> None:
        call = tracee.last_call() if self._in_flight else None
        if not call or call.result < 0:
            return
        match HOST.call_names.get(call.number):
            case "recvmsg":
                count, flags = 1, call.args[2]
            case "recvmmsg":
                count, flags = call.result, call.args[3]
            case _:
                return
        close_on_exec = bool(flags & socket.MSG_CMSG_CLOEXEC)
        for address, fd in _passed_in_all(tracee.tid, call.args[1], count):
            if descriptor := self._session.table.find(tracee.tid, fd):
                number = self._session.numbers.move_up(tracee, descriptor, fd, close_on_exec)
                memory.write(tracee.tid, address, _FD.pack(number), "the control message")
                if not flags & socket.MSG_PEEK:
                    self._in_flight -= Counter([descriptor])


def _sendmsg(session: Session, call: Call) -> Answer:
    if session.table.by_link:
        count = call.integer(2) if call.name == "sendmmsg" else 1
        passed = _passed_in_all(call.tid, call.args[1], count)
        found = [session.swaps.find_as_pipe(call, fd) for _, fd in passed]
        if descriptors := list(filter(None, found)):
            session.family.observer(EventsInFlight).sent(descriptors)
    return PASS


def _pidfd_getfd(session: Session, call: Call) -> Answer:
    def finish(tracee: Tracee) -> int:
        fd = tracee.inject("pidfd_getfd", *call.args[:3])
        descriptor = session.table.find(tracee.tid, fd)
        return session.numbers.move_up(tracee, descriptor, fd, True) if descriptor else fd

    return AtStop(finish) if call.tracee and session.table.by_link else PASS


def traps(options: FilterOptions) -> list[Trap]:
    if not options.traced:
        return []
    # The keeper sends us the listener, so that message could not wait for an answer.
    unless_ours = seccomp.if_bits(2, channel.OUR_FLAGS, channel.OUR_FLAGS, then=seccomp.ALLOW)
    return [
        Trap("sendmsg", unless_ours + seccomp.ALWAYS, _sendmsg, Sleeps.ON_ITS_FILE),
        Trap("sendmmsg", seccomp.ALWAYS, _sendmsg, Sleeps.ON_ITS_FILE),
        Trap("pidfd_getfd", seccomp.ALWAYS, _pidfd_getfd),
    ]
