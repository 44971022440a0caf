"""The user's side of a ring: looking at unread records, and consuming them.

A forward ring is read from its oldest record. A backward ring is read from its newest, so its
tail can move only once a whole stretch has been read; `Ring.reading_back` holds the stretch's
top and how far down the reader has come.
"""

from collections.abc import Iterator

from perffs.abi import records
from perffs.abi.records import Layout
from perffs.core.ring import Ring


def _spans(ring: Ring) -> list[tuple[int, int]]:
    """The unread positions, in reading order."""
    if not ring.size:
        return []
    oldest = ring.consumed
    spans = [(oldest, ring.written)]
    if ring.reading_back:
        top, reached = ring.reading_back
        spans = [(oldest, reached), (max(top, oldest), ring.written)]
    return [(start, end) for start, end in spans if start < end]


def _whole(ring: Ring, start: int, end: int) -> bytes:
    data = ring.peek(start, end)
    return data[: records.whole_length(data, ring.order)]


def unread(ring: Ring) -> bytes:
    return b"".join(_whole(ring, start, end) for start, end in _spans(ring))


def unread_length(ring: Ring) -> int:
    if ring.backward and ring.overwrite:
        return len(unread(ring))  # its oldest record may be partly overwritten
    return sum(end - start for start, end in _spans(ring))


def _with_layouts(
    ring: Ring, layouts: list[tuple[int, Layout]], start: int, end: int, data: bytes
) -> Iterator[tuple[Layout, bytes]]:
    index = len(layouts) - 1 if ring.backward else 0
    position = end if ring.backward else start
    for record in records.split(data, ring.order):
        if ring.backward:
            position -= len(record)
            while index and layouts[index][0] > position:
                index -= 1
        else:
            while index + 1 < len(layouts) and layouts[index + 1][0] <= position:
                index += 1
            position += len(record)
        yield layouts[index][1], record


def unread_records(ring: Ring) -> Iterator[tuple[Layout, bytes]]:
    """A snapshot, taken now and split as it is used."""
    layouts = list(ring.provenance.layouts)
    parts = [_with_layouts(ring, layouts, a, b, ring.peek(a, b)) for a, b in _spans(ring)]
    return (record for part in parts for record in part)


class Piece:
    """The next whole records: at least one, and about `wanted` bytes. Empty if there are none."""

    def __init__(self, ring: Ring, wanted: int) -> None:
        self.ring = ring
        self.data = b""
        for start, end in _spans(ring):
            header = ring.peek(end - 8, end) if ring.backward else ring.peek(start, start + 8)
            length = min(end - start, max(wanted, records.record_size(header, 0, ring.order)))
            self.start, self.end = (end - length, end) if ring.backward else (start, start + length)
            if data := _whole(ring, self.start, self.end):
                self.data = data
                return

    def records(self) -> Iterator[tuple[Layout, bytes]]:
        layouts = list(self.ring.provenance.layouts)
        return _with_layouts(self.ring, layouts, self.start, self.end, self.data)

    def consume(self, length: int) -> None:
        """The first `length` bytes, which are whole records, have been delivered."""
        ring = self.ring
        if not length or not ring.size:
            return
        if not ring.backward:
            ring.consume_to(max(ring.consumed, self.start + length))
            return
        top, reached = ring.reading_back or (self.end, self.end)
        if self.end > reached:  # the rest of the earlier stretch was overwritten
            ring.consume_to(top)
            top = self.end
        ring.reading_back = (top, self.end - length)
        if self.end - length <= ring.consumed:
            ring.consume_to(top)
            ring.reading_back = None


def discard(ring: Ring, length: int) -> None:
    """Consume the whole records in the next `length` bytes."""
    while length > 0:
        piece = Piece(ring, length)
        if not 0 < len(piece.data) <= length:
            return
        piece.consume(len(piece.data))
        length -= len(piece.data)
