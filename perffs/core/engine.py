"""Moving one CPU through time, from one change of state to the next."""

import heapq
from collections.abc import Callable, Sequence

from perffs.abi import constants as c
from perffs.core import delivery
from perffs.core.context import Context
from perffs.core.delivery import Segment
from perffs.core.event import ACTIVE, OFF, UNIT, Event
from perffs.core.leap import Leaper
from perffs.core.pmu import Overflow
from perffs.core.sampler import NEVER, Run
from perffs.core.scheduler import Scheduler
from perffs.core.shared import Shared
from perffs.world.task import Cpu, Task


class Engine:
    """Ticks and overflows follow `work`, the time that the CPU has worked.

    It equals the CPU's time, except that real tasks can use more CPU time than has passed.
    """

    def __init__(
        self, shared: Shared, cpu: Cpu, context_of: Callable[[Task], Context | None]
    ) -> None:
        self.shared = shared
        self.world = shared.world
        self.cpu = cpu
        self.scheduler = Scheduler(shared, cpu)
        self.leaper = Leaper(self.scheduler, context_of)
        self.work = 0
        self.visited = False  # a real task has the CPU out of turn

    def run(self, duration: int) -> None:
        until = self.work + duration
        scheduler = self.scheduler
        if not (scheduler.samplers or scheduler.may_rotate or len(self.cpu.queue) > 1):
            if duration > 0:
                self.flow(until)  # nothing can happen on the way
            return
        while self.work < until:
            timer = self.next_timer()
            self.flow(self.next_overflow(min(timer, until)))
            if self.work == timer:
                self.tick()
                self.rotate()
                if timer % self.world.tick == 0 and not self.visited:
                    self.work += self.leaper.at_tick(timer, until - timer)

    @property
    def unbounded(self) -> bool:
        """Whether any length of time costs about the same."""
        if self.next_timer() != NEVER:
            return self.leaper.unbounded
        return self.next_overflow(NEVER) == NEVER

    def next_timer(self) -> int:
        scheduler, work, soonest = self.scheduler, self.work, NEVER
        takes_turns = len(self.cpu.queue) > 1 and not self.visited
        if takes_turns or any(sampler.needs_tick for sampler in scheduler.samplers):
            soonest = work - work % self.world.tick + self.world.tick
        scheduler.may_rotate = False
        for home in scheduler.homes():
            if home.marked:
                scheduler.may_rotate = True
                interval = home.pmu.mux_interval
                soonest = min(soonest, work - work % interval + interval)
        return soonest

    def next_overflow(self, end: int, *, every: bool = False) -> int:
        """The end of the segment: `end`, or an earlier overflow that has to end it."""
        samplers = self.scheduler.samplers
        if not samplers:
            return end
        work, tick, limit = self.work, self.world.tick, self.shared.samples_per_tick
        for sampler in samplers:
            end = min(end, sampler.deadline(work, tick, limit))
        for sampler in samplers:
            reads = sampler.event.attr.sample_type & c.SAMPLE_READ
            if every:
                end = min(end, sampler.time_of(0, work))
            elif sampler.time_of(0 if reads else delivery.FEW, work) < end:
                most = delivery.segment_limit(self.shared, sampler, samplers, self.cpu.current)
                end = min(end, sampler.time_of(most - 1, work)) if most != NEVER else end
        return end

    def flow(self, end: int) -> None:
        """Let time pass at constant rates, and write the samples that fall in it."""
        cpu, scheduler, start = self.cpu, self.scheduler, self.work
        task, elapsed, began = cpu.current, end - start, cpu.time.ns
        self.shared.stats.steps += 1
        self.work = end
        cpu.time.ns = min(began + elapsed, self.world.now)
        task.runtime.ns += elapsed
        if scheduler.cgroup_clocks:
            for cgroup in scheduler.cgroups:
                if clock := scheduler.cgroup_clocks.get(cgroup):
                    clock.ns += elapsed
        if ahead := began + elapsed - cpu.time.ns:
            self._credit_cpu_events(ahead)
        if scheduler.samplers:
            tick, limit = self.world.tick, self.shared.samples_per_tick
            runs: list[Run] = []
            for sampler in scheduler.samplers:
                if sampler.rate and not sampler.throttled:
                    runs += sampler.advance(
                        start, sampler.rate * elapsed, sampler.rate, tick, limit
                    )
            if runs:
                self._overflow(runs, Segment(task, began, cpu.time.ns, task.runtime.ns - elapsed))

    def _credit_cpu_events(self, ahead: int) -> None:
        """CPU-wide events see a real task's work even where the CPU's own time stands still."""
        for event in self.scheduler.context.events:
            timed = event.pmu.overflow(event) is Overflow.TIMER or not event.pmu.task_context
            if event.cgroup is None and not timed:
                event.credit(event.rate * ahead)

    def _overflow(self, runs: Sequence[Run], segment: Segment) -> None:
        delivery.deliver(self.shared, runs, segment)
        for run in runs:
            event = run.sampler.event
            if run.throttles:
                self.scheduler.upsets += 1
                event.settle()
                event.stopped = run.sampler.kind is Overflow.COUNTER
            if run.last:
                self.scheduler.upsets += 1
                self.scheduler.take_off(event)
                event.set_state(OFF)

    def occur(self, events: Sequence[Event], count: int) -> None:
        """Count occurrences now, in the running task."""
        runs: list[Run] = []
        for event in sorted(events, key=lambda event: event.id):
            event.credit(count * UNIT)
            if event.sampler and event.state is ACTIVE:
                runs += event.sampler.advance(self.work, count * UNIT, 0, self.world.tick, NEVER)
        if runs:
            task, now = self.cpu.current, self.cpu.time.ns
            self._overflow(runs, Segment(task, now, now, task.runtime.ns))

    def tick(self) -> None:
        if self.work % self.world.tick:
            return
        for sampler in self.scheduler.samplers:
            self.scheduler.unthrottle(sampler)
            sampler.at_tick(self.world.tick)
        if len(self.cpu.queue) > 1 and not self.visited:
            self.cpu.queue.rotate(-1)
            self.world.dispatch(self.cpu)

    def rotate(self) -> None:
        homes = self.scheduler.homes()
        due = {h.pmu: None for h in homes if h.marked and self.work % h.pmu.mux_interval == 0}
        for pmu in due:
            self.scheduler.rotate(pmu)


def run_in_step(engines: Sequence[Engine], until: int) -> None:
    """Move all CPUs in order of time, for when the order of records across CPUs can be seen."""

    def next_stop(index: int) -> tuple[int, int, int, int]:
        engine = engines[index]
        timer, now = engine.next_timer(), engine.cpu.time.ns
        end = engine.next_overflow(min(timer, engine.work + until - now), every=True)
        return now + end - engine.work, index, end, timer

    stops = sorted(next_stop(at) for at, one in enumerate(engines) if one.cpu.time.ns < until)
    while stops:
        time, due = stops[0][0], []
        while stops and stops[0][0] == time:
            due.append(heapq.heappop(stops))
        for _, index, end, _ in due:
            engines[index].flow(end)
        fired = [engines[index] for _, index, end, timer in due if end == timer]
        for engine in fired:
            engine.tick()
        for engine in fired:
            engine.rotate()
        for _, index, _, _ in due if time < until else ():
            heapq.heappush(stops, next_stop(index))
