"""Putting a ring's memory in the place of an event's pipe, for as long as an mmap takes.

This is for a thread that we cannot trace, or that has no room for one more descriptor.
"""

import os
import time

from perffs.host import procfs
from perffs.run.descriptors import shared_ring
from perffs.run.descriptors.descriptor import Descriptor
from perffs.run.descriptors.shared_ring import SharedRing
from perffs.run.descriptors.table import EventTable
from perffs.run.trap.listener import Call

_MMAP_SECONDS = 0.005  # how long another thread's mmap is waited for


class Swaps:
    def __init__(self, table: EventTable) -> None:
        self.in_mmap: dict[int, tuple[int, Descriptor]] = {}  # by thread, until its next call
        self._table = table

    def put_ring_in_place(
        self, call: Call, fd: int, descriptor: Descriptor, ring: SharedRing
    ) -> None:
        if descriptor.parked is None:
            descriptor.parked = descriptor.pipe.copy_from(call.tid, fd)
        _replace(call, fd, ring.lend(descriptor.file.id))
        self.in_mmap[call.tid] = (fd, descriptor)

    def after_mmap(self, call: Call) -> None:
        """The thread has made another call, so its mmap is over."""
        fd, descriptor = self.in_mmap.pop(call.tid)
        swapped = procfs.fd_link(call.tid, fd) == shared_ring.LINK
        if swapped and self._table.find(call.tid, fd) is descriptor:
            _put_pipe_back(call, fd, descriptor)

    def find_as_pipe(self, call: Call, fd: int) -> Descriptor | None:
        """The event at this number, for a call that the host is to make on its pipe."""
        link = procfs.fd_link(call.tid, fd)
        if link != shared_ring.LINK:
            return self._table.by_link.get(link)
        if descriptor := self._table.find(call.tid, fd):
            self._await_mmaps(descriptor)
            _put_pipe_back(call, fd, descriptor)
        return descriptor

    def _await_mmaps(self, descriptor: Descriptor) -> None:
        """Another thread may have been answered, and not yet have looked at its descriptor."""
        deadline = time.monotonic() + _MMAP_SECONDS
        for tid, (_, mapped) in self.in_mmap.items():
            latest = descriptor.aux or descriptor.ring
            while mapped is descriptor and latest and time.monotonic() < deadline:
                if f" {latest.inode} " in procfs.text(f"{tid}/maps"):
                    break
                os.sched_yield()


def _put_pipe_back(call: Call, fd: int, descriptor: Descriptor) -> None:
    parked, descriptor.parked = descriptor.parked, None
    _replace(call, fd, descriptor.pipe.open() if parked is None else parked)


def _replace(call: Call, fd: int, ours: int) -> None:
    """Closes ours."""
    try:
        flags = int(procfs.fd_info(call.tid, fd).get("flags", "0"), 8)
        call.install(ours, fd, close_on_exec=bool(flags & os.O_CLOEXEC))
    finally:
        os.close(ours)
