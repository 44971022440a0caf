"""Cutting a long advance into pieces, so that other requests are answered in between.

How much time is cheap to simulate depends on what the CPUs do, so it is found by trying: a piece
starts as one tick, grows while it is cheap, and shrinks when it is not.
"""

from collections.abc import Iterator

from perffs.kernel.stats import Stats
from perffs.kernel.time.lazy import LazyTime
from perffs.world.task import Cpu

# In engine steps, which take some tens of microseconds each.
_EFFORT_PER_PIECE = 250
_EFFORT_PER_CPU = 16
_EFFORT_PER_PAUSE = 50
_GROWTH = 4


class Pace:
    """For one advance. Set the clock to `next_end`, run `simulate`, and repeat."""

    def __init__(self, time: LazyTime, stats: Stats) -> None:
        self._time = time
        self._world = time.world
        self._stats = stats
        self._span = self._world.tick
        self._generation = time.generation
        self._effort_before = 0

    def next_end(self, target: int) -> int:
        time = self._time
        if self._generation != time.generation:  # what was learned may no longer hold
            self._span, self._generation = self._world.tick, time.generation
        self._effort_before = self._effort()
        if all(map(self._is_unbounded, self._world.cpus)):
            return target
        return min(target, self._world.now + self._span)

    def simulate(self, *, only_if_needed: bool = False) -> Iterator[None]:
        """Bring every CPU up to now. Other calls may be made wherever this yields.

        With `only_if_needed`, a CPU that only counts in a repeating schedule is left to lag. It
        can leap when it is looked at, whereas short advances simulate each of its rotations.
        """
        world, paused_at = self._world, self._effort_before
        for cpu in world.cpus:
            if only_if_needed and self._time.engines[cpu.index].leaper.only_counts:
                continue
            # In real time a CPU may lag by much more than one piece.
            span = self._span
            while lag := world.now - cpu.time.ns:
                if lag > span and self._is_unbounded(cpu):
                    span = lag
                before = self._effort()
                self._time.run_until(cpu, cpu.time.ns + min(lag, span))
                if self._effort() - before < _EFFORT_PER_PAUSE // _GROWTH:
                    span *= _GROWTH
                if self._effort() - paused_at > _EFFORT_PER_PAUSE:
                    paused_at = self._effort()
                    yield
        allowed = _EFFORT_PER_PIECE + _EFFORT_PER_CPU * len(world.cpus)
        if self._effort() - self._effort_before < allowed:
            self._span *= _GROWTH
        else:
            self._span = max(self._span // 2, world.tick // 16)

    def _is_unbounded(self, cpu: Cpu) -> bool:
        return not self._time.coupled and self._time.engines[cpu.index].unbounded

    def _effort(self) -> int:
        stats = self._stats
        return stats.steps + stats.records_offered // 4 + stats.samples_built // 256
