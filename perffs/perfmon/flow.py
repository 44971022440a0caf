"""How many events have happened by when, for as long as nothing changes on the CPUs."""

import bisect
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from perffs.text import NS_PER_S, ONE
from perffs.world.task import Cpu, Task

# A rate times a share times nanoseconds is a whole number of these parts of an event.
PARTS = ONE * ONE * NS_PER_S

# In nanoseconds. A counter wraps between two of them, and that is kept exact.
Time = Fraction | int


class Turn(NamedTuple):
    """A task has its CPU from each tick whose number is `offset`, modulo `among`."""

    task: Task
    offset: int
    among: int

    def runs_in(self, tick: int) -> bool:
        return self.ticks_until(tick) == 0

    def ticks_until(self, tick: int) -> int:
        return (self.offset - tick) % self.among

    def ticks_before(self, tick: int) -> int:
        return -((self.offset - tick) // self.among)


def turns_on(cpu: Cpu, tick_ns: int) -> list[Turn]:
    """The run queue rotates at every tick, so any one moment of it gives past and future."""
    tick, among = cpu.time.ns // tick_ns, len(cpu.queue)
    return [Turn(task, (tick + place) % among, among) for place, task in enumerate(cpu.queue)]


class Flow:
    """The events of one counter since `start`, when the next one was `phase` parts along."""

    def __init__(
        self, turns: Sequence[Turn], rates: Sequence[int], tick_ns: int, start: int, phase: int
    ) -> None:
        self.rates = rates  # parts a nanosecond, in each turn
        self.phase = phase
        self._turns = [(turn, rate) for turn, rate in zip(turns, rates, strict=True) if rate]
        self._tick_ns = tick_ns
        self._origin = 0
        self._first = start // tick_ns
        before, rate = self._line_of(self._first)
        self._origin = phase - before - rate * (start % tick_ns)
        self._tick, self._line = self._first, self._line_of(self._first)

    def _line_of(self, tick: int) -> tuple[int, int]:
        """The parts at a tick, and their rate until the next."""
        before = sum(rate * turn.ticks_before(tick) for turn, rate in self._turns)
        rate = sum(rate for turn, rate in self._turns if turn.runs_in(tick))
        return self._origin + before * self._tick_ns, rate

    def _seek(self, tick: int) -> tuple[int, int]:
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
        """When that event happens, unless that is after `until`."""
        goal, tick_ns = event * PARTS, self._tick_ns
        before, rate = self._line
        if not before < goal <= before + rate * tick_ns:
            last, reach = until // tick_ns, 1
            if self._line_of(last + 1)[0] < goal:
                return None
            low = self._tick if before < goal else self._first
            while self._line_of(low + reach)[0] < goal:
                low, reach = low + reach, 2 * reach
            ahead = bisect.bisect_left(range(reach), goal, key=lambda n: self._line_of(low + n)[0])
            before, rate = self._seek(low + ahead - 1)
        scaled = self._tick * tick_ns * rate + goal - before
        return Fraction(scaled, rate) if scaled <= until * rate else None
