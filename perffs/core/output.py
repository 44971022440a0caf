"""Writing one record: whole, or dropped and counted."""

from collections.abc import Mapping
from typing import Any

from perffs.abi.constants import RecordType
from perffs.core.event import Event
from perffs.core.shared import Shared
from perffs.text import U64
from perffs.world.task import Cpu, Task


def sample_id(event: Event, task: Task, cpu: Cpu, time: int) -> dict[str, Any]:
    """The fields that say who was running, where and when."""
    return {
        "pid": task.pid,
        "tid": task.tid,
        "time": time + event.time_offset & U64,
        "id": event.root.id,
        "identifier": event.root.id,
        "stream_id": event.id,
        "cpu": cpu.index,
    }


def write(shared: Shared, event: Event, record: bytes, task: Task, cpu: Cpu, time: int) -> bool:
    """Offer a record to the event's ring, behind a LOST record if one is owed."""
    ring = event.root.ring
    if ring is None or not ring.size:
        return False
    shared.stats.records_offered += 1
    needed = len(record) + (event.layout.lost_size if ring.pending_lost else 0)
    faults = shared.faults
    if (faults.rules and faults.fires("output", event.pmu.name)) or needed > ring.free():
        ring.lose(event)
        return False
    if ring.pending_lost:
        lost = {"id": event.root.id, "lost": ring.pending_lost & U64}
        record = (
            event.layout.encode(RecordType.LOST, 0, lost, sample_id(event, task, cpu, time))
            + record
        )
        ring.pending_lost = 0
    ring.put(event, record)
    return True


def emit(
    shared: Shared,
    event: Event,
    kind: RecordType,
    misc: int,
    fields: Mapping[str, Any],
    task: Task,
    cpu: Cpu | None = None,
) -> bool:
    """Write a record that is not a sample. Its trailer describes `task`."""
    if event.root.ring is None:
        return False
    cpu = cpu or task.cpu
    trailer = sample_id(event, task, cpu, cpu.time.ns)
    record = event.layout.encode(kind, misc, {"time": trailer["time"], **fields}, trailer)
    return write(shared, event, record, task, cpu, cpu.time.ns)
