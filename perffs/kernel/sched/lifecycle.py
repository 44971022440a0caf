"""What events do as the world changes: switches, inheritance, exec, exit and hotplug.

These are the hooks that Linux's scheduler, fork, exec and exit have into perf.
"""

import errno
from collections.abc import Sequence

from perffs import limits
from perffs.abi import constants as c
from perffs.abi.constants import RecordType
from perffs.kernel.core import Core
from perffs.kernel.event import INACTIVE, OFF, Cause, Event
from perffs.kernel.pmu import Pmu
from perffs.kernel.sampling.plan import read_values
from perffs.kernel.sched.scheduler import Pass, pass_of
from perffs.kernel.sideband import records
from perffs.world.memory import Mapping
from perffs.world.observer import Observer
from perffs.world.task import Cpu, Task, TaskState, cgroup_lineage
from perffs.world.workload import Occurrence

_CONTEXT_SWITCH = Occurrence("context-switches", 1, in_kernel=True)
_CGROUP_SWITCH = Occurrence("cgroup-switches", 1, in_kernel=True)
_MIGRATION = Occurrence("cpu-migrations", 1, in_kernel=True)


class Lifecycle(Observer):
    def __init__(self, core: Core) -> None:
        self._core = core
        self._release = core.release
        self._time = core.time
        self._contexts = core.contexts
        self._membership = core.membership
        self._announcer = core.announcer

    def before_change(self, cpu: Cpu) -> None:
        self._time.before_change(cpu)

    # Switches

    def switching_out(self, task: Task, following: Task) -> None:
        """__perf_event_task_sched_out. A stretch that is accounted out of turn is no switch."""
        if not self._time.out_of_turn(task.cpu):
            self._time.occur(task, _CONTEXT_SWITCH)
            if task.cgroup != following.cgroup:
                self._time.occur(task, _CGROUP_SWITCH)
            preempted = task.state is TaskState.RUNNABLE
            misc = c.MISC_SWITCH_OUT | (c.MISC_SWITCH_OUT_PREEMPT if preempted else 0)
            self._announce_switch(task, following, misc)
        self._time.scheduler(task.cpu).switch_out()

    def switched_in(self, task: Task, previous: Task) -> None:
        """__perf_event_task_sched_in."""
        self._update_cpu_rates(task)
        self._time.scheduler(task.cpu).switch_in(self._contexts.by_task.get(task))
        if not self._time.out_of_turn(task.cpu):
            self._announce_switch(task, previous, 0)
        if task.migrated:
            self._time.occur(task, _MIGRATION)

    def _announce_switch(self, task: Task, other: Task, misc: int) -> None:
        if self._announcer.announce_switch(task, other, misc):
            self._time.scheduler(task.cpu).upsets += 1  # so that no later one is skipped

    def workload_changed(self, task: Task) -> None:
        self._announcer.announce_cgroups(task)
        for event in self._contexts.events_on(task):
            self._membership.update_rate(event)
        if task.running:
            self._update_cpu_rates(task)
            self._time.scheduler(task.cpu).follow_cgroup()

    def _update_cpu_rates(self, task: Task) -> None:
        """CPU-wide events count at the running task's rates.

        Only the groups of its cgroups and of the previous task's can be affected.
        """
        cpu, before = task.cpu.index, self._time.scheduler(task.cpu).cgroups
        for pmu_ctx in self._contexts.by_cpu[cpu].by_pmu.values():
            cgroups = list({*cgroup_lineage(task.cgroup), *before}) if pmu_ctx.nr_cgroups else []
            queues = pmu_ctx.matching(True, cpu, cgroups) + pmu_ctx.matching(False, cpu, cgroups)
            for queue in queues:
                for leader in queue:
                    for event in leader.group():
                        self._membership.update_rate(event)

    # Fork

    def before_fork(self, parent: Task) -> None:
        """perf_event_init_task fails a fork for which it cannot copy the events."""
        copies = sum(event.leader.attr.inherit for event in self._contexts.events_on(parent))
        limits.check(self._core.stats.events + copies, limits.EVENTS, "events", errno.ENOMEM)

    def forked(self, child: Task, parent: Task | None) -> None:
        """perf_event_init_context, then perf_event_fork."""
        self._announcer.announce_cgroups(child)
        if parent and (ctx := self._contexts.by_task.get(parent)):
            is_thread = child.pid == parent.pid
            # perf_event_init_context walks a tree that is ordered by CPU first.
            for leader in sorted(ctx.leaders(), key=lambda one: (not one.attr.pinned, one.cpu)):
                # inherit_task_group
                if leader.attr.inherit and (is_thread or not leader.attr.inherit_thread):
                    self._inherit_group(leader, child)
        ppid, ptid = (parent.pid, parent.tid) if parent else (child.ppid, child.ptid)
        fork = records.fork_or_exit(RecordType.FORK, child, ppid, ptid)
        self._announcer.announce(parent or child, fork, records.namespaces(child))

    def _inherit_group(self, leader: Event, child: Task) -> None:
        new_leader = self._inherit_event(leader, child, None)
        for sibling in leader.siblings:
            self._inherit_event(sibling, child, new_leader)
        new_leader.group_generation = leader.group_generation

    def _inherit_event(self, event: Event, child: Task, leader: Event | None) -> Event:
        copy = event.copy_for(child, leader)
        self._membership.install(copy, enabled=event.state >= INACTIVE)
        if copy.sampler and copy.root.sampler:
            copy.sampler.inherit_from(copy.root.sampler)
        return copy

    # Exec

    def execed(self, task: Task) -> None:
        """perf_event_exec, then the records for the new name and mappings."""
        passes: dict[Pmu, Pass] = {}
        for event in self._contexts.events_on(task):
            if event.attr.remove_on_exec:
                # perf_event_remove_on_exec
                self._membership.detach(event)
                event.change(Cause.TASK_EXIT)
                self._sync_child_event(event)
            elif event.enable_on_exec:
                # perf_event_enable_on_exec enables them all, and then reschedules once.
                event.enable_on_exec = False
                if self._membership.mark_enabled(event):
                    pmu = event.pmu_ctx.pmu
                    passes[pmu] = min(pass_of(event.leader), passes.get(pmu, Pass.TASK_FLEXIBLE))
        if task.running:
            for pmu, first in passes.items():
                self._time.scheduler(task.cpu).ctx_resched(pmu, first)
        # A kernel thread is only named.
        misc = c.MISC_COMM_EXEC if task.memory and self._release.has("attr.comm_exec") else 0
        comm = records.comm(task.pid, task.tid, task.comm, misc)
        self._announcer.announce(task, comm, *records.mappings_of(task))

    # Exit

    def exited(self, task: Task) -> None:
        """perf_event_exit_task: the task's own events hear of it first, then the CPU's."""
        announcer = self._announcer
        news = records.fork_or_exit(RecordType.EXIT, task, task.ppid, task.ppid)
        if events := self._contexts.events_on(task):
            own_listeners = [event for event in announcer.listeners(task) if event.task]
            announcer.announce(task, news, to=own_listeners)
            self._membership.drop_context(task)
            for event in events:
                event.change(Cause.TASK_EXIT)
                event.detached = True  # but its group stays whole, and readable
                if event.user_counter:
                    event.update_user_page()
            for event in events:
                self._sync_child_event(event)
        announcer.announce(task, news)

    def _sync_child_event(self, event: Event) -> None:
        """An inherited copy's totals go to the event that was opened, which may now hang up."""
        root, task = event.root, event.task
        if root is not event and task:
            if event.attr.inherit_stat:
                # perf_event_read_event
                fields = {"pid": task.pid, "tid": task.tid, "values": read_values(event)}
                self._core.output.emit(event, RecordType.READ, 0, fields, task)
            root.exited = root.exited.plus(event.own_totals())
            event.history.review(event)
            del root.children[event]
            self._membership.free(event)
        root.waitq.wake()

    # What a task says of itself

    def renamed(self, task: Task) -> None:
        """perf_event_comm."""
        self._announcer.announce(task, records.comm(task.pid, task.tid, task.comm))

    def mapped(self, task: Task, mappings: Sequence[Mapping]) -> None:
        """perf_event_mmap."""
        if listeners := self._announcer.listeners(task):
            news = records.mappings_of(task, tuple(mappings))
            self._announcer.announce(task, *news, to=listeners)

    def unshared(self, task: Task) -> None:
        """perf_event_namespaces."""
        self._announcer.announce(task, records.namespaces(task))

    # CPUs

    def hotplugged(self, cpu: Cpu) -> None:
        for pmu in self._core.pmus.values():
            if move := pmu.hotplug(cpu):
                self._migrate_context(pmu, *move)
        if not cpu.online:
            # perf_event_exit_cpu_context
            for event in list(self._contexts.by_cpu[cpu.index].events):
                self._membership.detach(event)

    def _migrate_context(self, pmu: Pmu, source: Cpu, target: Cpu) -> None:
        """perf_pmu_migrate_context, which also switches disabled events back on."""
        scheduler = self._time.scheduler(source)
        leaders = [leader for leader in scheduler.cpu_ctx.leaders() if leader.pmu_ctx.pmu is pmu]
        for group in [leader.group() for leader in leaders]:
            revived = [event for event in group if event.state >= OFF]
            scheduler.take_off(group[0])
            for event in reversed(group):
                self._membership.detach(event)
            for event in group:
                event.cpu, event.leader, event.detached = target.index, group[0], False
                self._membership.attach(event)
            # Siblings first, so that the leader goes on with its whole group.
            for event in reversed(revived):
                self._membership.enable(event)
