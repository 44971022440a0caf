"""The user's side of a ring, for those who cannot map it: looking at records, and consuming them.

A forward ring is read from its oldest record. A backward ring is read from its newest, so its
tail can move only once a whole span has been read; `Ring.reading_back` holds the span's top and
how far down the reader has come.
"""

from collections.abc import Hashable, Iterator

from perffs.abi import records
from perffs.abi.records import Layout
from perffs.kernel.ring.buffer import Ring

Records = Iterator[tuple[Layout, bytes]]


class RingReader:
    """Two readers are equal if they read the same ring."""

    def __init__(self, ring: Ring) -> None:
        self._ring = ring

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RingReader) and other._ring is self._ring

    @property
    def version(self) -> Hashable:
        """Stays the same for as long as the unread records do."""
        ring = self._ring
        return ring, ring.consumed, ring.written, ring.reading_back

    @property
    def unread_at_most(self) -> int:
        """A cheap bound on `unread_length`."""
        return self._ring.unread_span

    def _spans(self) -> list[tuple[int, int]]:
        """The unread positions, in reading order."""
        ring = self._ring
        if not ring.size:
            return []
        oldest = ring.consumed
        spans = [(oldest, ring.written)]
        if ring.reading_back:
            top, reached = ring.reading_back
            spans = [(oldest, reached), (max(top, oldest), ring.written)]
        return [(start, end) for start, end in spans if start < end]

    def _whole_records(self, start: int, end: int) -> bytes:
        data = self._ring.peek(start, end)
        return data[: records.whole_length(data, self._ring.order)]

    def unread(self) -> bytes:
        return b"".join(self._whole_records(start, end) for start, end in self._spans())

    def unread_length(self) -> int:
        if self._ring.backward and self._ring.overwrite:
            return len(self.unread())  # its oldest record may be partly overwritten
        return sum(end - start for start, end in self._spans())

    def unread_records(self) -> Records:
        """A snapshot, taken now and split as it is used."""
        ring = self._ring
        pieces = [Piece(ring, start, end, ring.peek(start, end)) for start, end in self._spans()]
        parts = [piece.records() for piece in pieces]
        return (record for part in parts for record in part)

    def next_piece(self, wanted: int) -> "Piece | None":
        """The next whole records: at least one, and about `wanted` bytes."""
        ring = self._ring
        for start, end in self._spans():
            header = ring.peek(end - 8, end) if ring.backward else ring.peek(start, start + 8)
            size = max(records.HEADER_BYTES, records.record_size(header, 0, ring.order))
            # Records are mostly of one size. Then the copy ends with one, and is not cut again.
            length = min(end - start, max(size, wanted - wanted % size))
            first, last = (end - length, end) if ring.backward else (start, start + length)
            if data := self._whole_records(first, last):
                return Piece(ring, first, last, data)
        return None

    def discard(self, length: int) -> None:
        """Consume the whole records in the next `length` bytes."""
        while length > 0:
            piece = self.next_piece(length)
            if piece is None or len(piece.data) > length:
                return
            piece.consume(len(piece.data))
            length -= len(piece.data)


class Piece:
    """A copy of the unread records between two positions."""

    def __init__(self, ring: Ring, start: int, end: int, data: bytes) -> None:
        self._ring = ring
        self._start = start
        self._end = end
        self.data = data

    def records(self) -> Records:
        """Each with the layout of the event that wrote it."""
        return self._split(list(self._ring.provenance.layouts))

    def _split(self, layouts: list[tuple[int, Layout]]) -> Records:
        backward = self._ring.backward
        index = len(layouts) - 1 if backward else 0
        position = self._end if backward else self._start
        for record in records.split(self.data, self._ring.order):
            if backward:
                position -= len(record)
                while index and layouts[index][0] > position:
                    index -= 1
            else:
                while index + 1 < len(layouts) and layouts[index + 1][0] <= position:
                    index += 1
                position += len(record)
            yield layouts[index][1], record

    def consume(self, length: int) -> None:
        """The first `length` bytes, which are whole records, have been delivered."""
        ring = self._ring
        if not length or not ring.size:
            return
        if not ring.backward:
            ring.consume_to(max(ring.consumed, self._start + length))
            return
        top, reached = ring.reading_back or (self._end, self._end)
        if self._end > reached:  # the rest of the earlier span was overwritten
            ring.consume_to(top)
            top = self._end
        ring.reading_back = (top, self._end - length)
        if self._end - length <= ring.consumed:
            ring.consume_to(top)
            ring.reading_back = None
