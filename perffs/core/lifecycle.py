"""What events do as the world changes: switches, inheritance, exec, exit, hotplug and sideband."""

from collections.abc import Callable, Iterator, Sequence

from perffs import limits
from perffs.abi import constants as c
from perffs.abi.constants import RecordType
from perffs.core import output, sideband
from perffs.core.event import EXIT, INACTIVE, OFF, Event, Notice, Totals
from perffs.core.pmu import Pmu
from perffs.core.samples import read_values
from perffs.core.scheduler import Pass, pass_of
from perffs.core.sideband import Sideband
from perffs.core.state import CoreState
from perffs.world.memory import Mapping
from perffs.world.observer import Observer
from perffs.world.task import Cpu, Task, TaskState, cgroup_lineage


class Lifecycle(Observer):
    def __init__(self, state: CoreState, before_losing_task: Callable[[Event], None]) -> None:
        self.state = state
        self.shared = state.shared
        self._before_losing_task = before_losing_task

    def before_change(self, cpu: Cpu) -> None:
        self.state.touch(cpu)

    # Who hears of a task

    def _watching(self, task: Task, table: str) -> Iterator[Event]:
        """From one of the contexts' tables: the CPU's events, then the task's, that match it."""
        cpu = task.cpu.index
        for event in getattr(self.state.engines[cpu].scheduler.context, table):
            if event.cgroup is None or event.cgroup in cgroup_lineage(task.cgroup):
                yield event
        if context := self.state.contexts.get(task):
            yield from (event for event in getattr(context, table) if event.cpu in (-1, cpu))

    def _listeners(self, task: Task) -> list[Event]:
        return [event for event in self._watching(task, "listeners") if event.state >= INACTIVE]

    def _announce(self, task: Task, *news: Sideband, to: Sequence[Event] | None = None) -> None:
        listeners = self._listeners(task) if to is None else to
        for item in news:
            for event in listeners:
                if record := item(event.attr):
                    output.emit(self.shared, event, *record, task)

    def occur(self, task: Task, source: str, count: int = 1, *, in_kernel: bool = True) -> None:
        """The running task has done something that a software event counts."""
        if events := [
            event
            for event in self._watching(task, "occurrences")
            if event.source == source
            and not (event.attr.exclude_kernel if in_kernel else event.attr.exclude_user)
        ]:
            self.state.engines[task.cpu.index].occur(events, count)

    # Switches

    def switching_out(self, task: Task, following: Task) -> None:
        engine = self.state.engines[task.cpu.index]
        if not engine.visited:
            self.occur(task, "context-switches")
            if task.cgroup != following.cgroup:
                self.occur(task, "cgroup-switches")
            preempted = task.state is TaskState.RUNNABLE
            misc = c.MISC_SWITCH_OUT | (c.MISC_SWITCH_OUT_PREEMPT if preempted else 0)
            self._log_switch(task, following, misc)
        engine.scheduler.switch_out()

    def switched_in(self, task: Task, previous: Task) -> None:
        engine = self.state.engines[task.cpu.index]
        self._rerate_cpu_events(task)
        engine.scheduler.switch_in(self.state.contexts.get(task))
        if not engine.visited:
            self._log_switch(task, previous, 0)
        if task.migrated:
            self.occur(task, "cpu-migrations")

    def _log_switch(self, task: Task, other: Task, misc: int) -> None:
        for event in self._listeners(task):
            if event.attr.context_switch and event.root.ring:
                self.state.engines[task.cpu.index].scheduler.upsets += 1
                record = sideband.switch(other, misc, cpu_wide=event.task is None)
                output.emit(self.shared, event, *record, task)

    def workload_changed(self, task: Task) -> None:
        self._meet_cgroup(task)
        if context := self.state.contexts.get(task):
            for event in context.events:
                self.state.rerate(event)
        if task.running:
            self._rerate_cpu_events(task)
            self.state.engines[task.cpu.index].scheduler.follow_cgroup()

    def _rerate_cpu_events(self, task: Task) -> None:
        """Those of other cgroups need no rate, since their clocks stand still."""
        cpu = task.cpu.index
        for home in self.state.engines[cpu].scheduler.context.by_pmu.values():
            cgroups = cgroup_lineage(task.cgroup) if home.cgroup_groups else ()
            for queue in home.matching(True, cpu, cgroups) + home.matching(False, cpu, cgroups):
                for leader in queue:
                    for event in leader.group():
                        self.state.rerate(event)

    def _meet_cgroup(self, task: Task) -> None:
        ids = self.shared.cgroup_ids
        for path in cgroup_lineage(task.cgroup):
            if path not in ids and len(ids) < limits.CGROUPS:
                ids[path] = len(ids) + 1
                self._announce(task, sideband.cgroup(ids[path], path))

    # Tasks

    def forked(self, child: Task, parent: Task | None) -> None:
        self._meet_cgroup(child)
        ppid, ptid = (parent.pid, parent.tid) if parent else (child.ppid, child.ptid)
        if parent and (context := self.state.contexts.get(parent)):
            for leader in context.leaders():
                attr = leader.attr
                if attr.inherit and (child.pid == parent.pid or not attr.inherit_thread):
                    copy = self._inherit(leader, child, None)
                    for sibling in leader.siblings:
                        self._inherit(sibling, child, copy)
        fork = sideband.fork_or_exit(RecordType.FORK, child, ppid, ptid)
        self._announce(parent or child, fork, sideband.namespaces(child))

    def _inherit(self, event: Event, child: Task, leader: Event | None) -> Event:
        root = event.root
        copy = Event(root.attr, root.cpu, child, None, leader)
        copy.root, copy.on_exec, copy.time_offset = root, root.on_exec, root.time_offset
        copy.pmu, copy.source, copy.hw, copy.layout = root.pmu, root.source, root.hw, root.layout
        root.children[copy] = None
        self.state.install(copy, enabled=event.state >= INACTIVE)
        if copy.sampler and root.sampler:
            copy.sampler.inherit_from(root.sampler)
        return copy

    def execed(self, task: Task) -> None:
        context = self.state.contexts.get(task)
        passes: dict[Pmu, Pass] = {}
        for event in list(context.events) if context else ():
            if event.attr.remove_on_exec:
                self._finish(event)
            elif event.on_exec:
                event.on_exec = False
                if event.state < INACTIVE:
                    event.set_state(INACTIVE)
                    event.enabled_at = self.state.world.now
                    pmu = event.home.pmu
                    passes[pmu] = min(pass_of(event.leader), passes.get(pmu, Pass.TASK_FLEXIBLE))
        for pmu, first in passes.items() if task.running else ():
            self.state.engines[task.cpu.index].scheduler.redo(pmu, first)
        name = sideband.comm(task.pid, task.tid, task.comm, c.MISC_COMM_EXEC if task.memory else 0)
        self._announce(task, name, *sideband.mappings_of(task))

    def before_exit(self, task: Task) -> None:
        context = self.state.contexts.get(task)
        for event in list(context.events) if context else ():
            if event.root is event:
                self._before_losing_task(event)

    def exited(self, task: Task) -> None:
        news = sideband.fork_or_exit(RecordType.EXIT, task, task.ppid, task.ppid)
        context = self.state.contexts.get(task)
        if context:
            self._announce(task, news, to=[e for e in self._listeners(task) if e.task])
            self.state.drop_context(task)
            for event in context.events:
                event.set_state(EXIT)
                event.detached = True  # its group stays whole, and readable
            for event in context.events:
                self._hand_over(event)
        self._announce(task, news)

    def _finish(self, event: Event) -> None:
        self.state.detach(event)
        event.state = EXIT
        self._hand_over(event)

    def _hand_over(self, event: Event) -> None:
        """An inherited copy's totals go to the event that was opened."""
        root, task = event.root, event.task
        if root is not event and task:
            if event.attr.inherit_stat:
                fields = {"pid": task.pid, "tid": task.tid, "values": read_values(event)}
                output.emit(self.shared, event, RecordType.READ, 0, fields, task)
            root.exited = Totals(*map(sum, zip(root.exited, event.own_totals(), strict=True)))
            del root.children[event]
            event.pmu.closed(event)
            self.shared.stats.events -= 1
        root.notify(Notice.WAKEUP)

    def renamed(self, task: Task) -> None:
        self._announce(task, sideband.comm(task.pid, task.tid, task.comm))

    def mapped(self, task: Task, mappings: Sequence[Mapping]) -> None:
        if listeners := self._listeners(task):
            self._announce(task, *sideband.mappings_of(task, tuple(mappings)), to=listeners)

    def unshared(self, task: Task) -> None:
        self._announce(task, sideband.namespaces(task))

    # CPUs

    def hotplugged(self, cpu: Cpu) -> None:
        for pmu in self.state.pmus.values():
            if move := pmu.hotplug(cpu):
                self._move_events(pmu, *move)
        if not cpu.online:
            for event in list(self.state.engines[cpu.index].scheduler.context.events):
                self.state.detach(event)

    def _move_events(self, pmu: Pmu, source: Cpu, target: Cpu) -> None:
        """perf_pmu_migrate_context, which also switches disabled events back on."""
        context = self.state.engines[source.index].scheduler.context
        for group in [leader.group() for leader in context.leaders() if leader.home.pmu is pmu]:
            revived = [event for event in group if event.state >= OFF]
            self.state.engines[source.index].scheduler.take_off(group[0])
            for event in reversed(group):
                self.state.detach(event)
            for event in group:
                event.cpu, event.leader, event.detached = target.index, group[0], False
                self.state.attach(event)
            for event in reversed(revived):
                self.state.enable(event)
