"""Turning a segment's overflows into records, at a cost that follows what the ring can hold.

The result is always what writing each sample in order of time would give. There are three
short cuts to it: a full ring only counts its losses, the only writer of a ring builds its samples
in batches, and a ring that overwrites itself builds only those that it will keep.
"""

import itertools
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.kernel.arithmetic import NEVER
from perffs.kernel.event import Event
from perffs.kernel.ring.buffer import Ring
from perffs.kernel.ring.output import Output
from perffs.kernel.ring.wakeups import Overflows
from perffs.kernel.sampling.plan import Plan, Plans
from perffs.kernel.sampling.sampler import Run, Sampler
from perffs.kernel.stats import Stats
from perffs.world.task import Task
from perffs.world.workload import Location

FEW = 32  # below this many, records are made one by one
_MOST_ONE_BY_ONE = 1024  # in a segment
_BATCH_BYTES = 1 << 21
_ROOM_FOR_LOST = 64  # no LOST record is longer


class Segment(NamedTuple):
    """A span of constant rates on one CPU."""

    task: Task
    start: int
    end: int
    runtime: int  # the task's, at the start
    location: Location | None = None  # of all its samples, if an occurrence has said


def _ring_of(sampler: Sampler) -> Ring | None:
    return sampler.event.root.ring


def _can_batch(plan: Plan, ring: Ring) -> bool:
    # With records on both sides of the watermark, wake-ups depend on their order.
    straddles_watermark = plan.min_size <= ring.wakeups.watermark < plan.max_size
    return plan.choices is not None and not straddles_watermark


def _batch_limit(plan: Plan) -> int:
    return max(FEW, _BATCH_BYTES // plan.max_size)


def _overwrites_evenly(plan: Plan, ring: Ring) -> bool:
    """Whether it is known, without making them, which samples the ring will keep."""
    return ring.overwrite and plan.min_size == plan.max_size <= ring.size - _ROOM_FOR_LOST


def lose(event: Event, count: int) -> None:
    if (ring := event.root.ring) and ring.size:
        ring.lose(event, count)


class Delivery:
    def __init__(self, plans: Plans, output: Output, stats: Stats) -> None:
        self._plans = plans
        self._output = output
        self._stats = stats

    # Looking ahead

    def saturated(self, sampler: Sampler, tasks: Iterable[Task]) -> bool:
        """Whether no sample of these tasks can be written until someone reads the ring."""
        ring = _ring_of(sampler)
        if ring is None or not ring.size:
            return True
        if self._output.counts_every_record:
            return False
        free = ring.free() - (sampler.event.layout.lost_size if ring.pending_lost else 0)
        return all(free < self._plans.of(sampler, task).min_size for task in tasks)

    def segment_limit(self, sampler: Sampler, active: Sequence[Sampler], task: Task) -> int:
        """The most overflows of this sampler that one segment may hold."""
        ring = _ring_of(sampler)
        writers = [other for other in active if _ring_of(other) is ring]
        if ring is None or all(self.saturated(writer, [task]) for writer in writers):
            return NEVER
        if sampler.event.attr.sample_type & c.INSTANT_FIELDS:
            return 1  # its values are those of its own instant
        plan = self._plans.of(sampler, task)
        if len(writers) > 1 or not _can_batch(plan, ring):
            return _MOST_ONE_BY_ONE
        return NEVER if _overwrites_evenly(plan, ring) else _batch_limit(plan)

    # Writing

    def deliver(self, runs: Sequence[Run], segment: Segment) -> None:
        """Write the samples of runs that are in order of event id, and send their signals."""
        if self._output.counts_every_record:
            self._write_merged(runs, segment)
        else:
            by_ring: dict[Ring | None, list[Run]] = {}
            for run in runs:
                by_ring.setdefault(_ring_of(run.sampler), []).append(run)
            for ring, sharing in by_ring.items():
                if ring and len(sharing) == 1:
                    self._write_alone(sharing[0], segment, ring)
                else:
                    self._write_merged(sharing, segment)
        for run in runs:
            waitq = run.sampler.event.waitq
            if waitq.signals_overflows:
                addr = segment.location.addr if segment.location else 0
                waitq.overflowed(Overflows(segment.task, run.count, run.last, addr))

    def deliver_located(self, located: Sequence[tuple[Run, list[Location]]], task: Task) -> None:
        """As `deliver`, for overflows that come with their locations, and those with times."""
        samples = []
        for run, locations in located:
            plan, period = self._plans.of(run.sampler, task), run.period
            for location in locations:
                time = location.time or 0
                samples.append((time, plan.event, plan.record_at(location, time, period)))
        samples.sort(key=itemgetter(0))
        self._stats.samples_built += len(samples)
        for event, in_a_row in itertools.groupby(samples, itemgetter(1)):
            self._write_made(event, task, [(time, record) for time, _, record in in_a_row])
        for run, _ in located:
            waitq = run.sampler.event.waitq
            if waitq.signals_overflows:
                waitq.overflowed(Overflows(task, run.count, run.last, 0))

    def _write_made(self, event: Event, task: Task, samples: list[tuple[int, bytes]]) -> None:
        ring = event.root.ring
        assert ring is not None
        in_memory = reversed(samples) if ring.backward else samples
        data = b"".join([record for _, record in in_memory])
        has_news = ring.pending_lost or self._output.counts_every_record
        if len(data) <= min(ring.free(), ring.wakeups.watermark) and not has_news:
            self._stats.records_offered += len(samples)
            ring.put(event, data, len(samples))
            ring.note_samples(event, task, samples[0][0] + event.clock_offset, len(samples))
            return
        for time, record in samples:
            if self._output.write(event, record, task, task.cpu, time):
                ring.note_samples(event, task, time + event.clock_offset, 1)

    def _write_merged(self, runs: Sequence[Run], segment: Segment) -> None:
        """Several writers: in order of time, then of event id."""
        all_lost = all(self.saturated(run.sampler, [segment.task]) for run in runs)
        # The record that a throttle writes is short and may still fit. The LOST record before it
        # must then report exactly the earlier losses, so the last instant is taken one by one.
        last_instant_matters = any(run.throttles for run in runs)
        pending = []
        for order, run in enumerate(runs):
            ring, lost = _ring_of(run.sampler), 0
            if all_lost or ring is None or not ring.size:
                duration = segment.end - segment.start
                lost = run.before(duration) if last_instant_matters else run.count
                lose(run.sampler.event, lost)
            pending += [(run.delay(nth), order, nth) for nth in range(lost, run.count)]
        for _, order, nth in sorted(pending):
            self._write_one(runs[order], nth, segment)

    def _write_alone(self, run: Run, segment: Segment, ring: Ring) -> None:
        """The only writer of its ring in this segment."""
        nth = 0
        plain = run.count - 1 if run.throttles else run.count  # those with no record before them
        while plain - nth >= FEW:
            if self.saturated(run.sampler, [segment.task]):
                lose(run.sampler.event, plain - nth)
                nth = plain
                break
            plan = self._plans.of(run.sampler, segment.task)
            made = 0
            if _can_batch(plan, ring) and not ring.pending_lost and run.rate:
                made = self._write_batch(plan, run, nth, plain - nth, segment, ring)
            if not made:
                self._write_one(run, nth, segment)
            nth += made or 1
        for rest in range(nth, run.count):
            self._write_one(run, rest, segment)

    def _write_one(self, run: Run, nth: int, segment: Segment) -> None:
        """perf_event_output_forward, or _backward."""
        sampler, task = run.sampler, segment.task
        if run.throttles and nth == run.count - 1:
            sampler.throttle.log_engaged(task)
        event = sampler.event
        ring = event.root.ring
        if ring is None or not ring.size:
            return
        delay = run.delay(nth)
        due = min(segment.start + delay, segment.end)
        plan = self._plans.of(sampler, task)
        period, runtime = run.period_of(nth), segment.runtime + delay
        if made := plan.record(run.index + nth, due, period, runtime, segment.location):
            record, time = made
            self._stats.samples_built += 1
            if self._output.write(event, record, task, task.cpu, time):
                ring.note_samples(event, task, time + event.clock_offset, 1, due)

    def _write_batch(
        self, plan: Plan, run: Run, nth: int, count: int, segment: Segment, ring: Ring
    ) -> int:
        """Deal with some of `count` samples from the run's nth. Returns how many."""
        from perffs.kernel.sampling import batch

        fitting = ring.free() // plan.min_size
        if _overwrites_evenly(plan, ring) and count > fitting + 1:
            count -= fitting + 1
            ring.pass_over(plan.event, count * plan.min_size, count)
        else:
            count = min(count, fitting, _batch_limit(plan))
            if not count:
                return 0
            data, count = batch.build(
                plan, run, nth, count, segment.start, ring.free(), backward=ring.backward
            )
            if not count:
                return 0
            ring.put(plan.event, data, count)
            self._stats.samples_built += count
        first_time = segment.start + run.delay(nth) + plan.event.clock_offset
        ring.note_samples(plan.event, plan.task, first_time, count)
        return count
