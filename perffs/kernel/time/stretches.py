"""Accounting for work that a task did outside the simulated run queue.

A real thread runs when the host lets it, and its workload reports that afterwards, as stretches.
To account for them the task borrows its CPU out of turn: its events are switched in, the engine
runs for the stretch's CPU time, and whoever had the CPU gets it back. So multiplexing, samples
and CPU-wide events all come from the same code as for a simulated task.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from perffs.kernel.event import ACTIVE, OFF, SCHED_IN, SCHED_OUT, Event
from perffs.kernel.sched.context import Contexts
from perffs.kernel.sched.membership import Membership
from perffs.kernel.sched.scheduler import Scheduler
from perffs.kernel.time import measured
from perffs.kernel.time.arrears import Arrears
from perffs.kernel.time.engine import Engine
from perffs.kernel.time.lazy import LazyTime
from perffs.world.task import Task
from perffs.world.workload import Measurement, Stretch

# Between two calls on an event. So little need not show in its CPU's busy time.
_BRIEF_NS = 200_000


class Stretches:
    def __init__(self, time: LazyTime, contexts: Contexts, membership: Membership) -> None:
        self._time = time
        self._contexts = contexts
        self._membership = membership
        self.arrears = Arrears(contexts)
        # For tasks whose latest stretch only made some events count: those events. That stays
        # true until the next change from outside, so until then the scheduler can be spared.
        self._only_counting: dict[Task, list[Event]] = {}
        self._known_at = -1  # the generation that it is true of

    def account(self, task: Task) -> None:
        for stretch in task.workload.stretches():
            if self._known_at != self._time.generation:
                self._known_at = self._time.generation
                self._only_counting.clear()
            if stretch.new_shares and (ctx := self._contexts.by_task.get(task)):
                self._follow_shares(ctx.events)
            if stretch.measured:
                self._run_measured(task, stretch.cpu_time, stretch.measured)
            elif task in self._only_counting and task not in self.arrears.owed:
                self._count(task, stretch.cpu_time)
            elif stretch.cpu_time < _BRIEF_NS and self._is_between_measurements(task):
                task.runtime.ns += stretch.cpu_time
            elif self.arrears.concern(task):
                with self.arrears.over(task, stretch):
                    self._run(task, stretch)
            else:
                self._run(task, stretch)

    def only_counting(self, task: Task) -> list[Event]:
        """The events that a stretch would make count, if it is known that it would do no more."""
        known = self._known_at == self._time.generation and task not in self.arrears.owed
        return self._only_counting.get(task, []) if known else []

    def _is_between_measurements(self, task: Task) -> bool:
        """Whether it has events, all off, and nothing else would notice that it runs."""
        ctx = self._contexts.by_task.get(task)
        if not ctx or not ctx.events or task.migrated or task in self.arrears.owed:
            return False
        if _others_notice(self._time.engines[task.cpu.index].scheduler):
            return False
        return all(event.leader.state is OFF for event in ctx.events)

    def _follow_shares(self, events: Iterable[Event]) -> None:
        """A CPU's events need no such help: they look their rates up at each switch."""
        for event in events:
            if event.attr.exclude_user or event.attr.exclude_kernel:
                self._membership.update_rate(event)

    def _run_measured(self, task: Task, cpu_time: int, measurement: Measurement) -> None:
        with self._lending(task, cpu_time) as engine:
            events = list(self._contexts.watching(task, lambda ctx: ctx.events))
            measured.run(engine, events, cpu_time, measurement)

    def outlook(self, task: Task, clock: int) -> measured.Outlook:
        with self._lending(task, 0) as engine:
            return measured.outlook(engine, clock)

    def run_alone(self, task: Task, cpu_time: int) -> None:
        """Ticks and rotations fall by the task's own time, so they depend on no other task."""
        with self._lending(task, cpu_time) as engine:
            intervals = [pmu_ctx.pmu.mux_interval for pmu_ctx in engine.scheduler.pmu_ctxs()]
            cycle = math.lcm(self._time.world.tick, *intervals)
            shift = (task.runtime.ns - engine.work) % cycle
            engine.work += shift
            self._work(engine, cpu_time)
            engine.work += -shift % cycle  # the CPU's own phase again

    @contextmanager
    def borrow_cpu(self, task: Task) -> Iterator[None]:
        """The task is on its CPU during the body, which takes no time."""
        with self._lending(task, 0):
            yield

    @contextmanager
    def _lending(self, task: Task, cpu_time: int) -> Iterator[Engine]:
        """The task's time will take the place of the latest that the CPU has not simulated yet."""
        time, cpu = self._time, task.cpu
        engine = time.engines[cpu.index]
        if time.coupled:
            time.catch_up(cpu)
        else:
            engine.run(time.world.now - cpu.time.ns - cpu_time)
        engine.leaper.forget()
        displaced, engine.out_of_turn = cpu.current, True
        engine.switch_to(task)
        try:
            yield engine
        finally:
            engine.switch_to(displaced)
            engine.out_of_turn = False

    def _work(self, engine: Engine, cpu_time: int) -> None:
        """Any more than has passed is worked with the CPU's time standing still."""
        passing = min(cpu_time, self._time.world.now - engine.cpu.time.ns)
        for part in (passing, cpu_time - passing):
            if part:
                engine.run(part)
                engine.leaper.forget()  # a cycle holds only while the CPU's time does the same

    def _run(self, task: Task, stretch: Stretch) -> None:
        with self._lending(task, stretch.cpu_time) as engine:
            self._work(engine, stretch.cpu_time)
            for occurrence in stretch.occurrences:
                if occurrence.times > 0:
                    self._time.occur(task, occurrence)
            scheduler = engine.scheduler
            if scheduler.task_ctx and _only_counts(scheduler):
                events = scheduler.task_ctx.events
                self._only_counting[task] = [event for event in events if event.state is ACTIVE]

    def _count(self, task: Task, cpu_time: int) -> None:
        """What `_run` would do, when it would only place the same events and let them count."""
        events = self._only_counting[task]
        for event in events:
            event.change(SCHED_IN)
        task.runtime.ns += cpu_time
        for event in events:
            event.change(SCHED_OUT)
            event.update_user_page()


def _others_notice(scheduler: Scheduler) -> bool:
    return bool(scheduler.cpu.queue or scheduler.cpu_ctx.events)


def _only_counts(scheduler: Scheduler) -> bool:
    """Whether nothing but the running task's own counts and times depends on its running."""
    assert scheduler.task_ctx is not None
    records = scheduler.samplers or scheduler.task_ctx.tracers or scheduler.task_ctx.swevents
    if records or _others_notice(scheduler):
        return False
    rotates = any(pmu_ctx.rotate_necessary for pmu_ctx in scheduler.pmu_ctxs())
    is_drawn = any(event.history.marks for event in scheduler.task_ctx.events)
    return not (rotates or is_drawn)
