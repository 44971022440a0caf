"""pfm_overflow_handler, for all the contexts that write to one buffer."""

import bisect
import heapq
import itertools
import math
from collections.abc import Iterator, Sequence

from perffs.perfmon.context import Context
from perffs.perfmon.counters import Counters
from perffs.perfmon.flow import Time
from perffs.perfmon.leap import Rhythm, rhythm_of

_STEPS_BETWEEN_LEAPS = 16
_STEPS_AHEAD = 128


class Run:
    """Takes the overflows up to `end` in order of time. Call `perform` or `look_ahead`, once."""

    def __init__(self, members: Sequence[Counters], end: int, seed: int) -> None:
        self.members = members
        self.end, self.seed = end, seed
        self.buffer = buffer = members[0].context.buffer
        self.count, self.written = (buffer.count, buffer.written) if buffer else (0, 0)
        self.frozen: list[Counters] = []
        self._writes_entries = False

    def perform(self) -> list[Context]:
        """Change the contexts and the buffer. Returns those that are due a notification."""
        self._writes_entries = True
        for _ in self._overflows():
            pass
        for counters in self.members:
            counters.commit(self.end)
        if self.buffer:
            self.buffer.count, self.buffer.written = self.count, self.written
        return [counters.context for counters in self.frozen]

    def look_ahead(self) -> int:
        """Change nothing. Returns a time that is not after the first notification.

        It looks only a bounded number of overflows ahead, so that no one `perform` takes long.
        """
        for step, time in enumerate(self._overflows()):
            if self.frozen or step == _STEPS_AHEAD * len(self.members):
                return math.ceil(time)
        return self.end

    @property
    def _full(self) -> bool:
        return self.buffer is not None and self.count == self.buffer.entries

    def _overflows(self) -> Iterator[Time]:
        between_leaps = _STEPS_BETWEEN_LEAPS * len(self.members)
        queue = self._queue()
        for step in itertools.count(1):
            if not queue:
                return
            time, index, overflowed = heapq.heappop(queue)
            counters = self.members[index]
            self._overflow(counters, time, overflowed)
            yield time
            if step % between_leaps == 0 and self._leap(math.ceil(time)):
                queue = self._queue()
            elif not counters.overflowed and (coming := counters.next_overflow(self.end)):
                heapq.heappush(queue, (coming[0], index, coming[1]))

    def _queue(self) -> list[tuple[Time, int, int]]:
        """A heap of each unfrozen member's next overflow: (time, index, mask of counters)."""
        return sorted(
            (coming[0], index, coming[1])
            for index, counters in enumerate(self.members)
            if not counters.overflowed and (coming := counters.next_overflow(self.end))
        )

    def _overflow(self, counters: Counters, time: Time, overflowed: int) -> None:
        """Record an entry, then either freeze for a notification or reset and go on."""
        buffer, filled = self.buffer, False
        if buffer and not self._full:
            if self._writes_entries:
                entry = counters.entry(time, overflowed, (self.seed, buffer.id, self.written))
                buffer.put(self.count, entry, [counters.value(n, time) for n in buffer.recorded])
            self.count += 1
            self.written += 1
            filled = self._full
        if (filled or not buffer) and counters.wants_notice(overflowed):
            counters.overflowed, counters.frozen_at = overflowed, time
            self.frozen.append(counters)
        else:
            counters.load_short(overflowed, time)
            if filled:
                self.count = 0

    def _leap(self, now: int) -> bool:
        """Skip overflows that notify nobody, and whose entries later ones overwrite."""
        found = [rhythm_of(one, self.end) for one in self.members if not one.overflowed]
        rhythms = [rhythm for rhythm in found if rhythm]
        if len(rhythms) < len(found):
            return False
        end = self.end if self._full else self._end_before_notification(rhythms)
        buffer = None if self._full else self.buffer
        # The last entries stay in the buffer, so they must be left to be written one by one.
        kept = buffer.entries if buffer and self._writes_entries else 0

        def too_late(time: int) -> bool:
            return sum(rhythm.fewest_entries(time, end) for rhythm in rhythms) < kept

        if end <= now or too_late(now):
            return False
        # The last time that is not too late.
        until = now + bisect.bisect_left(range(now + 1, end + 1), True, key=too_late)
        entries = sum(rhythm.leap(until) for rhythm in rhythms)
        if buffer:
            self.count = (self.count + entries) % buffer.entries
            self.written += entries
        return True

    def _end_before_notification(self, rhythms: Sequence[Rhythm]) -> int:
        """`end`, or the last nanosecond before a counter that may notify wraps."""
        end = self.end
        for rhythm in rhythms:
            for number in rhythm.steady:
                if rhythm.counters.pmcs[number].notify:
                    wrap = rhythm.counters.wrap_time(number, self.end) or 0
                    end = min(end, math.ceil(wrap) - 1)
        return end
