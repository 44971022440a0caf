"""Converts between time and a counter's events, for as long as nothing changes on the CPUs.

Tasks that share a CPU take turns, one tick each, and every task has a constant rate. So the count
is a straight line within each tick, and its height at any tick follows from the turns taken so far.
"""

import bisect
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from perffs.text import NS_PER_S, ONE
from perffs.world.task import Cpu, Task

# A rate times a share times nanoseconds is a whole number of these parts of an event.
PARTS = ONE * ONE * NS_PER_S

# Nanoseconds. A counter may wrap between two whole ones, so the time is kept as a fraction.
Time = Fraction | int


class Turn(NamedTuple):
    """A task's share of its CPU: it runs in each tick whose number is `offset` modulo `among`."""

    task: Task
    offset: int
    among: int

    def runs_in(self, tick: int) -> bool:
        return self.ticks_until(tick) == 0

    def ticks_until(self, tick: int) -> int:
        return (self.offset - tick) % self.among

    def ticks_before(self, tick: int) -> int:
        """In how many of the ticks from 0 up to this one, exclusive, the task runs."""
        return (tick - self.offset + self.among - 1) // self.among


def turns_on(cpu: Cpu, tick_ns: int) -> list[Turn]:
    """The run queue moves on by one task at every tick, so its present order gives all turns."""
    tick, among = cpu.time.ns // tick_ns, len(cpu.queue)
    return [Turn(task, (tick + place) % among, among) for place, task in enumerate(cpu.queue)]


class Flow:
    """The events of one counter since `start`, when it had `phase` parts of an event already."""

    def __init__(
        self, turns: Sequence[Turn], rates: Sequence[int], tick_ns: int, start: int, phase: int
    ) -> None:
        self.rates = rates  # parts a nanosecond, in each turn
        self.phase = phase
        self._turns = [(turn, rate) for turn, rate in zip(turns, rates, strict=True) if rate]
        self._tick_ns = tick_ns
        self._first = start // tick_ns
        # Measure the line with no offset, then shift it so that it has `phase` parts at `start`.
        self._origin = 0
        before, rate = self._line_of(self._first)
        self._origin = phase - before - rate * (start % tick_ns)
        self._tick, self._line = self._first, self._line_of(self._first)

    def _line_of(self, tick: int) -> tuple[int, int]:
        """The parts counted before a tick begins, and the parts a nanosecond during it."""
        before = sum(rate * turn.ticks_before(tick) for turn, rate in self._turns)
        rate = sum(rate for turn, rate in self._turns if turn.runs_in(tick))
        return self._origin + before * self._tick_ns, rate

    def _seek(self, tick: int) -> tuple[int, int]:
        """`_line_of`, remembered: the next question is usually about the same tick."""
        if tick != self._tick:
            self._tick, self._line = tick, self._line_of(tick)
        return self._line

    def parts(self, time: Time) -> int:
        tick, into = divmod(time.numerator, time.denominator * self._tick_ns)
        before, rate = self._seek(tick)
        return before + rate * into // time.denominator

    def events(self, time: Time) -> int:
        return self.parts(time) // PARTS

    def time_of(self, event: int, until: int) -> Fraction | None:
        """When the count reaches `event`, or None if that is after `until`."""
        goal, tick_ns = event * PARTS, self._tick_ns
        before, rate = self._line
        if not before < goal <= before + rate * tick_ns:
            if self._line_of(until // tick_ns + 1)[0] < goal:
                return None
            earliest = self._tick if before < goal else self._first
            before, rate = self._seek(self._tick_that_reaches(goal, earliest))
        # The time is tick * tick_ns + (goal - before) / rate. This is that, times the rate.
        scaled = self._tick * tick_ns * rate + goal - before
        return Fraction(scaled, rate) if scaled <= until * rate else None

    def _tick_that_reaches(self, goal: int, earliest: int) -> int:
        """Search ahead in doubling steps, then bisect the last step."""

        def parts_before(tick: int) -> int:
            return self._line_of(tick)[0]

        low, step = earliest, 1
        while parts_before(low + step) < goal:
            low, step = low + step, 2 * step
        ticks_short = bisect.bisect_left(range(step), goal, key=lambda n: parts_before(low + n))
        return low + ticks_short - 1
