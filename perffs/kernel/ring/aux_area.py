"""A ring's AUX area: a second buffer, which the hardware fills with a trace.

The hardware writes in transactions. `begin` tells the driver how much room there is, and `end`
moves aux_head over what was written. So a reader sees the bytes only when a transaction ends: at an
interrupt, or when the event stops.
"""

from __future__ import annotations

from collections import Counter
from mmap import mmap
from typing import TYPE_CHECKING, NamedTuple, Protocol

from perffs.abi import constants as c
from perffs.text import U32, U64
from perffs.world.task import Task

if TYPE_CHECKING:
    from perffs.kernel.event import Event
    from perffs.kernel.ring.buffer import Ring
    from perffs.kernel.sampling.tracer import Tracer


class AuxHandle(NamedTuple):
    """struct perf_output_handle, as a driver gets it. Positions do not wrap."""

    area_size: int
    page_size: int
    snapshot: bool  # the area overwrites itself, and `room` and `wakeup` mean nothing
    head: int
    room: int
    wakeup: int  # the position at which the reader wants to hear
    watermark: int


class AuxWindow(NamedTuple):
    """What the hardware does in one transaction."""

    length: int  # it interrupts after this many bytes
    truncates: bool = False  # and has then run out of room
    skip: int = 0  # padding before the transaction, which no record announces
    reported: int | None = None  # the record's aux_size, if not the bytes that were written


class AuxDriver(Protocol):
    """The part of a PMU that writes to an AUX area."""

    announces_once: bool  # it calls perf_event_itrace_started, so ITRACE_START is not repeated
    can_sample: bool  # it has pmu->snapshot_aux

    def check_area(self, pages: int, *, snapshot: bool) -> None:
        """pmu->setup_aux."""

    def window(self, handle: AuxHandle) -> AuxWindow: ...

    def decoder_settings(self, event: Event, *, snapshot: bool) -> tuple[int, list[int]]:
        """The kind and the private words of a perf.data file's AUXTRACE_INFO record."""

    def trace_rate(self, event: Event, task: Task) -> int:
        """Bytes, in UNIT parts per nanosecond while `task` runs."""


class AuxArea:
    def __init__(
        self, ring: Ring, memory: mmap, offset: int, watermark: int, *, snapshot: bool
    ) -> None:
        self.memory = memory
        self.offset = offset  # of its mapping, and so of its first byte in `memory`
        self.size = len(memory) - offset
        self.snapshot = snapshot
        self.mappers: Counter[Event] = Counter()
        self.writer: Tracer | None = None  # whose transaction is open
        self.head = 0
        self._ring = ring
        self._written = 0  # with the open transaction's bytes
        self._watermark = watermark or min(U32, self.size // 2)
        self._woken_at = 0
        self._taken = 0  # of a snapshot, by `take`

    @property
    def tail(self) -> int:
        return self._ring.page_word(c.PAGE_AUX_TAIL)

    def _locate(self, start: int, length: int) -> tuple[int, int]:
        """Where in memory this position is, and how many of the bytes lie before the wrap."""
        at = start % self.size
        return self.offset + at, min(length, self.size - at)

    # Writing

    def begin(self) -> AuxHandle | None:
        """perf_aux_output_begin. None if the area is full, or its tail makes no sense."""
        unread = self.head - self.tail & U64
        room = max(0, self.size - 1 - unread)
        if not room and not self.snapshot:
            return None
        page_size, watermark = self._ring.page_size, self._watermark
        wakeup = self._woken_at + watermark
        return AuxHandle(self.size, page_size, self.snapshot, self.head, room, wakeup, watermark)

    def put(self, length: int, data: bytes | None = None) -> None:
        """With no data it writes zeros, which are padding to both Intel PT and SPE."""
        self._written += length
        kept = min(length, self.size)
        data = bytes(kept) if data is None else data[length - kept :]
        at, before_wrap = self._locate(self._written - kept, kept)
        self.memory[at : at + before_wrap] = data[:before_wrap]
        self.memory[self.offset : self.offset + kept - before_wrap] = data[before_wrap:]

    def end(self) -> tuple[int, bool]:
        """perf_aux_output_end. Returns the record's aux_offset, and whether to wake the reader."""
        if self.snapshot:
            offset = self.head = self._written % self.size
        else:
            offset, self.head = self.head, self._written
        self._ring.show_word(c.PAGE_AUX_HEAD, self.head)
        # rb_need_aux_wakeup
        passed = not self.snapshot and self.head - self._woken_at >= self._watermark
        if passed:
            self._woken_at = self.head - self.head % self._watermark
        return offset, passed

    # Reading

    def _peek(self, start: int, length: int) -> bytes:
        at, before_wrap = self._locate(start, length)
        wrapped = self.memory[self.offset : self.offset + length - before_wrap]
        return self.memory[at : at + before_wrap] + wrapped

    def latest(self, length: int) -> bytes:
        """For a sample, which need not wait for the transaction to end."""
        length = min(length, self.size)
        return self._peek(self._written - length, length)

    def unread(self, most: int = U64) -> tuple[int, bytes]:
        """The position of the oldest unread bytes, and those bytes."""
        if self.snapshot:
            start, end = max(self._taken, self._written - self.size), self._written
        else:
            end = self.head
            start = end - min(end - self.tail & U64, self.size, end)
        return start, self._peek(start, min(most, end - start))

    def take(self, most: int) -> bytes:
        """Consume them, for a reader who cannot map the area."""
        start, data = self.unread(most)
        if self.snapshot:
            self._taken = start + len(data)
        elif data:
            self._ring.show_word(c.PAGE_AUX_TAIL, start + len(data))
        return data
