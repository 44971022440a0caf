"""Putting an event into its context and its group, enabling it there, and taking it out again.

Each of these changes one event or copy, on a CPU for which `LazyTime.before_change` has been
called.
"""

import itertools
from collections.abc import Callable

from perffs.kernel.event import ACTIVE, INACTIVE, Cause, Event
from perffs.kernel.platform import Platform
from perffs.kernel.pmu import Pmu
from perffs.kernel.ring.output import Output
from perffs.kernel.sampling.sampler import Sampler
from perffs.kernel.sampling.throttle import Throttle
from perffs.kernel.sampling.tracer import Tracer
from perffs.kernel.sched.context import Context, Contexts, PmuContext
from perffs.kernel.sched.scheduler import Scheduler
from perffs.kernel.stats import Stats
from perffs.kernel.time.lazy import LazyTime
from perffs.world.task import Task, cgroup_lineage


class Membership:
    def __init__(
        self, platform: Platform, contexts: Contexts, time: LazyTime, output: Output, stats: Stats
    ) -> None:
        self._platform = platform
        self._contexts = contexts
        self._time = time
        self._output = output
        self._stats = stats
        self._ids = itertools.count(1)
        # Told of each event and copy that is not internal. See `rivals`.
        self.before_install: list[Callable[[Event], None]] = []
        self.after_free: list[Callable[[Event], None]] = []

    # Birth and death

    def install(self, event: Event, *, enabled: bool, internal: bool = False) -> None:
        """perf_install_in_context: give a checked event its id and its place.

        An internal event, which no user opened, goes first in its queue and has no id.
        """
        if not internal:
            for hook in self.before_install:
                hook(event)
            event.id = next(self._ids)
            self._stats.events += 1
        if event.attr.sample_period:
            sysctls = self._platform.sysctls
            max_stack = event.attr.sample_max_stack or sysctls.perf_event_max_stack
            event.sampler = Sampler(event, max_stack, Throttle(event, self._platform, self._output))
        if event.pmu.aux:
            event.tracer = Tracer(event, event.pmu.aux, self._output, self._time.cpu_of(event))
        self.attach(event, first=internal)
        event.pmu.opened(event)
        if enabled:
            self.mark_enabled(event)
        # An event that is off needs no pass, but the first of a context gets one all the same.
        if event.enabled or len(event.ctx.events) == 1:
            self._time.scheduler_of(event).install(event)

    def free(self, event: Event) -> None:
        """_free_event, for one that has left its context."""
        event.pmu.closed(event)
        if event.id:
            self._stats.events -= 1
            for hook in self.after_free:
                hook(event)

    # Contexts and groups

    def attach(self, event: Event, *, first: bool = False) -> None:
        """add_event_to_ctx."""
        scheduler = self._time.scheduler_of(event)
        if event.task:
            event.join(self._task_ctx(event.task, scheduler), event.task.runtime)
        elif event.cgroup is not None:
            event.join(scheduler.cpu_ctx, scheduler.get_cgroup_clock(event.cgroup))
        else:
            event.join(scheduler.cpu_ctx, scheduler.cpu.time)
        event.ctx.add(event)
        if event.is_leader:
            event.ctx.pmu_ctx(event.pmu).add(event, first=first)
        else:
            self._group_attach(event, scheduler)
        self.update_rate(event)

    def _task_ctx(self, task: Task, scheduler: Scheduler) -> Context:
        """find_get_context."""
        by_task = self._contexts.by_task
        if task not in by_task:
            by_task[task] = Context(task)
        if task.running:
            scheduler.task_ctx = by_task[task]
        return by_task[task]

    def _group_attach(self, event: Event, scheduler: Scheduler) -> None:
        """perf_group_attach."""
        leader = event.leader
        if leader.pmu_ctx.pmu.software and not event.pmu.software:
            self._move_group(leader, event.pmu, scheduler)
        leader.siblings.append(event)
        leader.group_generation += 1
        event.pmu_ctx = leader.pmu_ctx

    def _move_group(self, leader: Event, pmu: Pmu, scheduler: Scheduler) -> None:
        """perf_event_open's move_group: a software group follows its first hardware member."""
        scheduler.take_off(leader)
        leader.pmu_ctx.remove(leader)
        leader.ctx.pmu_ctx(pmu).add(leader)
        for member in leader.group():
            self.update_rate(member)
            if member.root is not member:
                continue  # a group that is being inherited keeps the states of its original
            # perf_event__state_init forgets every ioctl since the member was opened.
            if not member.attr.disabled:
                self.mark_enabled(member)
            elif member.state is INACTIVE:
                member.change(Cause.DISABLE)
        if leader.state is INACTIVE:
            scheduler.install(leader)

    def detach(self, event: Event) -> None:
        """perf_remove_from_context. The event keeps its totals, and cannot be enabled again."""
        if event.detached:
            return
        scheduler = self._time.scheduler_of(event)
        scheduler.take_off_alone(event)
        for member in event.group():
            member.settle()
        event.ctx.remove(event)
        self._group_detach(event, scheduler)
        event.change(Cause.REMOVE)
        event.detached = True
        if event.cgroup is not None:
            scheduler.put_cgroup_clock(event.cgroup)
        if event.task and not event.ctx.events:
            self.drop_context(event.task)

    def _group_detach(self, event: Event, scheduler: Scheduler) -> None:
        """perf_group_detach: each sibling of a leader that leaves becomes a group of its own."""
        if not event.is_leader:
            event.leader.siblings.remove(event)
            event.leader.group_generation += 1
            event.leader = event
            return
        event.pmu_ctx.remove(event)
        orphans, event.siblings = event.siblings, []
        for orphan in orphans:
            self._promote(orphan, event.pmu_ctx, scheduler)

    def _promote(self, orphan: Event, pmu_ctx: PmuContext, scheduler: Scheduler) -> None:
        """perf_promote_sibling_to_leader. A software event stays in its hardware group's queue."""
        if orphan.dies_with_leader:
            scheduler.take_off(orphan)
            orphan.change(Cause.ORPHANED)
        orphan.leader = orphan
        pmu_ctx.add(orphan)
        if orphan.state is ACTIVE:
            pmu_ctx.active[False][orphan] = None
        else:
            pmu_ctx.has_orphans = True
        self.update_rate(orphan)

    def drop_context(self, task: Task) -> None:
        scheduler = self._time.scheduler(task.cpu)
        if scheduler.task_ctx is self._contexts.by_task.pop(task):
            scheduler.switch_out()

    # Rates and states

    def update_rate(self, event: Event) -> None:
        """Look the rate up again. It is 0 while the task is where the event cannot count."""
        event.settle()
        cpu = self._time.cpu_of(event)
        task = event.task or cpu.current
        can_count = event.cpu in (-1, cpu.index) and event.pmu_ctx.pmu.covers(cpu.index)
        if event.leader.cgroup != event.cgroup:  # a plain sibling of a cgroup's event
            can_count = can_count and event.leader.cgroup in cgroup_lineage(task.cgroup)
        event.tally.rate = event.pmu.rate(event, task) if can_count else 0
        if event.absence or not can_count:
            event.history.note_place(event, None if can_count else cpu.index)
        if event.tracer:
            event.tracer.rate = event.tracer.driver.trace_rate(event, task) if can_count else 0
        if event.sampler:
            silenced = self._platform.faults.would_fire("overflow", event)
            event.sampler.muted = silenced or event.root.has_program
            event.sampler.set_rate(event.pmu.sample_rate(event, task) if can_count else 0)

    def mark_enabled(self, event: Event) -> bool:
        """Enable it without a pass. False if it was enabled already, or cannot be."""
        if event.state >= INACTIVE or event.detached:
            return False
        if event.is_leader and event.pmu.needs_leader(event):
            return False
        event.change(Cause.ENABLE)
        event.history.was_enabled = True
        event.enabled_at, event.age_when_enabled = self._platform.world.now, event.age()
        return True

    def enable(self, event: Event) -> None:
        """_perf_event_enable."""
        if self.mark_enabled(event):
            self._time.scheduler_of(event).admit(event)
        elif event.detached and event.in_error and not event.pmu.needs_leader(event):
            event.change(Cause.CLEAR_ERROR)  # it can be read again, though it never runs

    def disable(self, event: Event) -> None:
        """_perf_event_disable."""
        if event.state >= INACTIVE:
            self._time.scheduler_of(event).take_off(event)
            event.change(Cause.DISABLE)
