"""When a sampling event overflows: periods, frequency mode and the refresh budget.

Hardware counts down to an interrupt. A `Sampler` keeps the same fact as two rising numbers:
`progress`, all that the event has counted toward samples, and `due`, the progress at which the
next overflow comes. Both are in parts of UNIT, and `stride` is the period in those parts.

Between two changes on a CPU the rate is constant, so the nth overflow from now comes after

    (due - progress + n * stride) / rate

nanoseconds, rounded up. Those overflows are one `Run`, an arithmetic sequence that is never
walked one by one: a million of them cost the sampler no more than one does. `deadline` tells the
engine how far the formula holds. It stops holding at an overflow that changes something: one
that spends the refresh budget, engages the throttle or, in frequency mode, moves the period.
For the last of these, `frequency` has a short cut of its own.

`delivery` then turns runs into records. Times here are on the CPU's work clock; see `engine`.
"""

from __future__ import annotations

import bisect
from typing import TYPE_CHECKING

from perffs.abi import constants as c
from perffs.kernel.arithmetic import NEVER, ceil_div, next_multiple
from perffs.kernel.event import UNIT, Event
from perffs.kernel.pmu import Overflow
from perffs.kernel.sampling.frequency import Forecast, Limits, Phase, adjusted_period, forecast
from perffs.kernel.sampling.throttle import Throttle
from perffs.world.task import Task

if TYPE_CHECKING:
    from perffs.kernel.sampling.plan import Plan

_MIN_TIMER_NS = 10_000  # perf_swevent_start_hrtimer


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
        self.index = sampler.overflows  # of its first, among all of the event's
        self.count = count
        self.left = left
        self.stride = sampler.stride
        self.rate = rate  # 0: they all come at once
        self.period = sampler.reported_period
        self.throttles = False  # at its final overflow
        self.last = False  # the refresh budget ends with it

    def delay(self, nth: int) -> int:
        """The time from the start of the segment to its nth overflow, counting from 0."""
        return ceil_div(self.left + nth * self.stride, self.rate) if self.rate else 0

    def before(self, delay: int) -> int:
        """How many of its overflows come earlier than this."""
        counted = (delay - 1) * self.rate
        overflows = (counted - self.left) // self.stride + 1
        return max(0, min(self.count, overflows))

    def period_of(self, nth: int) -> int:
        return self.period


class ListedRun(Run):
    """Overflows in frequency mode, each with a delay and a period of its own."""

    __slots__ = ("delays", "periods")

    def __init__(self, sampler: Sampler, delays: list[int], periods: list[int]) -> None:
        super().__init__(sampler, len(delays), 0, sampler.rate)
        self.delays = delays
        self.periods = periods

    def delay(self, nth: int) -> int:
        return self.delays[nth]

    def before(self, delay: int) -> int:
        return bisect.bisect_left(self.delays, delay)

    def period_of(self, nth: int) -> int:
        return self.periods[nth]


class Sampler:
    def __init__(self, event: Event, max_stack: int, throttle: Throttle) -> None:
        attr = event.attr
        self.event = event
        self.kind = event.pmu.overflow(event)
        self.modes = event.pmu.modes(attr)
        self.max_stack = max_stack
        self.throttle = throttle
        self.frequency = attr.sample_period if attr.freq else 0
        self.rate = 0
        self.peak_rate = 0  # the highest that it has had
        self.progress = 0
        self.overflows = 0
        self.muted = False  # by a rule in faults: it counts, and never overflows
        self.budget = 0  # event_limit: the overflows left, or 0 for no limit
        self.plans: dict[Task, Plan] = {}
        self._last_overflow = -NEVER
        self._progress_at_tick = 0
        self._old_period = 0  # see `change_period`
        self._next_period = 0  # see `change_period_later`
        self._use(event.pmu.first_period(event) if attr.freq else attr.sample_period)
        self.due = self.stride

    # The period

    def _use(self, period: int) -> None:
        self.period = period
        self.reported_period = period  # last_period: what the next sample will say
        if self.kind is Overflow.TIMER:
            period = max(period, _MIN_TIMER_NS)
        elif self._samples_every_occurrence:
            period = self.reported_period = 1
        self.stride = period * UNIT

    @property
    def _samples_every_occurrence(self) -> bool:
        """perf_swevent_event ignores the period of an event whose samples report theirs."""
        wants_period = self.event.attr.sample_type & c.SAMPLE_PERIOD
        return self.kind is Overflow.OCCURRENCE and bool(wants_period) and not self.frequency

    def _reload(self) -> None:
        """Start a whole period from here."""
        self._use(self.period)
        self.due = self.progress + self.stride

    def inherit_from(self, other: Sampler) -> None:
        """inherit_event: a copy starts with the period that its parent has reached."""
        self.frequency = other.frequency
        self._use(other._next_period or other.period)
        self.due = self.stride

    def change_period(self, value: int) -> None:
        """__perf_event_period."""
        self.plans.clear()  # a driver may put the period in its raw data
        if self.frequency:
            self.frequency = value
        else:
            old = self.period
            self._use(value)
            if self.kind is Overflow.OCCURRENCE and not self._samples_every_occurrence:
                # perf_swevent_set_period still has the old one in last_period, and uses it once.
                self._old_period = old
        if self.kind is Overflow.OCCURRENCE:
            self.due = self.progress - self.progress % UNIT + UNIT  # the next occurrence
        else:
            self._reload()

    def change_period_later(self, value: int) -> None:
        """As the oldest release does it: the period that is under way runs to its end."""
        if self.frequency:
            self.frequency = value
        else:
            self._next_period = value

    def set_rate(self, rate: int) -> None:
        self.rate = 0 if self.muted else rate
        self.peak_rate = max(self.peak_rate, self.rate)

    # Looking ahead

    @property
    def uneven(self) -> bool:
        """Whether the next overflow may change the period."""
        return bool(self.frequency or self._old_period or self._next_period)

    @property
    def gets_ticks(self) -> bool:
        """perf_adjust_freq_unthr_events may walk a list that has only the leaders."""
        return not self.throttle.ticks_skip_siblings or self.event.is_leader

    @property
    def needs_tick(self) -> bool:
        if not self.gets_ticks:
            return False
        if self.throttle.engaged:
            return True
        has_counted = self.rate or self.progress - self._progress_at_tick >= UNIT
        return bool(self.frequency and has_counted)

    @property
    def overflows_only_write(self) -> bool:
        """Whether its overflows do nothing but write samples."""
        return not (
            self.uneven
            or self.budget
            or self.event.waitq.signals_overflows
            or self.throttle.is_possible(self.peak_rate, self.stride)
        )

    @property
    def can_forecast(self) -> bool:
        """Whether its overflows only write samples and move its period; see `frequency`."""
        event = self.event
        if not (self.frequency and self.rate) or self.kind is not Overflow.COUNTER:
            return False
        if not self.gets_ticks:
            return False
        acts = self.budget or self.throttle.engaged or event.waitq.is_async
        return not (acts or event.attr.sample_type & c.INSTANT_FIELDS)

    def time_of(self, nth: int, now: int) -> int:
        """When the nth overflow from now, counting from 0, comes at the present rate."""
        if not self.rate or self.throttle.engaged:
            return NEVER
        return now + ceil_div(self.due + nth * self.stride - self.progress, self.rate)

    @property
    def time_to_overflow(self) -> int | None:
        """How long it has to run, at the present rate. None if that is 0."""
        return ceil_div(self.due - self.progress, self.rate) if self.rate else None

    def deadline(self, now: int) -> int:
        """The latest time up to which its overflows are one run."""
        if self.uneven:
            return self.time_of(0, now)
        budget_ends = self.time_of(self.budget - 1, now) if self.budget else NEVER
        return min(budget_ends, self.throttle.deadline(self, now))

    # Counting

    def advance(self, start: int, amount: int, rate: int, tick: int) -> list[Run]:
        """Count `amount` at `rate` from `start`, or all at once if the rate is 0."""
        return self._count(start, amount, rate, tick, throttled=True)

    def count_measured(self, now: int, events: int, tick: int) -> list[Run]:
        """Such overflows take none of the task's time, so the throttle has nothing to protect."""
        return self._count(now, events * UNIT, 0, tick, throttled=False)

    def _count(self, start: int, amount: int, rate: int, tick: int, throttled: bool) -> list[Run]:
        if self.muted:
            return []
        before = self.progress
        self.progress += amount
        runs = []
        while self.progress >= self.due:
            count = 1 if self.uneven else (self.progress - self.due) // self.stride + 1
            run = Run(self, min(count, self.budget or count), self.due - before, rate)
            if throttled:
                self.throttle.account(run, start)
            self._overflow(run, start, tick)
            runs.append(run)
        return runs

    def _overflow(self, run: Run, start: int, tick: int) -> None:
        """__perf_event_overflow, for each overflow of a run."""
        self.overflows += run.count
        self.due += (run.count - 1) * self.stride
        if self.frequency:
            self._adjust_at_overflow(start + run.delay(0), tick)
        elif self._next_period:
            self._use(self._next_period)
            self._next_period = 0
        # After a new period, the occurrence that was just sampled is part of one more old one.
        self.due += (self._old_period - 1) * UNIT if self._old_period > 1 else self.stride
        self._old_period = 0
        if self.budget:
            self.budget -= run.count
            run.last = not self.budget
        if run.throttles or run.last:
            self._reload()

    def skip(self, amount: int) -> int:
        """Count without looking at when the overflows come. Returns how many did."""
        self.progress += amount
        count = max(0, (self.progress - self.due) // self.stride + 1)
        self.due += count * self.stride
        self.overflows += count
        return count

    # Frequency mode

    def _adjust_at_overflow(self, now: int, tick: int) -> None:
        """The end of __perf_event_account_interrupt."""
        elapsed, self._last_overflow = now - self._last_overflow, now
        if 0 < elapsed < 2 * tick:
            self._use(adjusted_period(self.period, self.frequency, self.reported_period, elapsed))
        self.reported_period = self.period

    def at_tick(self, tick: int) -> None:
        """perf_adjust_freq_unthr_events."""
        events = (self.progress - self._progress_at_tick) // UNIT
        if self.frequency and events:
            self._progress_at_tick += events * UNIT
            elapsing = self.reported_period
            self._use(adjusted_period(self.period, self.frequency, events, tick))
            if self.due - self.progress > 8 * self.stride:
                self._reload()
            else:
                self.reported_period = elapsing  # the counter is not reloaded until it overflows

    def forecast(self, now: int, until: int, most: int, tick: int) -> Forecast:
        """Its overflows up to `until`, or to an earlier tick, if nothing else happens."""
        phase = Phase(
            self.period,
            self.reported_period,
            left=self.due - self.progress,
            since_overflow=now - self._last_overflow,
            since_tick=self.progress - self._progress_at_tick,
        )
        tick_end = next_multiple(now, tick)
        rooms = self.throttle.room(tick_end), self.throttle.room(tick_end + tick)
        limits = Limits(until - now, most, tick_end - now, tick, *rooms)
        return forecast(phase, self.frequency, self.rate, limits)

    def follow(self, forecast: Forecast, start: int) -> list[Run]:
        """In place of `advance`, for the time that a forecast covers."""
        runs: list[Run] = []
        if forecast.delays:
            runs.append(ListedRun(self, forecast.delays, forecast.periods))
            self.throttle.account(runs[0], start)
            self.overflows += runs[0].count
        phase = forecast.phase
        self.progress += self.rate * forecast.duration
        self._use(phase.period)
        self.reported_period = phase.reported_period
        self.due = self.progress + phase.left
        self._last_overflow = start + forecast.duration - phase.since_overflow
        self._progress_at_tick = self.progress - phase.since_tick
        return runs
