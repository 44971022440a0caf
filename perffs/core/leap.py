"""Skipping whole periods of a CPU whose schedule repeats.

At ticks, the CPU's state is compared with an earlier one (Brent's cycle search). Once it has
come round, every total grows by the same amount in each period, for as long as nothing from
outside changes the CPU.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from perffs.core import delivery
from perffs.core.context import Context
from perffs.core.event import Event
from perffs.core.sampler import NEVER, Sampler
from perffs.core.scheduler import Scheduler
from perffs.core.timeline import Change, Repeat
from perffs.world.task import Clock, Task

_FIRST_SEARCH = 8  # ticks to wait for the state to come round, doubled after each miss
_SETTLING_TICKS = 2


class Snapshot(NamedTuple):
    clocks: dict[Clock, int]
    events: dict[Event, tuple[int, int, int, int]]
    samplers: dict[Sampler, int]


class Anchor(NamedTuple):
    work: int
    time: int
    outline: object
    state: object
    totals: Snapshot


class Cycle(NamedTuple):
    period: int
    gains: Snapshot
    changes: list[Change]


class Leaper:
    def __init__(self, scheduler: Scheduler, context_of: Callable[[Task], Context | None]) -> None:
        self.scheduler = scheduler
        self.cpu = scheduler.cpu
        self.shared = scheduler.shared
        self.context_of = context_of
        self.forget()

    def forget(self) -> None:
        self._upsets = self.scheduler.upsets
        self._anchor: Anchor | None = None
        self._cycle: Cycle | None = None
        self._patience = _FIRST_SEARCH
        self._wait = _SETTLING_TICKS

    @property
    def unbounded(self) -> bool:
        """Whether any length of time can be skipped."""
        steady = self._upsets == self.scheduler.upsets
        return steady and self._cycle is not None and self._most_periods(self._cycle) == NEVER

    def at_tick(self, work: int, remaining: int) -> int:
        """Look for the cycle, and skip what fits in the remaining time. Returns how much."""
        if self._upsets != self.scheduler.upsets:
            self.forget()
        if self._cycle is None:
            self._search(work)
        cycle = self._cycle
        if cycle is None or remaining < cycle.period:
            return 0
        periods = min(remaining // cycle.period, self._most_periods(cycle))
        if any(event.mappings for event in cycle.gains.events):
            periods -= 1  # the last period rewrites the control pages
        if periods > 0:
            self._apply(cycle, periods)
        return max(periods, 0) * cycle.period

    def _search(self, work: int) -> None:
        anchor = self._anchor
        if anchor and anchor.outline == self._outline(work) and anchor.state == self._state(work):
            before, after = anchor.totals, self._totals()
            gains = Snapshot(
                {clock: ns - before.clocks[clock] for clock, ns in after.clocks.items()},
                {event: _minus(new, before.events[event]) for event, new in after.events.items()},
                {one: new - before.samplers[one] for one, new in after.samplers.items()},
            )
            changes = self.scheduler.timeline.since(anchor.time)
            self._cycle, self._anchor = Cycle(work - anchor.work, gains, changes), None
            return
        self._wait -= 1
        if self._wait <= 0:
            now, totals = self.cpu.time.ns, self._totals()
            self._anchor = Anchor(work, now, self._outline(work), self._state(work), totals)
            self._wait = self._patience = max(self._patience, len(totals.events))
            self._patience *= 2

    def _tasks(self) -> list[Task]:
        return list(self.cpu.queue) or [self.cpu.idle]

    def _contexts(self) -> list[Context]:
        return [self.scheduler.context, *filter(None, map(self.context_of, self._tasks()))]

    def _outline(self, work: int) -> object:
        """A cheap part of the state, which rules out most ticks."""
        homes = self.scheduler.homes()
        phases = [work % home.pmu.mux_interval for home in homes if home.marked]
        return self.cpu.current, phases, [next(iter(home.active[False]), None) for home in homes]

    def _state(self, work: int) -> object:
        """All that decides what this CPU does next."""
        state: list[object] = [self._tasks()]
        intervals = [1]
        for context in self._contexts():
            for home, leaders in context.leaders_for(self.cpu.index):
                members = [(one, one.state, one.counter) for g in leaders for one in g.group()]
                state.append((members, [list(active) for active in home.active], home.marked))
                state.append(list(home.pmu.placed(self.cpu)))
                intervals += [home.pmu.mux_interval] if leaders and not home.pmu.software else []
        return state, work % math.lcm(*intervals)

    def _totals(self) -> Snapshot:
        clocks = [self.cpu.time, *(task.runtime for task in self._tasks())]
        clocks += self.scheduler.cgroup_clocks.values()
        events = {}
        for context in self._contexts():
            for _, leaders in context.leaders_for(self.cpu.index):
                for event in (member for leader in leaders for member in leader.group()):
                    if not event.pmu.self_counting:
                        event.settle()
                        times = (event.time_enabled, event.time_running)
                        events[event] = (event.count, event.truth, *times)
        samplers = {event.sampler: event.sampler.progress for event in events if event.sampler}
        return Snapshot({clock: clock.ns for clock in clocks}, events, samplers)

    def _most_periods(self, cycle: Cycle) -> int:
        """A skip must end before any overflow that would leave a trace."""
        most = NEVER
        tick, limit = self.shared.world.tick, self.shared.samples_per_tick
        for sampler, gain in cycle.gains.samplers.items():
            if gain and sampler.frequency:
                return 0
            traceless = not (
                sampler.uneven
                or sampler.budget
                or sampler.event.root.wants_signals
                or sampler.can_throttle(sampler.peak_rate, tick, limit)
            )
            if gain and not (traceless and delivery.saturated(self.shared, sampler, self._tasks())):
                most = min(most, (sampler.due - sampler.progress - 1) // gain)
        return most

    def _apply(self, cycle: Cycle, periods: int) -> None:
        self.shared.stats.leaps += 1
        start = self.cpu.time.ns
        for event in cycle.gains.events:
            event.settle()
        for clock, gain in cycle.gains.clocks.items():
            clock.ns += periods * gain
        for event, (count, truth, enabled, running) in cycle.gains.events.items():
            event.stamp = event.clock.ns
            event.count += periods * count
            event.truth += periods * truth
            event.time_enabled += periods * enabled
            event.time_running += periods * running
        for sampler, gain in cycle.gains.samplers.items():
            if overflows := sampler.skip(periods * gain):
                delivery.lose(sampler.event, overflows)
        if cycle.changes:
            repeat = Repeat(cycle.changes, cycle.period, start, self.cpu.time.ns)
            self.scheduler.timeline.entries.append(repeat)


def _minus(a: tuple[int, int, int, int], b: tuple[int, int, int, int]) -> tuple[int, int, int, int]:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]
