"""Where events live, and keeping each CPU's simulation in step with those who look at it."""

import itertools
from collections.abc import Iterable

from perffs.core.context import Context
from perffs.core.engine import Engine, run_in_step
from perffs.core.event import INACTIVE, OFF, Event
from perffs.core.pmu import Pmu
from perffs.core.sampler import Sampler
from perffs.core.scheduler import Scheduler
from perffs.core.shared import Shared
from perffs.world.task import Clock, Cpu, Task


class CoreState:
    """A CPU is simulated only when something needs it, so it may trail the world's time."""

    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.world = shared.world
        self.pmus: dict[str, Pmu] = {}
        self.contexts: dict[Task, Context] = {}
        self.engines = [Engine(shared, cpu, self.contexts.get) for cpu in self.world.cpus]
        self.spanning: dict[Event, None] = {}  # their copies write to one ring from many CPUs
        self.changes = 0
        self._ids = itertools.count(1)

    # Time

    @property
    def coupled(self) -> bool:
        return bool(self.spanning) or self.shared.faults.armed("output")

    def sync(self, cpu: Cpu) -> None:
        if lag := self.world.now - cpu.time.ns:
            if (self.spanning or self.shared.faults.rules) and self.coupled:
                run_in_step(self.engines, self.world.now)
            else:
                self.engines[cpu.index].run(lag)

    def touch(self, cpu: Cpu) -> None:
        """Comes before any change on the CPU."""
        self.sync(cpu)
        self.changes += 1
        self.engines[cpu.index].leaper.forget()

    def touch_all(self) -> None:
        for cpu in self.world.cpus:
            self.touch(cpu)

    def cpu_of(self, event: Event) -> Cpu:
        return event.task.cpu if event.task else self.world.cpus[event.cpu]

    def scheduler_of(self, event: Event) -> Scheduler:
        return self.engines[self.cpu_of(event).index].scheduler

    def _cpus_behind(self, event: Event) -> Iterable[Cpu]:
        """Every CPU that can change what the event, its group or its ring shows."""
        if not event.children and not event.leader.children and event.cpu == -1 and event.task:
            return (event.task.cpu,)
        copies = itertools.chain(event.family(), event.leader.children)
        cpus = {self.cpu_of(copy): None for copy in copies}
        return [*cpus, self.world.cpus[event.cpu]] if event.cpu >= 0 else cpus

    def sync_event(self, event: Event) -> None:
        for cpu in self._cpus_behind(event):
            self.sync(cpu)

    def touch_event(self, event: Event) -> None:
        for cpu in self._cpus_behind(event):
            self.touch(cpu)

    # Membership

    def install(self, event: Event, *, enabled: bool, internal: bool = False) -> None:
        """Give a checked event its id and its place. An internal one goes first, with no id."""
        event.id = 0 if internal else next(self._ids)
        if event.attr.sample_period:
            max_stack = event.attr.sample_max_stack or self.shared.sysctls.perf_event_max_stack
            event.sampler = Sampler(event, max_stack)
        self.shared.stats.events += not internal
        self.attach(event, first=internal)
        event.pmu.opened(event)
        if enabled:
            self.enable(event)

    def attach(self, event: Event, *, first: bool = False) -> None:
        scheduler = self.scheduler_of(event)
        if event.task:
            if event.task not in self.contexts:
                self.contexts[event.task] = Context(event.task)
            context, event.clock = self.contexts[event.task], event.task.runtime
            if event.task.running:
                scheduler.task_context = context
        else:
            context, event.clock = scheduler.context, scheduler.cpu.time
            if event.cgroup is not None:
                event.clock = scheduler.cgroup_clocks.setdefault(event.cgroup, Clock())
                scheduler.cgroup_events[event.cgroup] += 1
        event.stamp = event.clock.ns
        context.add(event)
        leader = event.leader
        if leader is event:
            context.of(event.pmu).add(event, first=first)
        else:
            if leader.home.pmu.software and not event.pmu.software:
                # A software group follows its first hardware member to that PMU.
                scheduler.take_off(leader)
                leader.home.remove(leader)
                context.of(event.pmu).add(leader)
                for member in leader.group():
                    self.rerate(member)
                if leader.state is INACTIVE:
                    scheduler.admit(leader)
            leader.siblings.append(event)
            event.home = leader.home
        self.rerate(event)

    def detach(self, event: Event) -> None:
        """Take an event out of its context and its group. It keeps its totals."""
        if event.detached:
            return
        scheduler = self.scheduler_of(event)
        scheduler.take_off(event)
        for member in event.group():
            member.settle()
        context = event.context
        context.remove(event)
        if event.is_leader:
            event.home.remove(event)
            orphans, event.siblings = event.siblings, []
            for orphan in orphans:
                orphan.leader = orphan
                context.of(orphan.pmu).add(orphan)
                orphan.home.orphans = True
                self.rerate(orphan)
        else:
            event.leader.siblings.remove(event)
            event.leader = event
        event.state, event.detached = min(event.state, OFF), True
        if event.cgroup is not None:
            scheduler.cgroup_events[event.cgroup] -= 1
            if not scheduler.cgroup_events[event.cgroup]:
                del scheduler.cgroup_clocks[event.cgroup], scheduler.cgroup_events[event.cgroup]
        if event.task and not context.events:
            self.drop_context(event.task)

    def drop_context(self, task: Task) -> None:
        scheduler = self.engines[task.cpu.index].scheduler
        if scheduler.task_context is self.contexts.pop(task):
            scheduler.switch_out()

    def rerate(self, event: Event) -> None:
        """Settle the event, and look its rate up again."""
        event.settle()
        cpu = self.cpu_of(event)
        task = event.task or cpu.current
        here = event.cpu in (-1, cpu.index) and event.home.pmu.covers(cpu.index)
        event.rate = event.pmu.rate(event, task) if here else 0
        if event.sampler:
            event.sampler.set_rate(event.pmu.sample_rate(event, task) if here else 0)

    # State

    def enable(self, event: Event) -> None:
        """One event or copy, whose CPU has been touched."""
        if event.state >= INACTIVE or event.detached:
            return
        event.set_state(INACTIVE)
        event.enabled_at = self.world.now
        self.scheduler_of(event).admit(event)

    def disable(self, event: Event) -> None:
        if event.state >= INACTIVE:
            self.scheduler_of(event).take_off(event)
            event.set_state(OFF)
