"""poll, select and epoll. Each event's latch is set as the core says, and the host then waits."""

import re
import struct
from collections.abc import Iterable

from perffs.run import memory, procfs
from perffs.run.descriptor import Descriptor
from perffs.run.listener import PASS, Answer, Call
from perffs.run.services import Handler, Services

_MOST_DESCRIPTORS = 1 << 20
_EPOLL_CTL_DEL = 2
_WATCHED_INODE = re.compile(r"^tfd:.* ino:([0-9a-f]+)", re.MULTILINE)


def _show(services: Services, descriptor: Descriptor, mask: int) -> None:
    descriptor.polled = True
    services.table.lively[descriptor] = None
    descriptor.latch.show(mask)


def _prepare(services: Services, call: Call, found: Iterable[Descriptor | None]) -> Answer:
    thread = services.census.threads.get(call.tid)
    while thread and thread.awaited:
        earlier = thread.awaited.pop()
        if earlier.waiter and earlier.waiter.tid == call.tid:
            earlier.waiter = None
    if descriptors := list(dict.fromkeys(filter(None, found))):
        services.daemon.sync()
        services.table.sweep()
        descriptors = [descriptor for descriptor in descriptors if descriptor.slot.event]
        ready = {}
        for descriptor in descriptors:
            if mask := services.core.poll(descriptor.event):
                ready[descriptor.slot.name] = mask
            _show(services, descriptor, mask)
        call.details = {"events": len(descriptors), "ready": ready}
        services.caller(call).awaited = descriptors
        for descriptor in () if ready else descriptors:
            descriptor.waiter = call
    return PASS


def _among(services: Services, call: Call, fds: Iterable[int]) -> Answer:
    table, thread = services.table, services.census.threads.get(call.tid)
    lowest = 0 if thread and thread.has_low_events else table.first_fd
    return _prepare(services, call, [table.for_waiting(call, fd) for fd in fds if fd >= lowest])


def _poll(services: Services, call: Call) -> Answer:
    count = call.integer(1)
    if not services.table.by_link or not 0 <= count <= _MOST_DESCRIPTORS:
        return PASS
    data = memory.read_some(call.tid, call.args[0], 8 * count)
    entries = struct.iter_unpack("i4x", data) if len(data) == 8 * count else ()
    return _among(services, call, (fd for (fd,) in entries))


def _select(services: Services, call: Call) -> Answer:
    count = min(call.integer(0), _MOST_DESCRIPTORS)
    if not services.table.by_link:
        return PASS
    readable = memory.read_some(call.tid, call.args[1], -(-count // 8))
    bits = f"{int.from_bytes(readable, 'little'):b}"[::-1][:count]
    return _among(services, call, (fd for fd, bit in enumerate(bits) if bit == "1"))


def _epoll_ctl(services: Services, call: Call) -> Answer:
    descriptor = services.table.for_waiting(call, call.integer(2))
    if descriptor and call.integer(1) != _EPOLL_CTL_DEL:
        services.uses_epoll = True
        _show(services, descriptor, descriptor.pending)
    return PASS


def _epoll_wait(services: Services, call: Call) -> Answer:
    if not services.uses_epoll:
        return _prepare(services, call, ())
    inodes = _WATCHED_INODE.findall(procfs.text(f"{call.tid}/fdinfo/{call.integer(0)}"))
    by_link = services.table.by_link
    return _prepare(services, call, [by_link.get(f"pipe:[{int(inode, 16)}]") for inode in inodes])


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("poll", "ppoll"), _poll),
    **dict.fromkeys(("select", "pselect6"), _select),
    **dict.fromkeys(("epoll_wait", "epoll_pwait", "epoll_pwait2"), _epoll_wait),
    "epoll_ctl": _epoll_ctl,
}
