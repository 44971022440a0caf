"""Frequency mode: the period moves at every overflow and every tick, toward a number a second.

Such overflows are not evenly spaced, and rounding keeps most periods from ever standing quite
still. Taking each through the engine costs tens of microseconds. So while nothing else happens on
a CPU, `forecast` works out many of them at once, to the same nanosecond: in a tight loop, and by
repeating itself once its state has come round. They can then be written as one batch.
"""

import math
from typing import NamedTuple

from perffs.kernel.arithmetic import ceil_div
from perffs.kernel.event import UNIT
from perffs.text import NS_PER_S

_MAX_PERIOD = 2**63 - 1


def adjusted_period(period: int, frequency: int, events: int, elapsed: int) -> int:
    """perf_adjust_period: one eighth of the way to the target, rounded away from zero."""
    gap = events * NS_PER_S // (elapsed * frequency) - period  # perf_calculate_period
    if gap >= 0:
        return min(_MAX_PERIOD, period + (gap + 7) // 8) if gap else period
    return max(1, period - (7 - gap) // 8)


class Phase(NamedTuple):
    """All that decides a sampler's future at one rate, relative to the present moment."""

    period: int
    reported_period: int
    left: int  # to count until the next overflow
    since_overflow: int  # in ns
    since_tick: int  # counted, and not yet seen by a tick


class Forecast(NamedTuple):
    duration: int
    delays: list[int]  # of each overflow, from the start
    periods: list[int]  # that each reports
    phase: Phase  # at the end, before any tick that falls there


class Limits(NamedTuple):
    duration: int
    overflows: int  # it ends at the first tick after this many
    first_tick: int  # the time until then
    tick: int
    # It ends before a tick's worth that would hold this many overflows.
    room_in_first_tick: int
    room_in_a_tick: int


def forecast(phase: Phase, frequency: int, rate: int, limits: Limits) -> Forecast:
    """What `Sampler.advance` and `Sampler.at_tick` would do, called at each overflow and tick."""
    return _Forecaster(phase, frequency, rate, limits).run()


class _Forecaster:
    """Amounts are divided by what the rate and UNIT have in common, to make them small."""

    def __init__(self, phase: Phase, frequency: int, rate: int, limits: Limits) -> None:
        self._common = common = math.gcd(rate, UNIT)
        self._rate, self._unit = rate // common, UNIT // common
        self._frequency = frequency
        self._limits = limits
        self._delays: list[int] = []
        self._periods: list[int] = []
        # Whole multiples of `common` are counted, so the rounding is undone at the end.
        left = ceil_div(phase.left, common)
        self._left_rounding = left * common - phase.left
        since_tick, self._since_tick_rest = divmod(phase.since_tick, common)
        self._phase = phase._replace(left=left, since_tick=since_tick)
        self._now = 0

    def run(self) -> Forecast:
        limits = self._limits
        seen: dict[Phase, tuple[int, int]] = {}  # after a tick: the time, and the overflows so far
        went_on = self._count(self._phase, limits.first_tick, limits.room_in_first_tick)
        while went_on and self._now < limits.duration and len(self._delays) < limits.overflows:
            ticked, reloaded = self._after_tick(self._phase)
            if ticked in seen:
                self._repeat(*seen[ticked])
                seen.clear()
            seen[ticked] = (self._now, len(self._delays))
            went_on = self._count(ticked, limits.tick, limits.room_in_a_tick)
            if went_on and reloaded:
                self._left_rounding = 0
        phase = self._phase._replace(
            left=self._phase.left * self._common - self._left_rounding,
            since_tick=self._phase.since_tick * self._common + self._since_tick_rest,
        )
        return Forecast(self._now, self._delays, self._periods, phase)

    def _count(self, phase: Phase, until_tick: int, room: int) -> bool:
        """Go on to the next tick. False, with nothing changed, if that takes too many overflows."""
        period, reported, due, since_overflow, since_tick = phase
        rate, unit, frequency = self._rate, self._unit, self._frequency
        start, two_ticks = self._now, 2 * self._limits.tick
        duration = min(until_tick, self._limits.duration - start)
        counted, last = duration * rate, start - since_overflow
        delays, periods = [], []
        for _ in range(room):
            if due > counted:
                break
            time = start - (-due // rate)  # ceil_div, spelled out for speed
            delays.append(time)
            periods.append(reported)
            if 0 < time - last < two_ticks:
                period = adjusted_period(period, frequency, reported, time - last)
            last, reported = time, period
            due += period * unit
        else:
            return False
        self._now += duration
        self._delays += delays
        self._periods += periods
        self._phase = Phase(period, reported, due - counted, self._now - last, since_tick + counted)
        return True

    def _after_tick(self, phase: Phase) -> tuple[Phase, bool]:
        """Also says whether the counter was reloaded."""
        period, reported, left, since_overflow, since_tick = phase
        events, since_tick = divmod(since_tick, self._unit)
        if not events:
            return phase, False
        period = adjusted_period(period, self._frequency, events, self._limits.tick)
        if left > 8 * period * self._unit:
            return Phase(period, period, period * self._unit, since_overflow, since_tick), True
        return Phase(period, reported, left, since_overflow, since_tick), False

    def _repeat(self, since: int, first: int) -> None:
        """All since that time and that overflow comes again, as often as the limits allow."""
        length, delays, periods = self._now - since, self._delays[first:], self._periods[first:]
        # Some time is left over, since the tick that has just been worked out must be followed.
        times = (self._limits.duration - self._now - 1) // length
        if delays:
            times = min(times, (self._limits.overflows - len(self._delays)) // len(delays))
            shifts = range(length, (times + 1) * length, length)
            self._delays += [delay + shift for shift in shifts for delay in delays]
            self._periods += periods * times
            self._now += times * length
