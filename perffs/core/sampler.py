"""When a sampling event overflows: periods, frequency mode, throttling and the refresh budget.

Times here are on the CPU's work clock. Between two changes of state the rate is constant, so
overflows form an arithmetic run that is never walked one by one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from perffs.abi import constants as c
from perffs.core.event import UNIT, Event
from perffs.core.pmu import Overflow
from perffs.text import NS_PER_S
from perffs.world.task import Task

if TYPE_CHECKING:
    from perffs.core.samples import Plan

NEVER = 1 << 200
_MIN_TIMER_NS = 10_000
_MAX_PERIOD = 2**63 - 1


class Run:
    """Evenly spaced overflows. The first has `left` to count from the start of the segment."""

    __slots__ = (
        "count",
        "index",
        "last",
        "left",
        "period",
        "rate",
        "sampler",
        "stride",
        "throttles",
    )

    def __init__(self, sampler: Sampler, count: int, left: int, rate: int) -> None:
        self.sampler = sampler
        self.index = sampler.overflows
        self.count = count
        self.left = left
        self.stride = sampler.stride
        self.rate = rate
        self.period = sampler.reported_period
        self.throttles = False  # at its final overflow
        self.last = False  # the refresh budget ends with it

    def delay(self, nth: int) -> int:
        return -(-(self.left + nth * self.stride) // self.rate) if self.rate else 0

    def before(self, delay: int) -> int:
        """How many of its overflows come earlier than this."""
        return max(0, min(self.count, ((delay - 1) * self.rate - self.left) // self.stride + 1))


class Sampler:
    def __init__(self, event: Event, max_stack: int) -> None:
        attr = event.attr
        self.event = event
        self.kind = event.pmu.overflow(event)
        self.modes = event.pmu.modes(attr)
        self.max_stack = max_stack
        self.frequency = attr.sample_period if attr.freq else 0
        self.rate = 0
        self.peak_rate = 0
        self.progress = 0  # all that it has counted toward samples
        self.overflows = 0
        self.budget = 0  # 0: unlimited
        self.throttled = False
        self.interrupts = 0
        self.interrupts_until = 0  # the end of the tick that they were counted in
        self.last_overflow = -NEVER
        self.tick_progress = 0
        self.old_period = 0  # see `change_period`
        self.plans: dict[Task, Plan] = {}
        self._use(1 if attr.freq else attr.sample_period)
        self.due = self.stride

    def _use(self, period: int) -> None:
        self.period = self.reported_period = period
        if self.kind is Overflow.TIMER:
            period = max(period, _MIN_TIMER_NS)
        elif self._samples_every_occurrence:
            period = self.reported_period = 1
        self.stride = period * UNIT

    @property
    def _samples_every_occurrence(self) -> bool:
        wants_period = self.event.attr.sample_type & c.SAMPLE_PERIOD
        return self.kind is Overflow.OCCURRENCE and bool(wants_period) and not self.frequency

    def inherit_from(self, other: Sampler) -> None:
        self.frequency = other.frequency
        self._use(other.period)
        self.due = self.stride

    def set_rate(self, rate: int) -> None:
        self.rate = rate
        self.peak_rate = max(self.peak_rate, rate)

    def change_period(self, value: int) -> None:
        """PERF_EVENT_IOC_PERIOD."""
        if self.frequency:
            self.frequency = value
        else:
            old = self.period
            self._use(value)
            if self.kind is Overflow.OCCURRENCE and not self._samples_every_occurrence:
                # The next occurrence samples, and counts toward one more of the old periods.
                self.old_period = old
        if self.kind is Overflow.OCCURRENCE:
            self.due = self.progress - self.progress % UNIT + UNIT
        else:
            self._reload()

    def _reload(self) -> None:
        self._use(self.period)
        self.due = self.progress + self.stride

    @property
    def uneven(self) -> bool:
        """Whether the next overflow may change the period."""
        return bool(self.frequency or self.old_period)

    @property
    def needs_tick(self) -> bool:
        counted = self.rate or self.progress - self.tick_progress >= UNIT
        return self.throttled or bool(self.frequency and counted)

    def can_throttle(self, rate: int, tick: int, limit: int) -> bool:
        return self.kind is not Overflow.OCCURRENCE and rate * tick > (limit - 1) * self.stride

    def time_of(self, nth: int, now: int) -> int:
        """When the nth overflow from now, counting from 0, comes at the present rate."""
        if not self.rate or self.throttled:
            return NEVER
        return now - (self.progress - self.due - nth * self.stride) // self.rate

    def deadline(self, now: int, tick: int, limit: int) -> int:
        """The latest time up to which its overflows are one run that changes no state."""
        if self.uneven:
            return self.time_of(0, now)
        end = self.time_of(self.budget - 1, now) if self.budget else NEVER
        if self.kind is not Overflow.OCCURRENCE and self.rate:
            tick_end = now - now % tick + tick
            throttles_at = self.time_of(self._room(tick_end, limit) - 1, now)
            if throttles_at <= tick_end:
                return min(end, throttles_at)
            if self.can_throttle(self.rate, tick, limit):
                return min(end, tick_end)
        return end

    def _room(self, tick_end: int, limit: int) -> int:
        return max(1, limit - (self.interrupts if self.interrupts_until == tick_end else 0))

    def advance(self, start: int, amount: int, rate: int, tick: int, limit: int) -> list[Run]:
        """Count `amount` at `rate` from `start`, or all at once if the rate is 0."""
        before = self.progress
        self.progress += amount
        runs = []
        while self.progress >= self.due:
            count = 1 if self.uneven else (self.progress - self.due) // self.stride + 1
            run = Run(self, min(count, self.budget or count), self.due - before, rate)
            runs.append(run)
            if self.kind is not Overflow.OCCURRENCE:
                self._count_interrupts(run, start, tick, limit)
            self.overflows += run.count
            self.due += (run.count - 1) * self.stride
            if self.frequency:
                self._adjust_at_overflow(start + run.delay(0), tick)
            self.due += (self.old_period - 1) * UNIT if self.old_period > 1 else self.stride
            self.old_period = 0
            if self.budget:
                self.budget -= run.count
                run.last = not self.budget
            if run.throttles or run.last:
                self.throttled = run.throttles
                self._reload()
        return runs

    def _count_interrupts(self, run: Run, start: int, tick: int, limit: int) -> None:
        tick_end = -(-(start + run.delay(run.count - 1)) // tick) * tick
        earlier = run.before(tick_end - tick - start + 1)
        room = self._room(tick_end, limit)
        if run.count - earlier >= room:
            run.count, run.throttles = earlier + room, True
        if self.interrupts_until != tick_end:
            self.interrupts, self.interrupts_until = 0, tick_end
        self.interrupts += run.count - earlier

    def _adjust_at_overflow(self, now: int, tick: int) -> None:
        elapsed, self.last_overflow = now - self.last_overflow, now
        if 0 < elapsed < 2 * tick:
            self._adjust(self.reported_period, elapsed)
        self.reported_period = self.period

    def _adjust(self, events: int, elapsed: int) -> None:
        """perf_adjust_period: one eighth of the way to the target, rounded away from zero."""
        gap = events * NS_PER_S // (elapsed * self.frequency) - self.period
        step = (abs(gap) + 7) // 8
        self._use(min(_MAX_PERIOD, max(1, self.period + (step if gap > 0 else -step))))

    def at_tick(self, tick: int) -> None:
        events = (self.progress - self.tick_progress) // UNIT
        if self.frequency and events:
            self.tick_progress += events * UNIT
            elapsing = self.reported_period
            self._adjust(events, tick)
            if self.due - self.progress > 8 * self.stride:
                self._reload()
            else:
                self.reported_period = elapsing  # the counter is not reloaded until it overflows

    def unthrottle(self) -> None:
        self.throttled = False
        self.interrupts = 0

    def skip(self, amount: int) -> int:
        """Count without looking at when the overflows come. Returns how many did."""
        self.progress += amount
        count = max(0, (self.progress - self.due) // self.stride + 1)
        self.due += count * self.stride
        self.overflows += count
        return count
