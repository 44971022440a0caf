"""A program's events: recognising their descriptors, and noticing when the last one goes.

No table of numbers is kept. /proc says what a number refers to, so fork, dup and exec need nothing.
"""

import contextlib
import errno
import os
import select
import time

from perffs.core.event import Event
from perffs.errors import PerfError
from perffs.host import procfs
from perffs.run.calls.log import CallLog
from perffs.run.descriptors import shared_ring
from perffs.run.descriptors.descriptor import Descriptor
from perffs.run.descriptors.pipe import EventPipe
from perffs.run.descriptors.shared_ring import SharedRing
from perffs.run.threads.registry import ThreadRegistry
from perffs.run.trap.listener import Call
from perffs.world.task import Task

_MMAP_SECONDS = 0.005  # how long another thread's mmap is waited for


class EventTable:
    def __init__(
        self,
        threads: ThreadRegistry,
        first_fd: int,
        log: CallLog | None,
    ) -> None:
        self.first_fd = first_fd
        self.by_link: dict[str, Descriptor] = {}
        self._writers: dict[int, EventPipe] = {}
        # Mapped, polled or signalling: these act, and can end, without a call.
        self.lively: dict[Descriptor, None] = {}
        self.displaced: dict[int, tuple[int, Descriptor]] = {}  # by the thread that is in mmap
        self._threads = threads
        self._system = threads.system
        self.closes = select.epoll()  # readable when a pipe has lost its last reader
        self._log = log
        self._by_id: dict[int, Descriptor] = {}
        self._lowest_free: dict[int, int] = {}  # by process; a guess
        self._serials: dict[int, int] = {}  # by process: the N of its latest @PID.N

    # Finding

    def find(self, tid: int, fd: int) -> Descriptor | None:
        thread = self._threads.by_tid.get(tid)
        link = thread.files.fd_link(fd) if thread else procfs.fd_link(tid, fd)
        if link == shared_ring.LINK:
            return self._by_id.get(int(procfs.fd_info(tid, fd).get("pos", 0)))
        return self.by_link.get(link)

    def named(self, tid: int, fd: int, role: str) -> Descriptor:
        if descriptor := self.find(tid, fd):
            return descriptor
        raise PerfError(errno.EBADF, f"{role}, descriptor {fd}, is not an open event")

    def for_waiting(self, call: Call, fd: int) -> Descriptor | None:
        """Also makes sure that the number refers to the pipe."""
        link = procfs.fd_link(call.tid, fd)
        if link != shared_ring.LINK:
            return self.by_link.get(link)
        if descriptor := self.find(call.tid, fd):
            self._await_mmap(descriptor)
            self._restore(call, fd, descriptor)
        return descriptor

    def set_flags(self, descriptor: Descriptor, flags: int, fd: int) -> None:
        self._system.core.state.touch_event(descriptor.event)
        descriptor.set_flags(flags, fd)
        if descriptor.event.wants_signals:
            self.lively[descriptor] = None

    # Giving

    def give(self, call: Call, ours: int, pid: int, *, close_on_exec: bool, lowest: int = 0) -> int:
        """Install a descriptor at a free number that the filter traps. Closes ours."""
        floor = max(self.first_fd, lowest)
        try:
            for start in dict.fromkeys((max(floor, self._lowest_free.get(pid, 0)), floor)):
                number = start
                while link := procfs.fd_link(call.tid, number):
                    if link == procfs.HIDDEN:
                        reason = "the caller is not dumpable, so perffs cannot see its descriptors"
                        raise PerfError(errno.EPERM, reason)
                    number += 1
                try:
                    call.install(ours, number, close_on_exec=close_on_exec)
                except OSError as error:
                    if error.errno in (errno.EBADF, errno.EMFILE):
                        continue
                    raise
                if floor == self.first_fd:
                    self._lowest_free[pid] = number + 1
                return number
        finally:
            os.close(ours)
        reason = f"events get descriptors from {floor} up, and RLIMIT_NOFILE leaves none free"
        raise PerfError(errno.EMFILE, reason)

    def add(
        self, call: Call, event: Event, owner: Task, request: str, *, close_on_exec: bool
    ) -> Descriptor:
        pipe = EventPipe(self.closes, self._writers)
        try:
            number = self.give(call, pipe.open(), owner.pid, close_on_exec=close_on_exec)
        except OSError:
            pipe.close()
            raise
        slot = self._system.kernel.add_slot(f"@{owner.pid}.{self._next_serial(owner.pid)}")
        slot.hold(event, request)
        descriptor = Descriptor(event, slot, pipe, owner, number)
        self.by_link[f"pipe:[{pipe.inode}]"] = descriptor
        return descriptor

    def _next_serial(self, pid: int) -> int:
        if pid not in self._serials and len(self._serials).bit_count() == 1:
            for table in (self._serials, self._lowest_free):
                for gone in table.keys() - self._threads.by_tid.keys():
                    del table[gone]
        serial = self._serials.get(pid, 0) + 1
        while f"@{pid}.{serial}" in self._system.kernel.slots:
            serial += 1
        self._serials[pid] = serial
        return serial

    def copy_of(self, call: Call, fd: int, descriptor: Descriptor) -> int:
        """The caller's own end of the pipe, which its epoll sets know, or else one like it."""
        with contextlib.suppress(OSError):
            copy = procfs.copy_fd(call.tid, fd)
            if procfs.fd_link(os.getpid(), copy) == f"pipe:[{descriptor.pipe.inode}]":
                return copy
            os.close(copy)
        return descriptor.pipe.open()

    # A trapped call's arguments cannot be changed, but what its descriptor refers to can.

    def displace(self, call: Call, fd: int, descriptor: Descriptor, ring: SharedRing) -> None:
        """Put the ring's memory in the pipe's place, for the kernel to map."""
        descriptor.ring, key = ring, descriptor.event.id
        self._by_id[key] = descriptor
        self.lively[descriptor] = None
        if descriptor.parked is None:
            descriptor.parked = self.copy_of(call, fd, descriptor)
        _replace(call, fd, ring.lend(key))
        self.displaced[call.tid] = (fd, descriptor)

    def restore_after_mmap(self, call: Call) -> None:
        """The thread has made another call, so its mmap is over."""
        fd, descriptor = self.displaced.pop(call.tid)
        displaced = procfs.fd_link(call.tid, fd) == shared_ring.LINK
        if displaced and self.find(call.tid, fd) is descriptor:
            self._restore(call, fd, descriptor)

    def _await_mmap(self, descriptor: Descriptor) -> None:
        deadline = time.monotonic() + _MMAP_SECONDS
        for tid, (_, mapped) in self.displaced.items():
            while mapped is descriptor and descriptor.ring and time.monotonic() < deadline:
                if f" {descriptor.ring.inode} " in procfs.text(f"{tid}/maps"):
                    break
                os.sched_yield()

    def _restore(self, call: Call, fd: int, descriptor: Descriptor) -> None:
        parked, descriptor.parked = descriptor.parked, None
        _replace(call, fd, descriptor.pipe.open() if parked is None else parked)

    # Ending

    def notice_closes(self) -> None:
        for writer, _ in self.closes.poll(0):
            self._reader_gone(writer)

    def _reader_gone(self, writer: int) -> None:
        if (pipe := self._writers.get(writer)) and pipe.abandoned:
            descriptor = self.by_link[f"pipe:[{pipe.inode}]"]
            if descriptor.ring:
                pipe.show(select.POLLHUP)  # its mapping keeps the event alive
                self._settle(descriptor)
            else:
                self._close(descriptor)

    def sweep(self) -> None:
        """Notice the munmaps and closes that nothing announces."""
        for descriptor in list(self.lively):
            self._settle(descriptor)

    def _settle(self, descriptor: Descriptor) -> None:
        if descriptor.ring:
            if descriptor.ring.on_loan(descriptor.event.id):
                return
            descriptor.ring = None
            descriptor.unpark()
            self._system.core.rings.unmap(descriptor.event)
        elif descriptor.pipe.shown != select.POLLHUP:
            return
        if descriptor.pipe.abandoned:
            self._close(descriptor)

    def _close(self, descriptor: Descriptor) -> None:
        event, pid = descriptor.event, descriptor.owner.pid
        if self._log:
            self._log.closed(descriptor.slot.name)
        if event.leader.siblings or event.ring or not event.pmu.software:
            self._threads.credit(event)  # what others see of that time may depend on it
        del self.by_link[f"pipe:[{descriptor.pipe.inode}]"]
        self._by_id.pop(event.id, None)
        self.lively.pop(descriptor, None)
        for tid in [tid for tid, (_, mapped) in self.displaced.items() if mapped is descriptor]:
            del self.displaced[tid]
        if pid in self._lowest_free:
            self._lowest_free[pid] = min(descriptor.number, self._lowest_free[pid])
        descriptor.close()
        self._system.kernel.drop_slot(descriptor.slot)
        self._system.core.close(event)
        self._threads.review(event)

    def close_all(self) -> None:
        for descriptor in list(self.by_link.values()):
            self._close(descriptor)
        self.closes.close()


def _replace(call: Call, fd: int, ours: int) -> None:
    """Closes ours."""
    try:
        flags = int(procfs.fd_info(call.tid, fd).get("flags", "0"), 8)
        call.install(ours, fd, close_on_exec=bool(flags & os.O_CLOEXEC))
    finally:
        os.close(ours)
