"""An event that a program has open, and the host's objects that stand for it."""

import os
import select

from perffs.host import procfs
from perffs.host.arch import HOST
from perffs.kernel import EventFile
from perffs.run.descriptors.pipe import EventPipe
from perffs.run.descriptors.shared_ring import SharedRing
from perffs.run.trap.listener import Call
from perffs.tree.tree import Slot

_WAITS = {number for name, number in HOST.calls.items() if "poll" in name or "select" in name}


class Descriptor:
    def __init__(self, file: EventFile, slot: Slot, pipe: EventPipe) -> None:
        self.file = file
        self.slot = slot
        self.pipe = pipe
        self.ring: SharedRing | None = None  # while the program maps it through this event
        self.aux: SharedRing | None = None  # and likewise its AUX area
        self.parked: int | None = None  # the program's end of the pipe, while it is swapped out
        self.protected: set[tuple[int, range]] = set()  # its data pages, after their process
        self.waits_unseen = False  # it is in an epoll set whose waits we cannot trap
        self._wake_up_head: int | None = None
        self.polled = False  # ever
        self.waiter: Call | None = None  # a wait for it that went on to the host's kernel
        file.add_waiter(self._woken)

    @property
    def closed(self) -> bool:
        return self.slot.gone

    def _woken(self, revents: int) -> bool:
        """Show on the pipe what poll would say. True if a sleeping thread takes the wake-up."""
        # The kernel counts a wake-up as consumed before the thread that we woke has seen the pipe.
        on_its_way = not revents and self.pipe.shown == select.POLLIN
        if not self.polled or on_its_way:
            return False
        taken = revents == select.POLLIN and self._is_awaited()
        self.pipe.show(revents)
        self._wake_up_head = None
        return taken

    def guess_at_waits(self) -> None:
        """Count a wake-up as consumed once the records that caused it have been read."""
        if self.pipe.shown != select.POLLIN:
            return
        ring = self.file.status().ring
        if self._wake_up_head is None:
            self._wake_up_head = ring.head
        if ring.tail >= self._wake_up_head:
            self.file.poll()
            self.pipe.show(self.file.revents())

    def _is_awaited(self) -> bool:
        """Whether a thread is asleep on the pipe."""
        call, self.waiter = self.waiter, None
        if not call:
            return False
        blocked = procfs.blocked_in(call.tid)
        # In its next wait, not yet received, it would look the same.
        return bool(blocked) and blocked[0] in _WAITS and not call.listener.has_calls()

    def unpark(self) -> None:
        if self.parked is not None:
            os.close(self.parked)
            self.parked = None

    def close(self) -> None:
        self.file.remove_waiter(self._woken)
        self.unpark()
        self.pipe.close()
