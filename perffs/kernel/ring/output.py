"""Writing one record: whole, or dropped and counted."""

import errno
from collections.abc import Mapping
from typing import Any

from perffs.abi.constants import RecordType
from perffs.errors import PerfError
from perffs.kernel.event import Event
from perffs.kernel.faults import Faults
from perffs.kernel.stats import Stats
from perffs.text import U64
from perffs.world.task import Cpu, Task

_ID_FIELDS = ("pid", "tid", "ppid", "ptid", "next_prev_pid", "next_prev_tid")


def _as_seen_by(event: Event, id_: int) -> int:
    """perf_event_pid_type: a task outside the namespace of the event's opener is 0."""
    namespace = event.root.pid_ns
    return id_ if namespace is None else namespace.get(id_, 0)


def sample_id(event: Event, task: Task, cpu: Cpu, time: int) -> dict[str, Any]:
    """__perf_event_header__init_id: the fields that say who was running, where and when."""
    return {
        "pid": _as_seen_by(event, task.pid),
        "tid": _as_seen_by(event, task.tid),
        "time": time + event.clock_offset & U64,
        "id": event.root.id,
        "identifier": event.root.id,
        "stream_id": event.id,
        "cpu": cpu.index,
    }


def no_space(event: Event, what: str) -> PerfError:
    """For a caller who asked for a record that could not be written."""
    ring = event.ring
    if not ring or not ring.size:
        return PerfError(errno.ENOSPC, f"the event has no data pages for the {what} record")
    why = "is paused" if ring.paused else "is full, or a rule in faults dropped the record"
    return PerfError(errno.ENOSPC, f"the ring {why}; the {what} record is counted as lost")


class Output:
    def __init__(self, faults: Faults, stats: Stats) -> None:
        self._faults = faults
        self._stats = stats
        self.backdated: dict[Task, int] = {}  # the time of these tasks' records, if it is not now

    @property
    def counts_every_record(self) -> bool:
        """An `output` fault drops the Nth record of all rings, so each must be made, in order."""
        return bool(self._faults.rules) and self._faults.armed("output")

    def write(self, event: Event, record: bytes, task: Task, cpu: Cpu, time: int) -> bool:
        """__perf_output_begin: offer a record to the ring, behind a LOST record if one is owed."""
        ring = event.root.ring
        if ring is None or not ring.size:
            return False
        self._stats.records_offered += 1
        needed = len(record) + (event.layout.lost_size if ring.pending_lost else 0)
        dropped = self._faults.rules and self._faults.fires("output", event.pmu.name, event.attr)
        if dropped or needed > ring.free():
            ring.lose(event)
            return False
        if ring.pending_lost:
            fields = {"id": event.root.id, "lost": ring.pending_lost & U64}
            trailer = sample_id(event, task, cpu, time)
            record = event.layout.encode(RecordType.LOST, 0, fields, trailer) + record
            ring.pending_lost = 0
        ring.put(event, record)
        return True

    def emit(
        self,
        event: Event,
        kind: RecordType,
        misc: int,
        fields: Mapping[str, Any],
        task: Task,
        cpu: Cpu | None = None,
    ) -> bool:
        """Write a record that is not a sample. Its trailer describes `task`."""
        if (ring := event.root.ring) is None:
            return False
        cpu = cpu or task.cpu
        time = self.backdated.get(task, cpu.time.ns)
        trailer = sample_id(event, task, cpu, time)
        if event.root.pid_ns is not None:
            ids = {name: _as_seen_by(event, fields[name]) for name in _ID_FIELDS if name in fields}
            fields = {**fields, **ids}
        record = event.layout.encode(kind, misc, {"time": trailer["time"], **fields}, trailer)
        wake_ups = ring.wakeups.count
        written = self.write(event, record, task, cpu, time)
        if ring.wakeups.count != wake_ups:
            event.waitq.woke_its_ring()
        return written
