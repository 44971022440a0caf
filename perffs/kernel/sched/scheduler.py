"""Placing groups on one CPU's counters: the four passes, and rotation.

For each PMU, groups are offered counters in four passes, in the order of `Pass`. A group is
placed whole or not at all, and after one failure the rest of the pass fails too. A pinned group
that fails goes into the error state. A flexible one makes its context rotate.
"""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable
from enum import IntEnum

from perffs.abi.releases import Release
from perffs.kernel.event import ACTIVE, INACTIVE, SCHED_IN, SCHED_OUT, Cause, Event
from perffs.kernel.history import Crowding
from perffs.kernel.pmu import Pmu
from perffs.kernel.sampling.sampler import Sampler
from perffs.kernel.sampling.tracer import Tracer
from perffs.kernel.sched.context import Context, PmuContext, by_group_index
from perffs.kernel.sched.timeline import Timeline
from perffs.kernel.stats import Stats
from perffs.world.task import Clock, Cpu, cgroup_lineage


class Pass(IntEnum):
    CPU_PINNED = 0
    TASK_PINNED = 1
    CPU_FLEXIBLE = 2
    TASK_FLEXIBLE = 3


def pass_of(leader: Event) -> Pass:
    """get_event_type."""
    if leader.attr.pinned:
        return Pass.TASK_PINNED if leader.task else Pass.CPU_PINNED
    return Pass.TASK_FLEXIBLE if leader.task else Pass.CPU_FLEXIBLE


def _update_page(event: Event) -> None:
    if event.user_counter:
        event.user_counter.note_placement()
    event.update_user_page()


class Scheduler:
    """struct perf_cpu_context."""

    def __init__(
        self, cpu: Cpu, cpu_ctx: Context, timeline: Timeline, stats: Stats, release: Release
    ) -> None:
        self.cpu = cpu
        self.cpu_ctx = cpu_ctx
        self.task_ctx: Context | None = None  # the running task's
        self.cgroup = "/"
        self.cgroups = ["/"]  # the running task's, with its ancestors
        self.cgroup_clocks: dict[str, Clock] = {}  # of the cgroups that have events here
        self.exclusive: dict[Pmu, Event] = {}
        self.samplers: list[Sampler] = []  # of the active events, by event id
        self.tracers: list[Tracer] = []  # likewise
        self.may_rotate = False  # false only if no context on this CPU needs rotation
        self.upsets = 0  # changes that no repeating schedule accounts for
        self.timeline = timeline
        self._cgroup_events: Counter[str] = Counter()
        self._moved: dict[Event, None] = {}  # mapped events, whose pages await the end of the pass
        self._stats = stats
        self._one_context = release.has("sched.one_context")

    def pmu_ctxs(self) -> Collection[PmuContext]:
        """Of the CPU, and then of the running task."""
        of_cpu = self.cpu_ctx.by_pmu.values()
        return [*of_cpu, *self.task_ctx.by_pmu.values()] if self.task_ctx else of_cpu

    # Passes

    def ctx_resched(self, pmu: Pmu, first: Pass) -> None:
        """Take off the groups of this pass and of all later ones, and place them again."""
        of_cpu = self.cpu_ctx.by_pmu.get(pmu)
        of_task = self.task_ctx.by_pmu.get(pmu) if self.task_ctx else None
        passes = ((of_cpu, True), (of_task, True), (of_cpu, False), (of_task, False))[first:]
        for pmu_ctx, pinned in passes:
            if pmu_ctx:
                self._ctx_sched_out(pmu_ctx, pinned)
        if pmu.covers(self.cpu.index):
            for pmu_ctx, pinned in passes:
                if pmu_ctx:
                    self._merge_sched_in(pmu_ctx, pinned)
        self._note_holders(pmu)

    def _ctx_sched_out(self, pmu_ctx: PmuContext, pinned: bool) -> None:
        for leader in tuple(pmu_ctx.active[pinned]):
            self._group_sched_out(leader)
        if not pinned:
            pmu_ctx.rotate_necessary = False

    def _merge_sched_in(self, pmu_ctx: PmuContext, pinned: bool) -> None:
        """One pass: visit_groups_merge, with merge_sched_in for each group."""
        queues = pmu_ctx.matching(pinned, self.cpu.index, self.cgroups)
        if not queues:
            return
        visits = sum(map(len, queues))
        self._count_pass(visits)
        if not pinned:
            pmu_ctx.has_orphans = False
        leaders: Iterable[Event] = queues[0]
        if len(queues) > 1:
            leaders = heapq.merge(*queues, key=by_group_index)
        can_add_hw = True
        for leader in leaders:
            if leader.state is not INACTIVE:
                continue
            if can_add_hw and self._group_sched_in(leader, pmu_ctx, pinned):
                continue
            pmu_ctx.crowding = Crowding(tuple(pmu_ctx.pmu.placed(self.cpu)), visits)
            if not pinned:
                pmu_ctx.rotate_necessary = self.may_rotate = True
                return  # every later group fails too, to the same effect
            can_add_hw = False
            self.upsets += 1
            leader.change(Cause.PINNED_MISFIT)
            leader.waitq.wake()

    def _count_pass(self, visits: int) -> None:
        stats = self._stats
        stats.passes += 1
        stats.visits += visits
        stats.last_pass_visits = visits
        if visits > stats.most_pass_visits:
            stats.most_pass_visits = visits

    def _note_holders(self, pmu: Pmu) -> None:
        placed = pmu.placed(self.cpu)
        if not pmu.unlimited:
            holders = tuple([(event.counter, repr(event), event.perf_name) for event in placed])
            self.timeline.note(pmu.name, holders)
        if pmu.attr_rdpmc:
            for event in placed:
                if event.user_counter:  # though it stayed, it may have been given another counter
                    self._moved[event] = None
        while self._moved:
            _update_page(self._moved.popitem()[0])

    # Groups and events

    def _group_sched_in(self, leader: Event, pmu_ctx: PmuContext, pinned: bool) -> bool:
        pmu = pmu_ctx.pmu
        members = [leader]
        on_this_pmu = [leader] if leader.pmu is pmu else []
        for sibling in leader.siblings:
            if sibling.state is INACTIVE:
                members.append(sibling)
                if sibling.pmu is pmu:
                    on_this_pmu.append(sibling)
        if leader.ctx.tracers and any(member.lacks_aux_area for member in members):
            return False
        if not pmu.software:
            # group_can_go_on: an exclusive group goes on alone, and keeps others off.
            if pmu in self.exclusive or (leader.attr.exclusive and pmu_ctx.active[pinned]):
                return False
            if not pmu.add(on_this_pmu, self.cpu):
                return False
            if leader.attr.exclusive:
                self.exclusive[pmu] = leader
        pmu_ctx.active[pinned][leader] = None
        for member in members:
            self._event_sched_in(member)
        return True

    def _event_sched_in(self, event: Event) -> None:
        if event.pmu.software:  # the others were added together, since that can fail
            event.pmu.add([event], self.cpu)
        event.change(SCHED_IN)
        if sampler := event.sampler:
            self.samplers.append(sampler)
            self.samplers.sort(key=lambda sampler: sampler.event.id)
            self.restart(sampler)
        if event.tracer:
            self.tracers.append(event.tracer)
            event.tracer.start(self.cpu)
        if event.mmap_count and not event.user_counter:
            event.update_user_page()

    def restart(self, sampler: Sampler) -> None:
        """A tick, a new placement or a new period lets a stopped counter run again."""
        if sampler.throttle.lift(self.cpu.current):
            self.upsets += 1

    def _group_sched_out(self, leader: Event) -> None:
        self._leader_sched_out(leader)
        for sibling in leader.siblings:
            if sibling.state is ACTIVE:
                self._event_sched_out(sibling)

    def _leader_sched_out(self, leader: Event) -> None:
        del leader.pmu_ctx.active[leader.attr.pinned][leader]
        if leader.attr.exclusive:
            self.exclusive.pop(leader.pmu_ctx.pmu, None)
        self._event_sched_out(leader)

    def _event_sched_out(self, event: Event) -> None:
        event.pmu.remove(event, self.cpu)
        event.change(SCHED_OUT)
        if event.mmap_count and event.pmu.core:  # x86_pmu_del; software events do not do this
            self._moved[event] = None
        if event.sampler:
            self.samplers.remove(event.sampler)
        if event.tracer:
            self.tracers.remove(event.tracer)
            event.tracer.stop()

    def take_off(self, event: Event) -> None:
        """Free an event's counter, or a leader's whole group's.

        As in __perf_event_disable, nothing takes their place until the next pass.
        """
        if event.state is ACTIVE:
            if event.is_leader:
                self._group_sched_out(event)
            else:
                self._event_sched_out(event)
            self._note_holders(event.pmu_ctx.pmu)

    def take_off_alone(self, event: Event) -> None:
        """__perf_remove_from_context: the siblings of a leader that leaves keep their counters."""
        if event.state is ACTIVE and event.is_leader:
            self._leader_sched_out(event)
            self._note_holders(event.pmu_ctx.pmu)
        else:
            self.take_off(event)

    def install(self, event: Event) -> None:
        """__perf_install_in_context: redo the pass of a new event, even if it cannot run now."""
        if event.ctx not in (self.cpu_ctx, self.task_ctx):
            return
        if event.cgroup not in (None, *self.cgroups):
            return
        if self._pass_could_move_others(event.leader):
            self.ctx_resched(event.pmu_ctx.pmu, pass_of(event.leader))
        elif event.state is INACTIVE:
            self.admit(event)

    def admit(self, event: Event) -> None:
        """The end of __perf_event_enable: redo the event's pass, if it can run here and now."""
        leader, pmu_ctx = event.leader, event.pmu_ctx
        pmu = pmu_ctx.pmu
        if event.ctx not in (self.cpu_ctx, self.task_ctx):
            return
        if event.cpu not in (-1, self.cpu.index) or leader.cgroup not in (None, *self.cgroups):
            return
        if event is not leader and leader.state is not ACTIVE:
            return
        if self._pass_could_move_others(leader):
            self.ctx_resched(pmu, pass_of(leader))
        elif leader.state is INACTIVE and pmu.covers(self.cpu.index):
            self._group_sched_in(leader, pmu_ctx, bool(leader.attr.pinned))
        elif leader.state is ACTIVE:
            if not event.pmu.software:
                pmu.add([event], self.cpu)
            self._event_sched_in(event)

    def _pass_could_move_others(self, leader: Event) -> bool:
        """If not, only this group need be placed, and opening n events does not cost n squared."""
        pmu = leader.pmu_ctx.pmu
        if not pmu.unlimited or leader.ctx.tracers:
            return True
        if any(pmu_ctx.has_orphans for pmu_ctx in self.pmu_ctxs() if pmu_ctx.pmu is pmu):
            return True
        contested = leader.pmu_ctx.rotate_necessary or leader.attr.exclusive
        return not pmu.software and bool(contested or pmu in self.exclusive)

    # Task switches

    def switch_out(self) -> None:
        """perf_event_context_sched_out."""
        if self.task_ctx:
            lasting = self._leave_pages(self.task_ctx)
            for pmu, pmu_ctx in self.task_ctx.by_pmu.items():
                self._ctx_sched_out(pmu_ctx, True)
                self._ctx_sched_out(pmu_ctx, False)
                for event in lasting:
                    self._moved.pop(event, None)
                self._note_holders(pmu)
            self.task_ctx = None

    def _leave_pages(self, ctx: Context) -> list[Event]:
        """Update the pages that are to go on naming their counters; see ring/user_counter.py."""
        if not self.cpu.current.real:
            return []
        events = [event for event in ctx.events if event.user_counter]
        for event in events:
            _update_page(event)
        return events

    def switch_in(self, ctx: Context | None) -> None:
        """perf_event_context_sched_in.

        If the task has any pinned group, the CPU's flexible ones make way on every PMU. Before
        a task had one context for all PMUs, they did so only on the PMU of that group.
        """
        self.follow_cgroup()
        self.task_ctx = ctx
        if ctx is None:
            return
        if self._one_context and any(pmu_ctx.nr_pinned for pmu_ctx in ctx.by_pmu.values()):
            for pmu in ctx.by_pmu | self.cpu_ctx.by_pmu:
                self.ctx_resched(pmu, Pass.TASK_PINNED)
        else:
            for pmu, pmu_ctx in ctx.by_pmu.items():
                self.ctx_resched(pmu, Pass.TASK_PINNED if pmu_ctx.nr_pinned else Pass.TASK_FLEXIBLE)

    # Cgroups

    def follow_cgroup(self) -> None:
        """perf_cgroup_switch."""
        if self.cpu.current.cgroup != self.cgroup:
            self.cgroup = self.cpu.current.cgroup
            self.cgroups = cgroup_lineage(self.cgroup)
            for pmu, pmu_ctx in self.cpu_ctx.by_pmu.items():
                if pmu_ctx.nr_cgroups:
                    self.ctx_resched(pmu, Pass.CPU_PINNED)

    def get_cgroup_clock(self, cgroup: str) -> Clock:
        """It runs while this CPU runs a task in or below the cgroup. Each get needs a put."""
        self._cgroup_events[cgroup] += 1
        return self.cgroup_clocks.setdefault(cgroup, Clock())

    def put_cgroup_clock(self, cgroup: str) -> None:
        self._cgroup_events[cgroup] -= 1
        if not self._cgroup_events[cgroup]:
            del self.cgroup_clocks[cgroup], self._cgroup_events[cgroup]

    # Multiplexing

    def rotate(self, pmu: Pmu) -> None:
        """perf_rotate_context: in each context that needs it, one group goes to the back."""
        self._stats.rotations += 1
        first = Pass.TASK_FLEXIBLE
        for ctx in (self.task_ctx, self.cpu_ctx):
            pmu_ctx = ctx.by_pmu.get(pmu) if ctx else None
            if pmu_ctx and pmu_ctx.rotate_necessary:
                if leader := self._ctx_event_to_rotate(pmu_ctx):
                    pmu_ctx.send_to_back(leader)
                if ctx is self.cpu_ctx:
                    first = Pass.CPU_FLEXIBLE
        self.ctx_resched(pmu, first)

    def _ctx_event_to_rotate(self, pmu_ctx: PmuContext) -> Event | None:
        """The first active flexible group or, if none is active, the first that waits."""
        if active := pmu_ctx.active[False]:
            return next(iter(active))
        queues = pmu_ctx.matching(False, self.cpu.index, self.cgroups)
        return next(iter(queues[0])) if queues else None
