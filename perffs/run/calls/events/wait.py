"""poll, select and epoll. Each event's pipe is set as the kernel says, and the host then waits."""

import itertools
import math
import struct
from collections.abc import Iterable, Sequence

from perffs.host import memory, procfs
from perffs.host.arch import HOST
from perffs.run.calls.trap import FilterOptions, Sleeps, Trap
from perffs.run.descriptors.descriptor import Descriptor
from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.listener import PASS, Answer, Call

_MOST_DESCRIPTORS = 1 << 20
_EPOLL_CTL_DEL = 2


def _show(session: Session, descriptor: Descriptor, mask: int) -> None:
    descriptor.polled = True
    session.table.tended[descriptor] = None
    descriptor.pipe.show(mask)


def _prepare(session: Session, call: Call, found: Sequence[Descriptor | None]) -> Answer:
    thread = session.threads.by_tid.get(call.tid)
    while thread and thread.awaited:
        earlier = thread.awaited.pop()
        if earlier.waiter and earlier.waiter.tid == call.tid:
            earlier.waiter = None
    if any(found):
        descriptors = list(dict.fromkeys(filter(None, found)))
        session.daemon.sync()
        session.table.sweep()
        descriptors = [descriptor for descriptor in descriptors if not descriptor.closed]
        ready = {}
        for descriptor in descriptors:
            if mask := descriptor.file.poll():
                ready[descriptor.slot.name] = mask
            _show(session, descriptor, mask)
        call.details = {"events": len(descriptors), "ready": ready}
        session.caller(call).awaited = descriptors
        if not ready:
            for descriptor in descriptors:
                descriptor.waiter = call
    return PASS


def _among(session: Session, call: Call, fds: Iterable[int]) -> Answer:
    lowest = 0 if session.low_descriptors.is_watched(call.tracee) else session.first_fd
    found = [session.swaps.find_as_pipe(call, fd) for fd in fds if fd >= lowest]
    return _prepare(session, call, found)


def _poll(session: Session, call: Call) -> Answer:
    count = call.integer(1)
    if not session.table.by_link or not 0 <= count <= _MOST_DESCRIPTORS:
        return PASS
    data = memory.read_some(call.tid, call.args[0], 8 * count)
    entries = struct.iter_unpack("i4x", data) if len(data) == 8 * count else ()
    return _among(session, call, [fd for (fd,) in entries])


def _select(session: Session, call: Call) -> Answer:
    count = min(call.integer(0), _MOST_DESCRIPTORS)
    if not session.table.by_link:
        return PASS
    readable = memory.read_some(call.tid, call.args[1], math.ceil(count / 8))
    lowest_first = reversed(f"{int.from_bytes(readable, 'little'):b}")
    bits = itertools.islice(lowest_first, max(0, count))
    return _among(session, call, (fd for fd, bit in enumerate(bits) if bit == "1"))


def _epoll_ctl(session: Session, call: Call) -> Answer:
    descriptor = session.swaps.find_as_pipe(call, call.integer(2))
    if descriptor and call.integer(1) != _EPOLL_CTL_DEL:
        session.uses_epoll = True
        if call.tracee:
            session.low_descriptors.watch(call.tracee.pid, descriptor)
        else:
            descriptor.waits_unseen = session.options.traced  # it has a debugger
        _show(session, descriptor, descriptor.file.revents())
    return PASS


def _epoll_wait(session: Session, call: Call) -> Answer:
    if not session.uses_epoll:
        return _prepare(session, call, ())
    inodes = procfs.epoll_inodes(call.tid, call.integer(0))
    by_link = session.table.by_link
    return _prepare(session, call, [by_link.get(f"pipe:[{inode}]") for inode in inodes])


def traps(options: FilterOptions) -> list[Trap]:
    """A filter cannot follow a pointer, so poll is trapped whatever it waits for.

    An epoll set is filled by a call that we do see, so with ptrace its waits are trapped only in
    the processes that have put an event in one.
    """
    epoll_rule = [] if options.traced else seccomp.ALWAYS
    # For a low event, pselect6 is marked in its first argument. On aarch64 that cannot be done.
    can_be_marked = HOST.call_arguments[0] != HOST.call_result
    pselect_rule = options.if_event(0) if can_be_marked else seccomp.ALWAYS
    return [
        Trap("poll", seccomp.ALWAYS, _poll, Sleeps.UNTIL_READY),
        Trap("ppoll", seccomp.ALWAYS, _poll, Sleeps.UNTIL_READY),
        Trap("select", options.if_event(0), _select, Sleeps.UNTIL_READY),
        Trap("pselect6", pselect_rule, _select, Sleeps.UNTIL_READY),
        Trap("epoll_ctl", options.if_event(2), _epoll_ctl),
        Trap("epoll_wait", epoll_rule, _epoll_wait, Sleeps.UNTIL_READY),
        Trap("epoll_pwait", epoll_rule, _epoll_wait, Sleeps.UNTIL_READY),
        Trap("epoll_pwait2", epoll_rule, _epoll_wait, Sleeps.UNTIL_READY),
    ]
