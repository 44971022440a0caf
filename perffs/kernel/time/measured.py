"""Stretches whose hardware events were measured, and do not follow from a rate.

Such a workload is like a real PMU. It is told when the next overflows are due (`outlook`), and
ends a stretch wherever the kernel has something to decide: at a timer, or at an overflow that
changes something. Within a stretch the same events therefore hold the counters throughout, and
each sample is taken where the workload saw that very event.

Timers follow the workload's own clock and not the CPU's, which depends on when the host happened
to run the thread. So rotation and frequency mode repeat from run to run.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.kernel.arithmetic import NEVER, ceil_div, next_multiple
from perffs.kernel.event import ACTIVE, UNIT, Event
from perffs.kernel.pmu import Overflow
from perffs.kernel.sampling.sampler import Run, Sampler
from perffs.kernel.time.engine import Engine
from perffs.world.activity import AccessFilter, BranchFilter
from perffs.world.workload import USER, Location, Measurement


class NextOverflow(NamedTuple):
    source: str
    accesses: AccessFilter | None
    after: int  # this many more events
    period: int  # the later ones follow at this distance; 0 if the stretch must end at this one


class Outlook(NamedTuple):
    """What a workload that measures must look out for, until the next change."""

    overflows: list[NextOverflow]  # of the hardware events that have no rate
    cpu_time: int | None  # after this much, the stretch must end
    branch_filters: list[BranchFilter]  # of the events that hold a counter now


@contextmanager
def _on_own_clock(engine: Engine, clock: int) -> Iterator[None]:
    offset = engine.work - clock
    engine.work = clock
    try:
        yield
    finally:
        engine.work += offset


def _counts_user_mode(event: Event) -> bool:
    """Only user mode is measured."""
    return event.pmu_ctx.pmu.task_context and USER in event.pmu.modes(event.attr)


def _next_timer(engine: Engine) -> int:
    """A sampler with no rate cannot tell in advance that it will need the tick."""
    timer = engine.next_timer()
    if any(sampler.frequency for sampler in engine.scheduler.samplers):
        return min(timer, next_multiple(engine.work, engine.world.tick))
    return timer


def _overflows_matter(sampler: Sampler) -> bool:
    event = sampler.event
    return not sampler.muted and bool(
        event.root.ring or event.waitq.signals_overflows or sampler.uneven or sampler.budget
    )


def _next_overflow(sampler: Sampler) -> NextOverflow:
    event = sampler.event
    reads = event.attr.sample_type & c.INSTANT_FIELDS  # the values of its own instant
    ends_stretch = event.waitq.signals_overflows or reads or sampler.uneven or sampler.budget
    after = ceil_div(sampler.due - sampler.progress, UNIT)
    period = 0 if ends_stretch else sampler.stride // UNIT
    return NextOverflow(event.source, event.pmu.detail(event).accesses, after, period)


def outlook(engine: Engine, clock: int) -> Outlook:
    """For the task that has the engine's CPU."""
    overflows = []
    with _on_own_clock(engine, clock):
        end = _next_timer(engine)
        for sampler in filter(_overflows_matter, engine.scheduler.samplers):
            if sampler.rate:
                end = min(end, sampler.time_of(0, clock))
            elif sampler.kind is Overflow.COUNTER and _counts_user_mode(sampler.event):
                overflows.append(_next_overflow(sampler))
    details = (one.event.pmu.detail(one.event) for one in engine.scheduler.samplers)
    filters = [detail.branches for detail in details if detail.branches]
    return Outlook(overflows, None if end == NEVER else end - clock, filters)


def run(engine: Engine, events: list[Event], cpu_time: int, measured: Measurement) -> None:
    """Count a stretch of the task that has the engine's CPU. `events` are those that see it."""
    sampled = []
    for event in sorted(events, key=attrgetter("id")):
        count = measured.count(event.source, event.pmu.detail(event).accesses)
        if count and event.pmu.covers(engine.cpu.index) and _counts_user_mode(event):
            event.credit(count * UNIT)
            if event.sampler and event.state is ACTIVE:
                sampled.append((event.sampler, count))

    began, ended = measured.clock
    with _on_own_clock(engine, began):
        # The stretch ends with the instruction during which a timer fell due. That instruction
        # still belongs to the events from before the timer.
        timer = _next_timer(engine)
        before_timer = min(cpu_time, timer - began - 1)
        engine.run(before_timer)
        runs: list[Run] = []
        for sampler, count in sampled:
            if sampler.event.state is ACTIVE:
                runs += sampler.count_measured(ended, count, engine.world.tick)
        if runs:
            engine.overflow_at([(run, _locations(run, measured)) for run in runs])
        engine.run(cpu_time - before_timer)
    if not cpu_time and timer <= ended:
        # On a manual clock the code takes no time, but events must still take turns at it.
        with _on_own_clock(engine, timer):
            engine.tick()
            engine.rotate()
    for event in events:
        event.update_user_page()


def _locations(run: Run, measured: Measurement) -> list[Location]:
    event = run.sampler.event
    if not (event.root.ring and event.root.ring.size):
        return []
    first, period = ceil_div(run.left, UNIT), run.stride // UNIT
    events = range(first, first + run.count * period, period)
    return measured.locate(event.source, event.pmu.detail(event).accesses, events)
