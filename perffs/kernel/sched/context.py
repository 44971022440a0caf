"""The events of each task and each CPU, queued by PMU."""

import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter

from perffs.kernel.event import Event
from perffs.kernel.history import Crowding
from perffs.kernel.pmu import Overflow, Pmu
from perffs.kernel.sideband.records import wants_sideband
from perffs.world.task import Task, cgroup_lineage

Queue = OrderedDict[Event, None]
by_group_index = attrgetter("group_index")


class PmuContext:
    """struct perf_event_pmu_context: the groups of one context that want one PMU.

    As in perf_event_groups_insert, leaders are indexed by CPU and cgroup, so that a pass never
    meets another CPU's. `group_index` gives their order across those queues.
    """

    def __init__(self, pmu: Pmu) -> None:
        self.pmu = pmu
        self.queues: dict[tuple[bool, int, str | None], Queue] = {}
        # flexible_active and pinned_active, indexed by `pinned`; in order of placement.
        self.active: tuple[dict[Event, None], dict[Event, None]] = ({}, {})
        self.nr_pinned = 0
        self.nr_cgroups = 0
        self.rotate_necessary = False  # a flexible group did not fit
        self.has_orphans = False  # siblings of a closed leader that was not running wait for a pass
        self.crowding: Crowding | None = None  # the latest time that any group did not fit
        self._indexes = itertools.count(1)

    @staticmethod
    def _key(leader: Event) -> tuple[bool, int, str | None]:
        return (bool(leader.attr.pinned), leader.cpu, leader.cgroup)

    def add(self, leader: Event, *, first: bool = False) -> None:
        queue = self.queues.setdefault(self._key(leader), OrderedDict())
        queue[leader] = None
        queue.move_to_end(leader, last=not first)
        leader.group_index = 0 if first else next(self._indexes)
        for member in leader.group():
            member.pmu_ctx = self
        self.nr_pinned += leader.attr.pinned
        self.nr_cgroups += leader.cgroup is not None

    def remove(self, leader: Event) -> None:
        key = self._key(leader)
        del self.queues[key][leader]
        if not self.queues[key]:
            del self.queues[key]
        self.nr_pinned -= leader.attr.pinned
        self.nr_cgroups -= leader.cgroup is not None

    def send_to_back(self, leader: Event) -> None:
        """rotate_ctx."""
        self.queues[self._key(leader)].move_to_end(leader)
        leader.group_index = next(self._indexes)

    def matching(self, pinned: bool, cpu: int, cgroups: Sequence[str]) -> list[Queue]:
        """What visit_groups_merge merges: the queues for any CPU, this CPU and these cgroups."""
        get = self.queues.get
        queues = [get((pinned, -1, None)), get((pinned, cpu, None))]
        if self.nr_cgroups:
            queues += [get((pinned, cpu, cgroup)) for cgroup in cgroups]
        return list(filter(None, queues))


class Context:
    """struct perf_event_context: the events of one task, or with no task, of one CPU."""

    def __init__(self, task: Task | None) -> None:
        self.task = task
        self.by_pmu: dict[Pmu, PmuContext] = {}
        self.events: dict[Event, None] = {}
        self.listeners: dict[Event, None] = {}  # those that want sideband records
        self.swevents: dict[Event, None] = {}  # those that count one occurrence at a time
        self.tracers: dict[Event, None] = {}  # those that write to an AUX area

    def pmu_ctx(self, pmu: Pmu) -> PmuContext:
        """find_get_pmu_context."""
        if pmu not in self.by_pmu:
            self.by_pmu[pmu] = PmuContext(pmu)
        return self.by_pmu[pmu]

    def add(self, event: Event) -> None:
        """list_add_event."""
        self.events[event] = None
        if wants_sideband(event.attr):
            self.listeners[event] = None
        if event.pmu.overflow(event) is Overflow.OCCURRENCE:
            self.swevents[event] = None
        if event.tracer:
            self.tracers[event] = None

    def remove(self, event: Event) -> None:
        for table in (self.events, self.listeners, self.swevents, self.tracers):
            table.pop(event, None)

    def leaders(self) -> list[Event]:
        """Pinned groups first, each class in queue order."""
        leaders = [event for event in self.events if event.is_leader]
        return sorted(leaders, key=lambda leader: (not leader.attr.pinned, leader.group_index))

    def leaders_for(self, cpu: int) -> Iterator[tuple[PmuContext, list[Event]]]:
        """Each PMU's groups that could ever run on this CPU, in queue order."""
        for pmu_ctx in self.by_pmu.values():
            if self.task:
                queues = pmu_ctx.matching(True, cpu, ()) + pmu_ctx.matching(False, cpu, ())
            else:
                queues = list(pmu_ctx.queues.values())
            yield pmu_ctx, sorted(itertools.chain(*queues), key=by_group_index)


class Contexts:
    """Every CPU has a context. A task has one while it has events."""

    def __init__(self, cpus: int) -> None:
        self.by_cpu = [Context(None) for _ in range(cpus)]
        self.by_task: dict[Task, Context] = {}

    def events_on(self, task: Task) -> list[Event]:
        ctx = self.by_task.get(task)
        return list(ctx.events) if ctx else []

    def watching(self, task: Task, among: Callable[[Context], Iterable[Event]]) -> Iterator[Event]:
        """event_filter_match: the events that see a task where it is; its CPU's come first."""
        cpu = task.cpu.index
        for event in among(self.by_cpu[cpu]):
            if event.cgroup is None or event.cgroup in cgroup_lineage(task.cgroup):
                yield event
        if ctx := self.by_task.get(task):
            yield from (event for event in among(ctx) if event.cpu in (-1, cpu))
