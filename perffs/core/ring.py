"""The ring buffer, with the kernel's control page, in memory that it is given."""

import struct
from collections import deque
from mmap import mmap
from typing import NamedTuple, TypeVar

from perffs.abi import constants as c
from perffs.abi import records
from perffs.abi.attr import Attr
from perffs.abi.records import Layout
from perffs.core.event import UNIT, Event, Notice
from perffs.text import U32, U64
from perffs.world.task import Image, Task

T = TypeVar("T")
_HEAD, _TAIL = c.PAGE_DATA_HEAD // 8, c.PAGE_DATA_TAIL // 8


class Sighting(NamedTuple):
    """A task's first sample with this name and these mappings."""

    image: Image
    time: int
    position: int


class Provenance:
    """What the bytes do not say: each record's format, its event and its task's mappings."""

    def __init__(self) -> None:
        self.layouts: deque[tuple[int, Layout]] = deque()  # from this position on
        # Each value ends with the position after its latest record.
        self.events: dict[int, tuple[Attr, int]] = {}
        self.sightings: dict[int, tuple[Sighting, int]] = {}
        self._latest_start = 0

    def note_event(self, event: Event, start: int, end: int, oldest: int) -> None:
        self._latest_start = start
        if not self.layouts or self.layouts[-1][1] is not event.layout:
            self.layouts.append((start, event.layout))
            while len(self.layouts) > 1 and self.layouts[1][0] <= oldest:
                self.layouts.popleft()
        self._note(self.events, event.root.id, event.attr, end, oldest)

    def note_image(self, image: Image, time: int, end: int, oldest: int) -> None:
        known = self.sightings.get(id(image))
        first = known[0] if known else Sighting(image, time, self._latest_start)
        self._note(self.sightings, id(image), first, end, oldest)

    @staticmethod
    def _note(table: dict[int, tuple[T, int]], key: int, value: T, end: int, oldest: int) -> None:
        if key not in table and len(table).bit_count() == 1:
            for stale in [key for key, (_, last) in table.items() if last <= oldest]:
                del table[stale]
        table[key] = (value, end)


class Ring:
    """A position is a number of bytes written, whichever way the ring runs."""

    def __init__(self, memory: mmap, page_size: int, owner: Event, *, overwrite: bool) -> None:
        attr = owner.attr
        self.memory = memory
        self.size = len(memory) - page_size
        self.order = owner.layout.byte_order
        self.overwrite = overwrite
        self.backward = bool(attr.write_backward)
        self.paused = False
        self.withheld = False  # data_head stays where it is until `show_head`
        self.written = 0
        self.pending_lost = 0
        self.ready = False  # a wake-up that no poll has consumed
        self.events: dict[Event, None] = {}
        self.provenance = Provenance()
        self.reading_back: tuple[int, int] | None = None  # see ring_reader
        self._data_at = page_size
        self._words = memoryview(memory)[:page_size].cast("Q")
        self._intact = 0  # overwrite: the oldest unread record that is still whole
        self._mark = 0
        self._samples = 0
        wanted = attr.wakeup_events if attr.watermark else 0
        self.watermark = min(wanted, self.size) or self.size // 2
        self._words[c.PAGE_CAPABILITIES // 8] = c.CAP_BIT0_IS_DEPRECATED
        struct.pack_into("=I", memory, c.PAGE_SIZE_FIELD, c.PAGE_HEADER_BYTES)
        self._words[c.PAGE_DATA_OFFSET // 8] = page_size
        self._words[c.PAGE_DATA_SIZE // 8] = self.size

    def release(self) -> None:
        self._words.release()
        self.memory.close()
        self.size = 0

    @property
    def head(self) -> int:
        return self._signed(self.written)

    @property
    def tail(self) -> int:
        return self._signed(self._intact) if self.overwrite else self._words[_TAIL]

    def _signed(self, position: int) -> int:
        return (-position if self.backward else position) & U64

    def free(self) -> int:
        """The bytes that one write may take. A bad tail only changes the result."""
        if self.paused:
            return 0
        if self.overwrite:
            return self.size
        distance = self.head - self.tail if self.backward else self.tail - self.head
        return (distance - 1) % self.size

    @property
    def consumed(self) -> int:
        """The position of the oldest unread byte."""
        unread = (self.written - self._signed(self.tail)) & U64
        return self.written - min(unread, self.size, self.written)

    def consume_to(self, position: int) -> None:
        if self.overwrite:
            self._intact = max(self._intact, position)
        else:
            self._words[_TAIL] = self._signed(position)

    def peek(self, start: int, end: int) -> bytes:
        """The bytes between two positions, as they lie in memory."""
        at = (-end if self.backward else start) % self.size
        first = min(end - start, self.size - at)
        base = self._data_at
        data = self.memory[base + at : base + at + first]
        return (
            data if first == end - start else data + self.memory[base : base + end - start - first]
        )

    def put(self, event: Event, data: bytes | memoryview, writes: int = 1) -> None:
        """Append whole records that fit, and publish them."""
        start, end = self.written, self.written + len(data)
        if self.overwrite and self._intact < end - self.size:
            self._give_up(end - self.size)
        at = (-end if self.backward else start) % self.size
        first = min(len(data), self.size - at)
        base = self._data_at
        self.memory[base + at : base + at + first] = data[:first]
        if first < len(data):
            self.memory[base : base + len(data) - first] = data[first:]
        self._publish(event, end, writes)

    def pass_over(self, event: Event, length: int, writes: int) -> None:
        """Account for records that later ones are certain to overwrite."""
        self._intact = self.written + length
        self._publish(event, self._intact, writes)

    def _give_up(self, position: int) -> None:
        """Forget the records that start before this position."""
        if self.backward:
            self._intact = position  # the reader starts from the newest, and stops in time
            return
        self._intact += records.whole_length(self.peek(self._intact, position), self.order)
        if self._intact < position:
            size = records.record_size(self.peek(self._intact, self._intact + 8), 0, self.order)
            whole = position <= self._intact + size <= self.written
            self._intact = self._intact + size if whole else self.written

    def _publish(self, event: Event, end: int, writes: int) -> None:
        self.provenance.note_event(event, self.written, end, end - self.size)
        self.written = end
        if not self.withheld:
            self.show_head()
        # Each write moves the mark by at most one watermark.
        if passed := min(writes, max(0, (end - self._mark - 1) // self.watermark)):
            self._mark += passed * self.watermark
            self.wake()

    def show_head(self) -> None:
        self.withheld = False
        self._words[_HEAD] = self.head

    def note_samples(self, event: Event, task: Task, first_time: int, samples: int) -> None:
        """The latest records were samples of this task."""
        attr = event.attr
        self.provenance.note_image(task.image(), first_time, self.written, self.written - self.size)
        if attr.wakeup_events and not attr.watermark:
            self._samples += samples
            if self._samples >= attr.wakeup_events:
                self._samples %= attr.wakeup_events
                self.wake()

    def lose(self, event: Event, count: int = 1) -> None:
        self.pending_lost += count
        event.root.lost += count

    def wake(self) -> None:
        self.ready = True
        for event in self.events:
            event.notify(Notice.WAKEUP)

    def update_user_page(self, event: Event) -> None:
        event.settle()
        (lock,) = struct.unpack_from("=I", self.memory, c.PAGE_LOCK)
        struct.pack_into("=I", self.memory, c.PAGE_LOCK, lock + 1 & U32)
        self._words[c.PAGE_OFFSET // 8] = event.count // UNIT & U64
        self._words[c.PAGE_TIME_ENABLED // 8] = event.time_enabled + event.exited.time_enabled & U64
        self._words[c.PAGE_TIME_RUNNING // 8] = event.time_running + event.exited.time_running & U64
        struct.pack_into("=I", self.memory, c.PAGE_LOCK, lock + 2 & U32)
