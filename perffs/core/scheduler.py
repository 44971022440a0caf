"""Placing groups on one CPU's counters: the four passes, and rotation."""

import heapq
from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from operator import attrgetter

from perffs import limits
from perffs.abi.constants import RecordType
from perffs.core.context import Context, PmuContext
from perffs.core.delivery import log_throttle
from perffs.core.event import ACTIVE, ERROR, INACTIVE, Event, Notice
from perffs.core.pmu import Pmu
from perffs.core.sampler import Sampler
from perffs.core.shared import Shared
from perffs.core.timeline import Timeline
from perffs.world.task import Clock, Cpu, cgroup_lineage

_position = attrgetter("position")


class Pass(IntEnum):
    CPU_PINNED = 0
    TASK_PINNED = 1
    CPU_FLEXIBLE = 2
    TASK_FLEXIBLE = 3


def pass_of(leader: Event) -> Pass:
    return Pass((0 if leader.attr.pinned else 2) + (leader.task is not None))


class Scheduler:
    def __init__(self, shared: Shared, cpu: Cpu) -> None:
        self.shared = shared
        self.cpu = cpu
        self.context = Context(None)
        self.task_context: Context | None = None
        self.cgroup = "/"
        self.cgroups = ["/"]  # the running task's, with its ancestors
        self.cgroup_clocks: dict[str, Clock] = {}
        self.cgroup_events: Counter[str] = Counter()
        self.exclusive: dict[Pmu, Event] = {}
        self.samplers: list[Sampler] = []  # of the active events, by event id
        self.may_rotate = False  # false only if no context on this CPU is marked
        self.upsets = 0  # changes that no repeating schedule accounts for
        self.timeline = Timeline(max(64, limits.TIMELINE_CHANGES // len(shared.world.cpus)))

    def homes(self) -> list[PmuContext]:
        homes = list(self.context.by_pmu.values())
        if self.task_context:
            homes += self.task_context.by_pmu.values()
        return homes

    def redo(self, pmu: Pmu, first: Pass) -> None:
        """Take off the groups of this pass and of all later ones, and place them again."""
        own = self.context.by_pmu.get(pmu)
        task = self.task_context.by_pmu.get(pmu) if self.task_context else None
        passes = ((own, True), (task, True), (own, False), (task, False))[first:]
        for home, pinned in passes:
            if home:
                self._clear(home, pinned)
        if pmu.covers(self.cpu.index):
            for home, pinned in passes:
                if home:
                    self._fill(home, pinned)
        self._note(pmu)

    def _clear(self, home: PmuContext, pinned: bool) -> None:
        for leader in tuple(home.active[pinned]):
            self._take_off_group(leader)
        if not pinned:
            home.marked = False

    def _fill(self, home: PmuContext, pinned: bool) -> None:
        queues = home.matching(pinned, self.cpu.index, self.cgroups)
        if not queues:
            return
        stats = self.shared.stats
        stats.passes += 1
        stats.last_pass_visits = visits = sum(map(len, queues))
        stats.visits += visits
        stats.most_pass_visits = max(stats.most_pass_visits, visits)
        groups: Iterable[Event] = heapq.merge(*queues, key=_position) if queues[1:] else queues[0]
        home.orphans = home.orphans and pinned
        failed = False
        for leader in groups:
            if leader.state is INACTIVE and (failed or not self._place(leader, home, pinned)):
                if not pinned:
                    home.marked = self.may_rotate = True
                    return  # every later group fails too
                failed = True
                self.upsets += 1
                leader.set_state(ERROR)
                leader.notify(Notice.WAKEUP)

    def _place(self, leader: Event, home: PmuContext, pinned: bool) -> bool:
        pmu = home.pmu
        members = [leader]
        if leader.siblings:
            members += [sibling for sibling in leader.siblings if sibling.state is INACTIVE]
        if not pmu.software:
            if pmu in self.exclusive or (leader.attr.exclusive and home.active[pinned]):
                return False
            if not pmu.add([member for member in members if member.pmu is pmu], self.cpu):
                return False
            if leader.attr.exclusive:
                self.exclusive[pmu] = leader
        home.active[pinned][leader] = None
        for member in members:
            self._start(member)
        return True

    def _start(self, event: Event) -> None:
        event.settle()
        event.state = ACTIVE
        if sampler := event.sampler:
            self.samplers.append(sampler)
            self.samplers.sort(key=lambda sampler: sampler.event.id)
            self.unthrottle(sampler)
        if event.mappings and event.ring:
            event.ring.update_user_page(event)

    def unthrottle(self, sampler: Sampler) -> None:
        if sampler.throttled:
            self.upsets += 1
            sampler.event.settle()
            sampler.event.stopped = False
            sampler.unthrottle()
            log_throttle(self.shared, sampler.event, RecordType.UNTHROTTLE, self.cpu.current)

    def _take_off_group(self, leader: Event) -> None:
        del leader.home.active[leader.attr.pinned][leader]
        if leader.attr.exclusive:
            self.exclusive.pop(leader.home.pmu, None)
        self._stop(leader)
        for sibling in leader.siblings:
            if sibling.state is ACTIVE:
                self._stop(sibling)

    def _stop(self, event: Event) -> None:
        event.settle()
        event.pmu.remove(event, self.cpu)
        event.state = INACTIVE
        if event.sampler:
            self.samplers.remove(event.sampler)

    def take_off(self, event: Event) -> None:
        """Free an event's counter, or a leader's whole group's. Nothing takes their place."""
        if event.state is ACTIVE:
            if event.is_leader:
                self._take_off_group(event)
            else:
                self._stop(event)
            self._note(event.home.pmu)

    def admit(self, event: Event) -> None:
        """An event was enabled: redo its pass, if its context is on this CPU."""
        leader, home = event.leader, event.home
        if event.context not in (self.context, self.task_context):
            return
        if event.cpu not in (-1, self.cpu.index) or event.cgroup not in (None, *self.cgroups):
            return
        pmu = home.pmu
        contested = home.marked or leader.attr.exclusive or pmu in self.exclusive
        waiting = any(other.orphans for other in self.homes() if other.pmu is pmu)
        if not pmu.unlimited or waiting or (contested and not pmu.software):
            self.redo(pmu, pass_of(leader))
        elif leader.state is INACTIVE and pmu.covers(self.cpu.index):
            # A full pass would change nothing for the other groups.
            self._place(leader, home, bool(leader.attr.pinned))
        elif leader.state is ACTIVE:
            if event.pmu is pmu:
                pmu.add([event], self.cpu)
            self._start(event)

    def _note(self, pmu: Pmu) -> None:
        if not pmu.unlimited:
            holders = tuple([(event.counter, repr(event)) for event in pmu.placed(self.cpu)])
            self.timeline.note(self.cpu.time.ns, pmu.name, holders)

    def switch_out(self) -> None:
        if self.task_context:
            for pmu, home in self.task_context.by_pmu.items():
                self._clear(home, True)
                self._clear(home, False)
                self._note(pmu)
            self.task_context = None

    def switch_in(self, context: Context | None) -> None:
        self.follow_cgroup()
        self.task_context = context
        if context:
            for pmu, home in context.by_pmu.items():
                self.redo(pmu, Pass.TASK_PINNED if home.pinned_groups else Pass.TASK_FLEXIBLE)

    def follow_cgroup(self) -> None:
        if self.cpu.current.cgroup != self.cgroup:
            self.cgroup = self.cpu.current.cgroup
            self.cgroups = cgroup_lineage(self.cgroup)
            for pmu, home in self.context.by_pmu.items():
                if home.cgroup_groups:
                    self.redo(pmu, Pass.CPU_PINNED)

    def rotate(self, pmu: Pmu) -> None:
        """perf_rotate_context: in each marked context, one group goes to the back."""
        self.shared.stats.rotations += 1
        first = Pass.TASK_FLEXIBLE
        for context in (self.task_context, self.context):
            home = context.by_pmu.get(pmu) if context else None
            if home and home.marked:
                queues = home.matching(False, self.cpu.index, self.cgroups)
                if candidates := home.active[False] or (queues and queues[0]):
                    home.send_to_back(next(iter(candidates)))
                if context is self.context:
                    first = Pass.CPU_FLEXIBLE
        self.redo(pmu, first)
