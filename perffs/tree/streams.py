"""An open `ring` or `aux`: what read(2) delivers is consumed."""

import errno
import select
from collections.abc import Callable

from perffs.abi import record_json
from perffs.errors import PerfError
from perffs.kernel import Piece, RingReader
from perffs.tree.tree import Slot


class AuxStream:
    """As in Linux, its wake-ups are the ring's. So it never has anything to wait for."""

    def __init__(self, slot: Slot, consumed: Callable[[int], None]) -> None:
        self._slot = slot
        self._consumed = consumed

    def close(self) -> None:
        pass

    def read(self, size: int) -> bytes:
        data = self._slot.file.take_trace(size) if self._slot.file else b""
        if data:
            self._consumed(len(data))
        return data

    def poll(self, waiter: Callable[[], None] | None) -> int:
        return select.POLLIN | select.POLLOUT


class RingStream:
    def __init__(self, slot: Slot, consumed: Callable[[int], None], *, as_json: bool) -> None:
        self.slot = slot
        self.as_json = as_json
        self._consumed = consumed
        self._piece: Piece | None = None
        self._undelivered = b""
        self._covers = 0  # the ring bytes that are consumed once all of that is delivered
        ring = slot.ring()
        for other in slot.tree.ring_readers:
            if other is slot or (ring and other.ring() == ring):
                raise PerfError(errno.EBUSY, f"the ring of {other.name} already has a reader")
        slot.tree.ring_readers.add(slot)

    def close(self) -> None:
        self.slot.tree.ring_readers.discard(self.slot)
        self.slot.waiter = None

    def read(self, size: int) -> bytes:
        ring, parts = self.slot.ring(), []
        while size and (self._undelivered or (ring and self._take(ring, size))):
            parts.append(self._undelivered[:size])
            self._undelivered = self._undelivered[size:]
            size -= len(parts[-1])
            if not self._undelivered and self._piece:
                self._piece.consume(self._covers)
                self._consumed(self._covers)
        return b"".join(parts)

    def _take(self, ring: RingReader, room: int) -> bool:
        """Whole records that fit the room, or else one that does not. False if there are none."""
        self._piece = piece = ring.next_piece(room)
        if piece is None:
            return False
        if not self.as_json:
            self._undelivered, self._covers = piece.data, len(piece.data)
            return True
        lines: list[bytes] = []
        self._covers = 0
        for layout, record in piece.records():
            line = record_json.to_line(layout, record)
            if lines and len(line) > room:
                break
            lines.append(line)
            room -= len(line)
            self._covers += len(record)
        self._undelivered = b"".join(lines)
        return True

    def poll(self, waiter: Callable[[], None] | None) -> int:
        """`waiter` is called once, when there may be something new to say."""
        file = self.slot.file
        ready = file.poll() if file else select.POLLHUP
        if waiter:
            self.slot.waiter = waiter
        return ready
