"""Telling the events that listen what a task has done."""

import itertools
from collections.abc import Sequence

from perffs import limits
from perffs.kernel.event import INACTIVE, Event
from perffs.kernel.ring.output import Output
from perffs.kernel.sched.context import Contexts
from perffs.kernel.sideband import records
from perffs.kernel.sideband.records import Sideband
from perffs.world.task import Task, cgroup_lineage


class Announcer:
    def __init__(self, contexts: Contexts, output: Output, cgroup_ids: dict[str, int]) -> None:
        self._contexts = contexts
        self._output = output
        self._cgroup_ids = cgroup_ids
        self._taken = set(cgroup_ids.values())

    def listeners(self, task: Task) -> list[Event]:
        """perf_iterate_sb: an enabled event hears, whether or not it has a counter.

        Linux adds to the front of its lists, so within a context the newest event hears first.
        """
        watching = self._contexts.watching(task, lambda ctx: reversed(ctx.listeners))
        return [event for event in watching if event.state >= INACTIVE]

    def announce(self, task: Task, *news: Sideband, to: Sequence[Event] | None = None) -> None:
        listeners = self.listeners(task) if to is None else to
        for item in news:
            for event in listeners:
                if record := item(event.attr):
                    self._output.emit(event, *record, task)

    def announce_switch(self, task: Task, other: Task, misc: int) -> bool:
        """perf_event_switch. Returns whether any event has a ring for it."""
        heard = False
        for event in self.listeners(task):
            if event.attr.context_switch and event.root.ring:
                heard = True
                record = records.switch(other, misc, cpu_wide=event.task is None)
                self._output.emit(event, *record, task)
        return heard

    def name_cgroup(self, path: str, cgroup_id: int) -> None:
        self._cgroup_ids[path] = cgroup_id
        self._taken.add(cgroup_id)

    def announce_cgroups(self, task: Task) -> None:
        """perf_event_cgroup. A cgroup comes to exist when a task is first seen in or below it."""
        ids = self._cgroup_ids
        for path in cgroup_lineage(task.cgroup):
            if path not in ids and len(ids) < limits.CGROUPS:
                free = (one for one in itertools.count(len(ids) + 1) if one not in self._taken)
                self.name_cgroup(path, next(free))
                self.announce(task, records.cgroup(ids[path], path))
