"""Skipping whole periods of a CPU whose schedule repeats.

At ticks, the CPU's state is compared with an earlier one, the anchor. If the state has not come
round after a while, the anchor moves up and the wait doubles (Brent's cycle search). Once it has,
every total grows by the same amount in each period, for as long as nothing from outside changes
the CPU. Any number of periods can then be added in one step, so an hour costs what a second does.
"""

import math
from typing import NamedTuple

from perffs.kernel.arithmetic import NEVER
from perffs.kernel.event import Event, Totals
from perffs.kernel.sampling.delivery import Delivery, lose
from perffs.kernel.sampling.sampler import Sampler
from perffs.kernel.sched.context import Context, Contexts
from perffs.kernel.sched.scheduler import Scheduler
from perffs.kernel.sched.timeline import Change, Repeat
from perffs.kernel.stats import Stats
from perffs.world.task import Clock, Task

_FIRST_SEARCH = 8  # ticks to wait for the state to come round, doubled after each miss
_SETTLING_TICKS = 2  # after a change, before the first anchor
# An anchor visits every event and task. A crowded CPU waits longer for its first, or a stream of
# changes would pay for one after each.
_VISITS_PER_TICK = 16


class Snapshot(NamedTuple):
    """Everything on a CPU that only grows."""

    clocks: dict[Clock, int]
    events: dict[Event, Totals]
    samplers: dict[Sampler, int]  # their progress

    def since(self, before: "Snapshot") -> "Snapshot":
        return Snapshot(
            {clock: ns - before.clocks[clock] for clock, ns in self.clocks.items()},
            {event: now.plus(before.events[event], -1) for event, now in self.events.items()},
            {sampler: now - before.samplers[sampler] for sampler, now in self.samplers.items()},
        )


class Anchor(NamedTuple):
    work: int
    time: int
    outline: object
    state: object
    totals: Snapshot


class Cycle(NamedTuple):
    period: int
    gains: Snapshot  # in one period
    changes: list[Change]


class Leaper:
    def __init__(
        self, scheduler: Scheduler, contexts: Contexts, delivery: Delivery, stats: Stats
    ) -> None:
        self._scheduler = scheduler
        self._cpu = scheduler.cpu
        self._task_ctxs = contexts.by_task
        self._delivery = delivery
        self._stats = stats
        self.forget()

    def forget(self) -> None:
        self._upsets = self._scheduler.upsets
        self._anchor: Anchor | None = None
        self._cycle: Cycle | None = None
        self._patience = _FIRST_SEARCH
        scheduler = self._scheduler
        visits = len(scheduler.cpu_ctx.events) + len(self._cpu.queue)
        if scheduler.task_ctx:
            visits += len(scheduler.task_ctx.events)
        self._wait = _SETTLING_TICKS + visits // _VISITS_PER_TICK

    @property
    def unbounded(self) -> bool:
        """Whether any length of time can be skipped."""
        steady = self._upsets == self._scheduler.upsets
        return steady and self._cycle is not None and self._most_periods(self._cycle) == NEVER

    @property
    def only_counts(self) -> bool:
        """Whether the schedule repeats with no effect that can be seen without a call."""
        if not self.unbounded or self._cycle is None or self._scheduler.tracers:
            return False
        gains = self._cycle.gains
        return not gains.samplers and not any(event.mmap_count for event in gains.events)

    def at_tick(self, work: int, remaining: int) -> int:
        """Look for the cycle, and skip what fits in the remaining time. Returns how much."""
        if self._upsets != self._scheduler.upsets:
            self.forget()
        if self._cycle is None:
            self._search(work)
        cycle = self._cycle
        if cycle is None or remaining < cycle.period:
            return 0
        periods = min(remaining // cycle.period, self._most_periods(cycle))
        if any(event.mmap_count for event in cycle.gains.events):
            periods -= 1  # the last period is simulated, so that it rewrites the control pages
        if periods <= 0:
            return 0
        self._skip(cycle, periods)
        return periods * cycle.period

    # Finding the cycle

    def _search(self, work: int) -> None:
        anchor = self._anchor
        if anchor and anchor.outline == self._outline(work) and anchor.state == self._state(work):
            gains = self._totals().since(anchor.totals)
            changes = self._scheduler.timeline.since(anchor.time)
            self._cycle, self._anchor = Cycle(work - anchor.work, gains, changes), None
            return
        self._wait -= 1
        if self._wait <= 0:
            now, totals = self._cpu.drawn_time, self._totals()
            self._anchor = Anchor(work, now, self._outline(work), self._state(work), totals)
            # Rotation takes a tick for each group to come round, so a shorter wait is in vain.
            self._wait = max(self._patience, len(totals.events))
            self._patience = 2 * self._wait

    def _tasks(self) -> list[Task]:
        """Those that take turns. One that has borrowed the CPU has it alone."""
        cpu = self._cpu
        return list(cpu.queue) if cpu.queue and cpu.queue[0] is cpu.current else [cpu.current]

    def _contexts(self) -> list[Context]:
        of_tasks = [self._task_ctxs[task] for task in self._tasks() if task in self._task_ctxs]
        return [self._scheduler.cpu_ctx, *of_tasks]

    def _outline(self, work: int) -> object:
        """A cheap part of the state, which rules out most ticks."""
        pmu_ctxs = self._scheduler.pmu_ctxs()
        phases = [work % one.pmu.mux_interval for one in pmu_ctxs if one.rotate_necessary]
        first_active = [next(iter(one.active[False]), None) for one in pmu_ctxs]
        return self._cpu.current, phases, first_active

    def _state(self, work: int) -> object:
        """All that decides what this CPU does next."""
        state: list[object] = [self._tasks()]
        intervals = [1]
        for ctx in self._contexts():
            for pmu_ctx, leaders in ctx.leaders_for(self._cpu.index):
                events = [event for leader in leaders for event in leader.group()]
                state.append([(event, event.state, event.counter) for event in events])
                state.append([list(active) for active in pmu_ctx.active])
                state.append((pmu_ctx.rotate_necessary, list(pmu_ctx.pmu.placed(self._cpu))))
                if leaders and not pmu_ctx.pmu.software:
                    intervals.append(pmu_ctx.pmu.mux_interval)
        return state, work % math.lcm(*intervals)

    def _totals(self) -> Snapshot:
        clocks = [self._cpu.time, *(task.runtime for task in self._tasks())]
        clocks += self._scheduler.cgroup_clocks.values()
        events = {}
        for ctx in self._contexts():
            for _, leaders in ctx.leaders_for(self._cpu.index):
                for event in (member for leader in leaders for member in leader.group()):
                    if not event.pmu.self_counting:
                        event.settle()
                        events[event] = event.tally.totals()
        samplers = {event.sampler: event.sampler.progress for event in events if event.sampler}
        return Snapshot({clock: clock.ns for clock in clocks}, events, samplers)

    # Using it

    def _most_periods(self, cycle: Cycle) -> int:
        """A skip must end before any overflow that would do more than be counted as lost."""
        most = NEVER
        for sampler, gain in cycle.gains.samplers.items():
            if not gain:
                continue
            if sampler.frequency:
                return 0  # every tick adjusts its period
            if sampler.overflows_only_write and self._delivery.saturated(sampler, self._tasks()):
                continue
            most = min(most, (sampler.due - sampler.progress - 1) // gain)
        return most

    def _skip(self, cycle: Cycle, periods: int) -> None:
        self._stats.leaps += 1
        cpu, start = self._cpu, self._cpu.drawn_time
        for event in cycle.gains.events:
            event.settle()
        for clock, gain in cycle.gains.clocks.items():
            clock.ns += periods * gain
        if standing_still := cycle.period - cycle.gains.clocks[cpu.time]:
            cpu.work_overtime(periods * standing_still)
        for event, totals in cycle.gains.events.items():
            event.tally.jump_by(totals, periods)
        for sampler, gain in cycle.gains.samplers.items():
            if overflows := sampler.skip(periods * gain):
                lose(sampler.event, overflows)
        if cycle.changes:
            repeat = Repeat(cycle.changes, cycle.period, start, cpu.drawn_time)
            self._scheduler.timeline.entries.append(repeat)
