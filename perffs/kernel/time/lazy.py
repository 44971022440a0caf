"""Lazy time: a CPU is simulated only when something needs it.

Moving the clock only sets `World.now`. Each CPU has a time of its own, `Cpu.time`, up to which
it has been simulated, and which may lag far behind. That is sound because CPUs do not affect one
another: left alone, a CPU does the same whether it is simulated now or later. So two rules keep
every answer right:

1. Before anything looks at a CPU, `catch_up` simulates it up to now.
2. Before anything changes a CPU, `before_change` does the same, or the change would reach back
   into time that has passed. It also makes the CPU forget any cycle that `leap` has found.

They are applied at the kernel's entrances: in the methods of `Kernel`, `EventFile` and the views,
and by `World`, which tells its observers before each change. Code further in reaches a CPU's
scheduler only through `scheduler`, which asserts that the CPU does not lag. A forgotten call
therefore fails at once, and does not just give other numbers.

There is one exception to CPUs being independent. When the order of records across CPUs can be
seen, they are `coupled`, and catching one up moves all of them in step.
"""

import itertools
from collections.abc import Iterable

from perffs import limits
from perffs.kernel.event import Event
from perffs.kernel.platform import Platform
from perffs.kernel.ring.output import Output
from perffs.kernel.sampling.delivery import Delivery
from perffs.kernel.sched.context import Contexts
from perffs.kernel.sched.scheduler import Scheduler
from perffs.kernel.sched.timeline import Timeline
from perffs.kernel.stats import Stats
from perffs.kernel.time.engine import Engine, run_in_step
from perffs.kernel.time.leap import Leaper
from perffs.world.task import Cpu, Task
from perffs.world.workload import Occurrence

_FEWEST_CHANGES = 64  # that a CPU's timeline keeps


class LazyTime:
    def __init__(
        self,
        platform: Platform,
        contexts: Contexts,
        output: Output,
        delivery: Delivery,
        stats: Stats,
    ) -> None:
        self.world = world = platform.world
        self.generation = 0  # rises with every change from outside the simulation
        self.event_generation = 0  # rises with those changes that are made to an event
        self.engines: list[Engine] = []
        capacity = max(_FEWEST_CHANGES, limits.TIMELINE_CHANGES // len(world.cpus))
        for cpu in world.cpus:
            scheduler = Scheduler(
                cpu, contexts.by_cpu[cpu.index], Timeline(cpu, capacity), stats, platform.release
            )
            leaper = Leaper(scheduler, contexts, delivery, stats)
            self.engines.append(Engine(world, scheduler, leaper, delivery, stats))
        self._contexts = contexts
        self._output = output
        self._spanning: set[Event] = set()  # their copies write to one ring from many CPUs

    # Rule 1

    @property
    def coupled(self) -> bool:
        return bool(self._spanning) or self._output.counts_every_record

    def catch_up(self, cpu: Cpu) -> None:
        if cpu.time.ns != self.world.now:
            self.run_until(cpu, self.world.now)

    def run_until(self, cpu: Cpu, time: int) -> None:
        """Part of the way to the present."""
        if self.coupled:
            run_in_step(self.engines, time)
        else:
            self.engines[cpu.index].run(time - cpu.time.ns)

    def catch_up_event(self, event: Event) -> None:
        for cpu in self._cpus_behind(event):
            self.catch_up(cpu)

    def catch_up_everywhere(self) -> None:
        for cpu in self.world.cpus:
            self.catch_up(cpu)

    # Rule 2

    def before_change(self, cpu: Cpu) -> None:
        self.catch_up(cpu)
        self.generation += 1
        self.engines[cpu.index].leaper.forget()

    def before_changing(self, event: Event) -> None:
        self.event_generation += 1
        for cpu in self._cpus_behind(event):
            self.before_change(cpu)

    def before_change_everywhere(self) -> None:
        for cpu in self.world.cpus:
            self.before_change(cpu)

    def before_changing_ring(self, event: Event, *, will_have_one: bool) -> None:
        """An event that is inherited on every CPU couples them all while it has a ring."""
        if event.attr.inherit and event.cpu == -1:
            self.before_change_everywhere()
            if will_have_one:
                self._spanning.add(event)
            else:
                self._spanning.discard(event)
        elif event.id:  # one that is still being opened has no effect yet
            self.before_changing(event)

    def _cpus_behind(self, event: Event) -> Iterable[Cpu]:
        """Every CPU that can change what the event, its group or its ring shows."""
        if not event.children and not event.leader.children:
            if not event.task:
                return (self.world.cpus[event.cpu],)
            if event.cpu == -1:
                return (event.task.cpu,)
        if len(event.leader.children) > len(self.engines):
            return self.world.cpus  # which is quicker than finding out where each copy is
        copies = itertools.chain(event.family(), event.leader.children)
        cpus = {self.cpu_of(copy): None for copy in copies}
        return [*cpus, self.world.cpus[event.cpu]] if event.cpu >= 0 else cpus

    # For code that runs under those rules

    def cpu_of(self, event: Event) -> Cpu:
        return event.task.cpu if event.task else self.world.cpus[event.cpu]

    def _engine(self, cpu: Cpu) -> Engine:
        engine = self.engines[cpu.index]
        # A switch that the engine itself makes happens at the CPU's own time.
        assert engine.switching or cpu.time.ns == self.world.now, f"CPU {cpu.index} lags"
        return engine

    def scheduler(self, cpu: Cpu) -> Scheduler:
        return self._engine(cpu).scheduler

    def scheduler_of(self, event: Event) -> Scheduler:
        return self._engine(self.cpu_of(event)).scheduler

    def out_of_turn(self, cpu: Cpu) -> bool:
        """Whether the CPU is lent to a task; see `stretches`."""
        return self.engines[cpu.index].out_of_turn

    def occur(self, task: Task, occurrence: Occurrence) -> None:
        """do_perf_sw_event: the running task has done something that software events count."""
        source, in_kernel = occurrence.source, occurrence.in_kernel
        events = [
            event
            for event in self._contexts.watching(task, lambda ctx: ctx.swevents)
            if event.source == source
            # perf_exclude_event
            and not (event.attr.exclude_kernel if in_kernel else event.attr.exclude_user)
        ]
        if events:
            self._engine(task.cpu).count_now(events, occurrence)
