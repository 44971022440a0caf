"""struct perf_buffer: a ring and its control page, in memory that the caller supplied."""

import struct
from mmap import mmap
from typing import Protocol, runtime_checkable

from perffs.abi import constants as c
from perffs.abi import records
from perffs.abi.releases import Release
from perffs.kernel.event import Event
from perffs.kernel.ring.aux_area import AuxArea
from perffs.kernel.ring.provenance import Provenance
from perffs.kernel.ring.wakeups import RingWakeups
from perffs.text import U32, U64
from perffs.world.task import Task

_HEAD, _TAIL = c.PAGE_DATA_HEAD // 8, c.PAGE_DATA_TAIL // 8
_LOCK = c.PAGE_LOCK // 4
_NO_TIME_PER_CYCLE = 1 << 32 | 63 << 16  # a time_mult of 1 and a time_shift of 63


@runtime_checkable
class SharedMemory(Protocol):
    """A ring's memory that a program reads on another CPU, while we write."""

    def barrier(self) -> None:
        """Nothing that we read or write crosses this call."""


class Ring:
    """A position is a number of bytes written, whichever way the ring runs.

    The control page shows positions as the kernel does: a backward ring counts down from 0.
    """

    def __init__(
        self, memory: mmap, page_size: int, owner: Event, release: Release, *, overwrite: bool
    ) -> None:
        self.memory = memory
        self.size = len(memory) - page_size
        self.page_size = page_size
        self.aux: AuxArea | None = None
        self.order = owner.layout.byte_order
        self.overwrite = overwrite
        self.backward = bool(owner.attr.write_backward)
        self.paused = False
        self.written = 0
        self.pending_lost = 0  # what the next LOST record will report
        self.wakeups = RingWakeups(owner.attr, self.size)
        self.provenance = Provenance()
        self.reading_back: tuple[int, int] | None = None  # see `reader`
        self._barrier = memory.barrier if isinstance(memory, SharedMemory) else lambda: None
        self._data_at = page_size
        self._words = memoryview(memory)[:page_size].cast("Q")
        self._halves = memoryview(memory)[:page_size].cast("I")
        self._intact = 0  # overwrite: the oldest unread record that is still whole
        self._head_withheld = False
        self._init_user_page(release)

    def release(self) -> None:
        self._words.release()
        self._halves.release()
        self.memory.close()
        self.size = 0

    # The control page

    def _init_user_page(self, release: Release) -> None:
        """perf_event_init_userpage."""
        if release.has("page.capabilities"):
            self._words[c.PAGE_CAPABILITIES // 8] = c.CAP_BIT0_IS_DEPRECATED
            struct.pack_into("=I", self.memory, c.PAGE_SIZE_FIELD, c.PAGE_HEADER_BYTES)
        if release.has("page.data_offset"):
            self._words[c.PAGE_DATA_OFFSET // 8] = self._data_at
            self._words[c.PAGE_DATA_SIZE // 8] = self.size

    def show_page(
        self, index: int, offset: int, time_enabled: int, time_running: int, *, relock: bool = True
    ) -> None:
        """Under the page's sequence lock, which is odd while the fields change.

        Without `relock` the lock stays as it is, which is safe only while the reader is stopped.
        """
        lock = self._halves[_LOCK]
        self._halves[_LOCK] = lock + relock & U32
        self._barrier()
        self._halves[c.PAGE_INDEX // 4] = index
        self._words[c.PAGE_OFFSET // 8] = offset & U64
        self._words[c.PAGE_TIME_ENABLED // 8] = time_enabled & U64
        self._words[c.PAGE_TIME_RUNNING // 8] = time_running & U64
        self._barrier()
        self._halves[_LOCK] = lock + 2 * relock & U32

    def show_capabilities(self, pmc_width: int, *, user_time: bool) -> None:
        """arch_perf_update_userpage. A width of 0 withdraws rdpmc.

        The host's TSC says nothing of simulated time. So the conversion that the page gives turns
        any number of cycles into 0 ns, and the page's own times are kept up to date instead.
        """
        capabilities = c.CAP_BIT0_IS_DEPRECATED | c.CAP_USER_RDPMC * bool(pmc_width)
        self._words[c.PAGE_CAPABILITIES // 8] = capabilities | c.CAP_USER_TIME * user_time
        if pmc_width:  # it stays, for a reader that has seen the old capabilities
            self._words[c.PAGE_PMC_WIDTH // 8] = _NO_TIME_PER_CYCLE | pmc_width

    def page_word(self, offset: int) -> int:
        return self._words[offset // 8]

    def show_word(self, offset: int, value: int) -> None:
        """After all that has been written so far."""
        self._barrier()
        self._words[offset // 8] = value & U64

    def withhold_head(self) -> None:
        """data_head stays where it is until `show_head`."""
        self._head_withheld = True

    def show_head(self) -> None:
        """perf_output_put_handle."""
        self._head_withheld = False
        self._barrier()  # the records before the head that announces them
        self._words[_HEAD] = self.head

    # Positions

    @property
    def head(self) -> int:
        return self._signed(self.written)

    @property
    def tail(self) -> int:
        return self._signed(self._intact) if self.overwrite else self._words[_TAIL]

    def _signed(self, position: int) -> int:
        return (-position if self.backward else position) & U64

    def free(self) -> int:
        """ring_buffer_has_space: the bytes that one write may take.

        One byte always stays free. A bad tail from the user only changes the result.
        """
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

    @property
    def unread_span(self) -> int:
        return self.written - self.consumed

    @property
    def unread(self) -> int:
        """The bytes that its reader is known not to have read. Of an overwriting ring, none."""
        return 0 if self.overwrite else self.unread_span

    def skip(self, length: int) -> None:
        """Move the head and the tail of an empty ring on."""
        self.written += length
        self.consume_to(self.written)
        self.show_head()

    def consume_to(self, position: int) -> None:
        if self.overwrite:
            self._intact = max(self._intact, position)
        else:
            self._words[_TAIL] = self._signed(position)

    # The data

    def _locate(self, start: int, end: int) -> tuple[int, int]:
        """Where in memory these positions begin, and how many bytes lie before the wrap."""
        offset = (-end if self.backward else start) % self.size
        return self._data_at + offset, min(end - start, self.size - offset)

    def peek(self, start: int, end: int) -> bytes:
        """The bytes between two positions, as they lie in memory."""
        at, before_wrap = self._locate(start, end)
        data = self.memory[at : at + before_wrap]
        if wrapped := end - start - before_wrap:
            data += self.memory[self._data_at : self._data_at + wrapped]
        return data

    def put(self, event: Event, data: bytes | memoryview, writes: int = 1) -> None:
        """Append whole records that fit, and publish them."""
        end = self.written + len(data)
        if self.overwrite and self._intact < end - self.size:
            self._give_up(end - self.size)
        at, before_wrap = self._locate(self.written, end)
        self._barrier()  # data_tail was read before we write over what it freed
        self.memory[at : at + before_wrap] = data[:before_wrap]
        if wrapped := len(data) - before_wrap:
            self.memory[self._data_at : self._data_at + wrapped] = data[before_wrap:]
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
            # One more record lies across the position.
            size = records.record_size(self.peek(self._intact, self._intact + 8), 0, self.order)
            is_sound = position <= self._intact + size <= self.written
            self._intact = self._intact + size if is_sound else self.written

    def _publish(self, event: Event, end: int, writes: int) -> None:
        self.provenance.note_event(event, self.written, end, end - self.size)
        self.written = end
        if not self._head_withheld:
            self.show_head()
        self.wakeups.after_writes(end, writes)

    def note_samples(
        self, event: Event, task: Task, first_time: int, samples: int, due: int | None = None
    ) -> None:
        """The latest records were samples of this task.

        A real thread's records bear the host's times. `due` is then the time at which the
        simulated CPU took the first, which is where a picture shows its event on a counter.
        """
        self.provenance.note_image(task.image(), first_time, self.written, self.written - self.size)
        self.wakeups.after_samples(event.attr, samples)
        history = event.history
        history.samples += samples
        if history.marks:
            start = first_time - event.clock_offset if due is None else due
            history.marks.add(event, "samples", samples, start)

    def lose(self, event: Event, count: int = 1) -> None:
        self.pending_lost += count
        event.root.lost += count
        if count and event.history.marks:
            event.history.marks.add(event, "lost", count)
