"""One context's counters over a stretch of time in which nothing else changes."""

import bisect
import hashlib
import itertools
from collections.abc import Sequence

from perffs.abi.words import set_bits
from perffs.perfmon.buffer import Entry
from perffs.perfmon.context import Context
from perffs.perfmon.flow import PARTS, Flow, Time, Turn
from perffs.perfmon.registers import WRAP, Pmc
from perffs.text import ONE, U64
from perffs.world.task import Task
from perffs.world.world import World

_SOURCES = {0x12: "cycles", 0x08: "instructions"}
_OTHER_EVENTS = 10**6 * ONE  # the rate, per second, of every other event code


class Counters:
    """A working copy of a context's registers, which `commit` writes back.

    A PMD is held as `wraps_at`: how many events after the start it next wraps to 0. That gives its
    value at any time, and only a reset changes it.
    """

    def __init__(self, world: World, context: Context, turns: Sequence[Turn], start: int) -> None:
        self.world = world
        self.context = context
        self.turns = turns
        self.pmds = context.registers.pmds
        self.pmcs = context.registers.counting()
        self.flows = {
            number: Flow(
                turns,
                [self._rate(pmc, turn.task) for turn in turns],
                world.tick,
                start,
                self.pmds[number].phase,
            )
            for number, pmc in self.pmcs.items()
        }
        self.wraps_at = [WRAP - pmd.value for pmd in self.pmds]
        self.loaded = [pmd.loaded for pmd in self.pmds]
        self.overflowed = 0
        self.frozen_at: Time | None = None

    def _rate(self, pmc: Pmc, task: Task) -> int:
        source = _SOURCES.get(pmc.event)
        rate = task.model.rates.get(source, self.world.rates[source]) if source else _OTHER_EVENTS
        return rate * task.model.share(pmc.modes)

    def events(self, number: int, time: Time) -> int:
        return self.flows[number].events(time) if number in self.flows else 0

    def value(self, number: int, time: Time) -> int:
        return (self.events(number, time) - self.wraps_at[number]) % WRAP

    def period(self, number: int) -> int:
        """The events from a short reset to the next wrap."""
        return WRAP - self.pmds[number].short

    def wrap_time(self, number: int, until: int) -> Time | None:
        return self.flows[number].time_of(self.wraps_at[number], until)

    def next_overflow(self, until: int) -> tuple[Time, int] | None:
        """When, and the mask of all the counters that wrap at that instant."""
        times = {n: time for n in self.flows if (time := self.wrap_time(n, until)) is not None}
        if not times:
            return None
        first = min(times.values())
        return first, sum(1 << number for number, time in times.items() if time == first)

    def wants_notice(self, overflowed: int) -> bool:
        return any(pmc.notify and overflowed >> number & 1 for number, pmc in self.pmcs.items())

    def load_short(self, overflowed: int, time: Time) -> None:
        """Give these counters and their companions their short reset values."""
        for number in set_bits(self.context.registers.reset_by(overflowed)):
            self.wraps_at[number] = self.events(number, time) + self.period(number)
            self.loaded[number] = self.pmds[number].short

    def entry(self, time: Time, overflowed: int, key: tuple[int, ...]) -> Entry:
        """The entry that pfm_record_sample writes for this overflow.

        A hash of `key` stands in for chance, in choosing the task and the address.
        """
        lowest = set_bits(overflowed)[0]
        digest = hashlib.blake2b(repr(key).encode(), digest_size=16).digest()
        task_draw, address_draw = divmod(int.from_bytes(digest, "little"), 2**64)
        task = self._task_at(lowest, time, task_draw)
        choices = task.model.sites(self.pmcs[lowest].modes)
        ip = choices.locations[choices.pick(address_draw)].ip
        cycles = time.numerator * self.world.machine.cpu.mhz // (time.denominator * 1000)
        return Entry(task.tid, task.cpu.index, self.loaded[lowest], cycles & U64, ip, overflowed)

    def _task_at(self, number: int, time: Time, draw: int) -> Task:
        """One of the tasks that feed a counter then. The 64-bit `draw` picks by their rates."""
        # A wrap at the very moment of a tick belongs to the turn that ends there.
        tick = (time.numerator - 1) // (time.denominator * self.world.tick)
        rates = zip(self.turns, self.flows[number].rates, strict=True)
        weights = [rate if turn.runs_in(tick) else 0 for turn, rate in rates]
        bounds = list(itertools.accumulate(weights))
        point = draw * bounds[-1] // 2**64
        return self.turns[bisect.bisect_right(bounds, point)].task

    def commit(self, now: int) -> None:
        """Store the values as they are now, or as they were when the context froze."""
        end = now if self.frozen_at is None else self.frozen_at
        for number, pmd in enumerate(self.pmds):
            pmd.value, pmd.loaded = self.value(number, end), self.loaded[number]
        for number, flow in self.flows.items():
            self.pmds[number].phase = flow.parts(end) % PARTS
        self.context.overflowed = self.overflowed
