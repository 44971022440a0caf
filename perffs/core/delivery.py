"""Turning a segment's overflows into records, at a cost that follows what the ring can hold."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.abi.constants import RecordType
from perffs.core import output
from perffs.core.event import Event, Notice
from perffs.core.ring import Ring
from perffs.core.sampler import NEVER, Run, Sampler
from perffs.core.samples import Plan, plan_for
from perffs.core.shared import Shared
from perffs.world.task import Task

FEW = 32  # below this many, records are made one by one
_ONE_BY_ONE = 1024  # the most in a segment
_BATCH_BYTES = 1 << 21


class Segment(NamedTuple):
    """A stretch of constant rates on one CPU."""

    task: Task
    start: int
    end: int
    runtime: int  # the task's, at the start


def saturated(shared: Shared, sampler: Sampler, tasks: Iterable[Task]) -> bool:
    """Whether no sample of these tasks can be written until someone reads the ring."""
    ring = sampler.event.root.ring
    if ring is None or not ring.size:
        return True
    if shared.faults.rules and shared.faults.armed("output"):
        return False
    free = ring.free() - (sampler.event.layout.lost_size if ring.pending_lost else 0)
    return all(free < plan_for(shared, sampler, task).min_size for task in tasks)


def _can_batch(plan: Plan, ring: Ring) -> bool:
    # With records on both sides of the watermark, wake-ups depend on their order.
    return plan.templated and not plan.min_size <= ring.watermark < plan.max_size


def _repeats_over_itself(plan: Plan, ring: Ring) -> bool:
    return ring.overwrite and plan.min_size == plan.max_size <= ring.size - 64


def segment_limit(shared: Shared, sampler: Sampler, others: Sequence[Sampler], task: Task) -> int:
    """The most overflows of this sampler that one segment may hold."""
    ring = sampler.event.root.ring
    writers = [other for other in others if other.event.root.ring is ring]
    if ring is None or all(saturated(shared, writer, [task]) for writer in writers):
        return NEVER
    if sampler.event.attr.sample_type & c.SAMPLE_READ:
        return 1  # its values are those of its own instant
    plan = plan_for(shared, sampler, task)
    if len(writers) > 1 or not _can_batch(plan, ring):
        return _ONE_BY_ONE
    return NEVER if _repeats_over_itself(plan, ring) else max(FEW, _BATCH_BYTES // plan.max_size)


def log_throttle(shared: Shared, event: Event, kind: RecordType, task: Task) -> None:
    output.emit(shared, event, kind, 0, {"id": event.root.id, "stream_id": event.id}, task)


def deliver(shared: Shared, runs: Sequence[Run], segment: Segment) -> None:
    """Write the samples of runs that are in order of event id."""
    by_ring: dict[Ring | None, list[Run]] = {}
    for run in runs:
        # Faults count the records of all rings, so then all go in one order.
        ring = None if shared.faults.rules and shared.faults.armed("output") else _ring(run)
        by_ring.setdefault(ring, []).append(run)
    for ring, sharing in by_ring.items():
        if len(sharing) == 1 and ring:
            _write_run(shared, sharing[0], segment, ring)
        else:
            _merge(shared, sharing, segment)
    for run in runs:
        event = run.sampler.event
        if event.root.wants_signals:
            for _ in range(min(run.count - run.last, FEW)):
                event.notify(Notice.OVERFLOW)
            if run.last:
                event.notify(Notice.LAST_OVERFLOW)


def _ring(run: Run) -> Ring | None:
    return run.sampler.event.root.ring


def lose(event: Event, count: int) -> None:
    if (ring := event.root.ring) and ring.size:
        ring.lose(event, count)


def _merge(shared: Shared, runs: Sequence[Run], segment: Segment) -> None:
    """Several writers: in order of time, then of event id."""
    lossy = all(saturated(shared, run.sampler, [segment.task]) for run in runs)
    throttles = any(run.throttles for run in runs)
    pending = []
    for order, run in enumerate(runs):
        first = 0
        if lossy or not (ring := _ring(run)) or not ring.size:
            # A THROTTLE record may still fit, and must report exactly the losses before it.
            first = run.before(segment.end - segment.start) if throttles else run.count
            lose(run.sampler.event, first)
        pending += [(run.delay(nth), order, nth) for nth in range(first, run.count)]
    for _, order, nth in sorted(pending):
        _write_one(shared, runs[order], nth, segment)


def _write_one(shared: Shared, run: Run, nth: int, segment: Segment) -> None:
    event, task = run.sampler.event, segment.task
    if run.throttles and nth == run.count - 1:
        log_throttle(shared, event, RecordType.THROTTLE, task)
    ring = _ring(run)
    if ring is None or not ring.size:
        return
    delay = run.delay(nth)
    time = min(segment.start + delay, segment.end)
    plan = plan_for(shared, run.sampler, task)
    if made := plan.record(run.index + nth, time, run.period, segment.runtime + delay):
        shared.stats.samples_built += 1
        if output.write(shared, event, made[0], task, task.cpu, made[1]):
            ring.note_samples(event, task, made[1] + event.time_offset, 1)


def _write_run(shared: Shared, run: Run, segment: Segment, ring: Ring) -> None:
    """The only writer of its ring in this segment."""
    nth, plain = 0, run.count - run.throttles
    while plain - nth >= FEW:
        if saturated(shared, run.sampler, [segment.task]):
            lose(run.sampler.event, plain - nth)
            nth = plain
            break
        plan = plan_for(shared, run.sampler, segment.task)
        batched = _can_batch(plan, ring) and not ring.pending_lost and run.rate
        made = _write_batch(plan, run, nth, plain - nth, segment, ring) if batched else 0
        if not made:
            _write_one(shared, run, nth, segment)
        nth += made or 1
    for rest in range(nth, run.count):
        _write_one(shared, run, rest, segment)


def _write_batch(plan: Plan, run: Run, nth: int, count: int, segment: Segment, ring: Ring) -> int:
    from perffs.core import batch

    fitting = ring.free() // plan.min_size
    if _repeats_over_itself(plan, ring) and count > fitting + 1:
        count -= fitting + 1
        ring.pass_over(plan.event, count * plan.min_size, count)
    else:
        count = min(count, fitting, max(FEW, _BATCH_BYTES // plan.max_size))
        if not count:
            return 0
        room, backward = ring.free(), ring.backward
        data, count = batch.build(plan, run, nth, count, segment.start, room, backward=backward)
        if not count:
            return 0
        ring.put(plan.event, data, count)
        plan.shared.stats.samples_built += count
    first_time = segment.start + run.delay(nth) + plan.event.time_offset
    ring.note_samples(plan.event, plan.task, first_time, count)
    return count
