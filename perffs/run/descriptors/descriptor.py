"""An event that a program has open: what the kernel keeps in its struct file."""

import contextlib
import os
import select
from collections.abc import Iterator, Sequence

from perffs.core.event import Event, Notice
from perffs.host import procfs
from perffs.host.arch import HOST
from perffs.run.descriptors.fasync import Fasync
from perffs.run.descriptors.pipe import EventPipe
from perffs.run.descriptors.shared_ring import SharedRing
from perffs.run.trap.listener import Call
from perffs.tree.kernel import Slot
from perffs.world.task import Task

_WAITS = {number for name, number in HOST.calls.items() if "poll" in name or "select" in name}


@contextlib.contextmanager
def together(descriptors: Sequence["Descriptor"]) -> Iterator[None]:
    """Show what is written meanwhile all at once.

    CPUs and threads catch up one after another, and a reader who saw that would find records
    out of order.
    """
    rings = [descriptor.event.ring for descriptor in descriptors if descriptor.event.ring]
    for descriptor in descriptors:
        descriptor.withhold()
    try:
        yield
    finally:
        for ring in rings:
            ring.show_head()
        for descriptor in descriptors:
            descriptor.pass_on()


class Descriptor:
    def __init__(self, event: Event, slot: Slot, pipe: EventPipe, owner: Task, number: int) -> None:
        self.event = event
        self.slot = slot
        self.pipe = pipe
        self.owner = owner
        self.number = number  # the one that it was opened as
        self.flags = os.O_RDWR
        self.fasync = Fasync()
        self.ring: SharedRing | None = None  # while the program maps it through this event
        self.parked: int | None = None  # the program's end of the pipe, while mmap displaces it
        self.polled = False  # ever
        self.waiter: Call | None = None  # a wait for it that went on to the host's kernel
        self._signalled_at = 0
        self._withheld: list[Notice] | None = None
        event.watchers.append(self._notice)

    def set_flags(self, flags: int, fd: int) -> None:
        """F_SETFL through the descriptor of this number."""
        self.flags = os.O_RDWR | flags & (os.O_APPEND | os.O_NONBLOCK | os.O_ASYNC | os.O_NOATIME)
        self.event.wants_signals = bool(flags & os.O_ASYNC)
        if not self.event.wants_signals:
            self.fasync.fd = None
        elif self.fasync.fd is None:
            self.fasync.fd = fd

    @property
    def pending(self) -> int:
        """What a poll would say, without consuming it."""
        ring = self.event.ring
        if self.event.hung_up or ring is None:
            return select.POLLHUP
        return select.POLLIN if ring.ready else 0

    def withhold(self) -> None:
        self._withheld = []
        if self.event.ring:
            self.event.ring.withheld = True

    def pass_on(self) -> None:
        """The notices that were withheld. Wake-ups that came together are one."""
        notices, self._withheld = self._withheld or [], None
        if Notice.WAKEUP in notices:
            self._notice(Notice.WAKEUP)
        for notice in notices:
            if notice is not Notice.WAKEUP:
                self._notice(notice)

    def _notice(self, notice: Notice) -> None:
        event, ring = self.event, self.event.ring
        if self._withheld is not None:
            self._withheld.append(notice)
            return
        if notice is not Notice.WAKEUP:
            self.fasync.send(last=notice is Notice.LAST_OVERFLOW)
            return
        if ring and ring.ready and not event.sampler and ring.written != self._signalled_at:
            self._signalled_at = ring.written
            self.fasync.send(last=False)
        if self.polled and (mask := self.pending, self.pipe.shown) != (0, select.POLLIN):
            if ring and mask == select.POLLIN:
                ring.ready = not self._is_awaited()
            self.pipe.show(mask)

    def _is_awaited(self) -> bool:
        """Whether a thread is asleep on the pipe, and so about to consume a wake-up."""
        call, self.waiter = self.waiter, None
        blocked = procfs.blocked_in(call.tid) if call else []
        # In its next wait, not yet received, it would look the same.
        return bool(call and blocked and blocked[0] in _WAITS and not call.listener.has_calls())

    def unpark(self) -> None:
        if self.parked is not None:
            os.close(self.parked)
            self.parked = None

    def close(self) -> None:
        self.event.watchers.remove(self._notice)
        self.unpark()
        self.pipe.close()
