"""The events of one task or one CPU, queued by PMU."""

import itertools
from collections import OrderedDict
from collections.abc import Iterator, Sequence

from perffs.core.event import Event
from perffs.core.pmu import Overflow, Pmu
from perffs.world.task import Task

Queue = OrderedDict[Event, None]


class PmuContext:
    """Group leaders, indexed by CPU and cgroup so that a pass never meets another CPU's."""

    def __init__(self, pmu: Pmu) -> None:
        self.pmu = pmu
        self.queues: dict[tuple[bool, int, str | None], Queue] = {}
        # In order of placement; indexed by `pinned`.
        self.active: tuple[dict[Event, None], dict[Event, None]] = ({}, {})
        self.pinned_groups = 0
        self.cgroup_groups = 0
        self.marked = False  # a flexible group failed, so this context rotates
        self.orphans = False  # siblings of a closed leader wait for a pass
        self._positions = itertools.count(1)

    @staticmethod
    def _key(leader: Event) -> tuple[bool, int, str | None]:
        return (bool(leader.attr.pinned), leader.cpu, leader.cgroup)

    def add(self, leader: Event, *, first: bool = False) -> None:
        queue = self.queues.setdefault(self._key(leader), OrderedDict())
        queue[leader] = None
        queue.move_to_end(leader, last=not first)
        leader.position = 0 if first else next(self._positions)
        for member in leader.group():
            member.home = self
        self.pinned_groups += leader.attr.pinned
        self.cgroup_groups += leader.cgroup is not None

    def remove(self, leader: Event) -> None:
        key = self._key(leader)
        del self.queues[key][leader]
        if not self.queues[key]:
            del self.queues[key]
        self.pinned_groups -= leader.attr.pinned
        self.cgroup_groups -= leader.cgroup is not None

    def send_to_back(self, leader: Event) -> None:
        self.queues[self._key(leader)].move_to_end(leader)
        leader.position = next(self._positions)

    def matching(self, pinned: bool, cpu: int, cgroups: Sequence[str]) -> list[Queue]:
        """The queues for any CPU, for this CPU and for these cgroups, in that order."""
        get = self.queues.get
        queues = [get((pinned, -1, None)), get((pinned, cpu, None))]
        if self.cgroup_groups:
            queues += [get((pinned, cpu, cgroup)) for cgroup in cgroups]
        return [queue for queue in queues if queue]


class Context:
    def __init__(self, task: Task | None) -> None:
        self.task = task
        self.by_pmu: dict[Pmu, PmuContext] = {}
        self.events: dict[Event, None] = {}
        self.listeners: dict[Event, None] = {}
        self.occurrences: dict[Event, None] = {}

    def of(self, pmu: Pmu) -> PmuContext:
        if pmu not in self.by_pmu:
            self.by_pmu[pmu] = PmuContext(pmu)
        return self.by_pmu[pmu]

    def add(self, event: Event) -> None:
        event.context = self
        self.events[event] = None
        if event.listens:
            self.listeners[event] = None
        if event.pmu.overflow(event) is Overflow.OCCURRENCE:
            self.occurrences[event] = None

    def remove(self, event: Event) -> None:
        for table in (self.events, self.listeners, self.occurrences):
            table.pop(event, None)

    def leaders(self) -> list[Event]:
        """Pinned groups first, each class in queue order."""
        leaders = [event for event in self.events if event.is_leader]
        return sorted(leaders, key=lambda leader: (not leader.attr.pinned, leader.position))

    def leaders_for(self, cpu: int) -> Iterator[tuple[PmuContext, list[Event]]]:
        """Each PMU's groups that could ever run on this CPU, in queue order."""
        for home in self.by_pmu.values():
            if self.task:
                queues = home.matching(True, cpu, ()) + home.matching(False, cpu, ())
            else:
                queues = list(home.queues.values())
            yield home, sorted(itertools.chain(*queues), key=lambda leader: leader.position)
