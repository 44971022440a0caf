"""Moving one CPU through time, from one change of state to the next.

The engine does not take every tick. It finds the next moment at which something can change: a
tick that switches tasks or adjusts a sampler, a rotation, or an overflow that ends a run. Up to
there all rates are constant, so that segment passes in one step (`flow`).

Ticks and overflows follow `work`, the time that the CPU has worked. That equals the CPU's own
time, except that real tasks which share one simulated CPU can use more CPU time than has passed.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.kernel.arithmetic import NEVER, next_multiple
from perffs.kernel.event import ACTIVE, UNIT, Cause, Event
from perffs.kernel.pmu import Overflow
from perffs.kernel.sampling.delivery import FEW, Delivery, Segment
from perffs.kernel.sampling.sampler import Run
from perffs.kernel.sched.scheduler import Scheduler
from perffs.kernel.stats import Stats
from perffs.kernel.time.leap import Leaper
from perffs.world.task import Task
from perffs.world.workload import Location, Occurrence
from perffs.world.world import World

_MOST_FORECAST = 20_000  # overflows at once
_FORECAST_PER_STEP = 64  # about as many as cost what one segment does


class Engine:
    def __init__(
        self, world: World, scheduler: Scheduler, leaper: Leaper, delivery: Delivery, stats: Stats
    ) -> None:
        self.world = world
        self.cpu = scheduler.cpu
        self.scheduler = scheduler
        self.leaper = leaper
        self.work = 0
        self.out_of_turn = False  # the CPU is lent to a task, and its run queue waits
        self.switching = False  # inside `switch_to`
        self._no_forecast_until = 0
        self._delivery = delivery
        self._stats = stats

    def run(self, duration: int) -> None:
        until = self.work + duration
        scheduler = self.scheduler
        interrupts = scheduler.samplers or scheduler.tracers
        if not (interrupts or scheduler.may_rotate or len(self.cpu.queue) > 1):
            if duration > 0:
                self.flow(until)  # nothing can happen on the way
            return
        while self.work < until:
            if scheduler.samplers and not scheduler.tracers and self._follow_forecast(until):
                continue
            timer = self.next_timer()
            self.flow(self.segment_end(min(timer, until)))
            if self.work == timer:
                self.tick()
                self.rotate()
                if timer % self.world.tick == 0:
                    self.work += self.leaper.at_tick(timer, until - timer)

    def _follow_forecast(self, until: int) -> bool:
        """Take many overflows in frequency mode at once, if no other event samples meanwhile."""
        samplers, tick = self.scheduler.samplers, self.world.tick
        busy = [sampler for sampler in samplers if sampler.rate or sampler.needs_tick]
        if len(busy) != 1 or not busy[0].can_forecast or self.work < self._no_forecast_until:
            return False
        (sampler,) = busy
        end = min(until, self._next_turn_or_rotation())
        most = min(
            _MOST_FORECAST, self._delivery.segment_limit(sampler, samplers, self.cpu.current)
        )
        forecast = sampler.forecast(self.work, end, most, tick)
        if not forecast.duration:  # it is about to be throttled
            self._no_forecast_until = next_multiple(self.work, tick)
            return False
        self._stats.steps += len(forecast.delays) // _FORECAST_PER_STEP
        start = self.work
        segment = self._pass_time(start + forecast.duration)
        self._delivery.deliver(sampler.follow(forecast, start), Segment(*segment))
        self.tick()
        self.rotate()
        return True

    # Looking ahead

    @property
    def unbounded(self) -> bool:
        """Whether any length of time costs about the same."""
        if self.next_timer() != NEVER:
            return self.leaper.unbounded
        return self.segment_end(NEVER) == NEVER

    @property
    def _takes_turns(self) -> bool:
        return len(self.cpu.queue) > 1 and not self.out_of_turn

    def next_timer(self) -> int:
        """The next tick or rotation that has something to do."""
        soonest = self._next_turn_or_rotation()
        for sampler in self.scheduler.samplers:
            if sampler.needs_tick:
                return min(soonest, next_multiple(self.work, self.world.tick))
        return soonest

    def _next_turn_or_rotation(self) -> int:
        scheduler = self.scheduler
        soonest = next_multiple(self.work, self.world.tick) if self._takes_turns else NEVER
        scheduler.may_rotate = False
        for pmu_ctx in scheduler.pmu_ctxs():
            if pmu_ctx.rotate_necessary:
                scheduler.may_rotate = True
                soonest = min(soonest, next_multiple(self.work, pmu_ctx.pmu.mux_interval))
        return soonest

    def segment_end(self, end: int, *, at_every_overflow: bool = False) -> int:
        """`end`, or an earlier overflow that has to end the segment."""
        samplers, work = self.scheduler.samplers, self.work
        for sampler in samplers:
            end = min(end, sampler.deadline(work))
        for tracer in self.scheduler.tracers:
            end = min(end, tracer.deadline(work))
        for sampler in samplers:
            if at_every_overflow:
                end = min(end, sampler.time_of(0, work))
                continue
            # Asking for the limit is slow, so it is skipped where no limit could be reached.
            lowest_limit = 0 if sampler.event.attr.sample_type & c.INSTANT_FIELDS else FEW
            if sampler.time_of(lowest_limit, work) < end:
                most = self._delivery.segment_limit(sampler, samplers, self.cpu.current)
                if most != NEVER:
                    end = min(end, sampler.time_of(most - 1, work))
        return end

    # Counting

    def flow(self, end: int) -> None:
        """Let time pass at constant rates, and write the samples that fall in it."""
        start = self.work
        segment = self._pass_time(end)
        for tracer in self.scheduler.tracers:
            tracer.advance(end - start)
        runs: list[Run] = []
        for sampler in self.scheduler.samplers:
            if sampler.rate and not sampler.throttle.engaged:
                counted = sampler.rate * (end - start)
                runs += sampler.advance(start, counted, sampler.rate, self.world.tick)
        if runs:
            self._overflow(runs, Segment(*segment))
        if self.scheduler.tracers:
            self._after_tracing()

    def _after_tracing(self) -> None:
        self.scheduler.upsets += 1  # a trace is never skipped over
        for tracer in tuple(self.scheduler.tracers):
            if tracer.pending_disable and tracer.event.state is ACTIVE:
                self.scheduler.take_off(tracer.event)
                tracer.event.change(Cause.DISABLE)

    def _pass_time(self, end: int) -> tuple[Task, int, int, int]:
        """Move the clocks, and return the fields of a `Segment`, which few callers need.

        Counting events need no visit: they follow from the clocks when they are next settled.
        """
        cpu, scheduler, start = self.cpu, self.scheduler, self.work
        task, elapsed, began = cpu.current, end - start, cpu.time.ns
        self._stats.steps += 1
        self.work = end
        cpu.time.ns = min(began + elapsed, self.world.now)
        task.runtime.ns += elapsed
        if scheduler.cgroup_clocks:
            for cgroup in scheduler.cgroups:
                if clock := scheduler.cgroup_clocks.get(cgroup):
                    clock.ns += elapsed
        if excess := began + elapsed - cpu.time.ns:
            cpu.work_overtime(excess)
            self._credit_cpu_events(excess)
        return task, began, cpu.time.ns, task.runtime.ns - elapsed

    def _credit_cpu_events(self, excess: int) -> None:
        """CPU-wide events see a task's work even where the CPU's own time stands still."""
        for event in self.scheduler.cpu_ctx.events:
            counts_time = event.pmu.overflow(event) is Overflow.TIMER or not event.pmu.task_context
            if event.cgroup is None and not counts_time:
                event.credit(event.tally.rate * excess)

    def count_now(self, events: Sequence[Event], occurrence: Occurrence) -> None:
        """perf_swevent_event: count occurrences at this instant, in the running task."""
        runs: list[Run] = []
        amount = occurrence.times * UNIT
        for event in sorted(events, key=lambda event: event.id):
            event.credit(amount)
            if event.sampler and event.state is ACTIVE:
                runs += event.sampler.advance(self.work, amount, 0, self.world.tick)
        if runs:
            self.overflow_now(runs, self.cpu.current, occurrence.location)

    def count_hit(self, event: Event, task: Task, count: int, location: Location) -> None:
        """perf_swevent_event for a tracepoint, which also reaches a waiting task's event."""
        event.tally.count += count * UNIT
        event.tally.truth += count * UNIT
        sampler = event.sampler
        if sampler is None:
            return
        in_one_sample = event.attr.sample_type & c.SAMPLE_PERIOD and not sampler.frequency
        occurrences = 1 if in_one_sample else count
        if runs := sampler.advance(self.work, occurrences * UNIT, 0, self.world.tick):
            if in_one_sample:
                runs[0].period = count
            self.overflow_now(runs, task, location)

    def overflow_now(self, runs: Sequence[Run], task: Task, location: Location | None) -> None:
        now = self.cpu.time.ns
        self._overflow(runs, Segment(task, now, now, task.runtime.ns, location))

    def _overflow(self, runs: Sequence[Run], segment: Segment) -> None:
        self._delivery.deliver(runs, segment)
        self._after_overflows(runs)

    def overflow_at(self, located: Sequence[tuple[Run, list[Location]]]) -> None:
        """Overflows of the running task whose places and times are known."""
        self._delivery.deliver_located(located, self.cpu.current)
        self._after_overflows([run for run, _ in located])

    def _after_overflows(self, runs: Sequence[Run]) -> None:
        for run in runs:
            if run.throttles:
                self.scheduler.upsets += 1
                run.sampler.throttle.stop_counter()
            if run.last:
                # perf_event_disable_inatomic
                self.scheduler.upsets += 1
                self.scheduler.take_off(run.sampler.event)
                run.sampler.event.change(Cause.DISABLE)

    # Timers

    def tick(self) -> None:
        """perf_event_task_tick, and then the next task's turn."""
        if self.work % self.world.tick:
            return
        for sampler in self.scheduler.samplers:
            if sampler.gets_ticks:
                self.scheduler.restart(sampler)
                sampler.at_tick(self.world.tick)
        if self._takes_turns:
            self.cpu.queue.rotate(-1)
            self.switch_to(self.cpu.queue[0])

    def switch_to(self, task: Task) -> None:
        self.switching = True
        try:
            self.world.dispatch(self.cpu, task)
        finally:
            self.switching = False

    def rotate(self) -> None:
        """perf_mux_hrtimer_handler, for each PMU whose interval is up."""
        due = {
            pmu_ctx.pmu: None
            for pmu_ctx in self.scheduler.pmu_ctxs()
            if pmu_ctx.rotate_necessary and self.work % pmu_ctx.pmu.mux_interval == 0
        }
        for pmu in due:
            self.scheduler.rotate(pmu)


class _Stop(NamedTuple):
    """Where one engine's next segment ends. Stops sort by time, and then by CPU."""

    time: int
    cpu: int
    work: int
    at_timer: bool


def _next_stop(engine: Engine, until: int) -> _Stop:
    timer, now = engine.next_timer(), engine.cpu.time.ns
    end = engine.segment_end(min(timer, engine.work + until - now), at_every_overflow=True)
    return _Stop(now + end - engine.work, engine.cpu.index, end, end == timer)


def run_in_step(engines: Sequence[Engine], until: int) -> None:
    """Move all CPUs in order of time, for when the order of records across CPUs can be seen.

    Within one nanosecond come all overflows, then all ticks, then all rotations.
    """
    stops = sorted(_next_stop(engine, until) for engine in engines if engine.cpu.time.ns < until)
    while stops:
        time, due = stops[0].time, []
        while stops and stops[0].time == time:
            due.append(heapq.heappop(stops))
        for stop in due:
            engines[stop.cpu].flow(stop.work)
        at_timers = [engines[stop.cpu] for stop in due if stop.at_timer]
        for engine in at_timers:
            engine.tick()
        for engine in at_timers:
            engine.rotate()
        if time < until:
            for stop in due:
                heapq.heappush(stops, _next_stop(engines[stop.cpu], until))
