"""An event's `History`, as plain values that outlive the event."""

from typing import NamedTuple

from perffs.kernel.event import UNIT, Event, Totals
from perffs.kernel.explain import beyond_rotation, some_of
from perffs.kernel.history import Crowding, Mark, Shortfall
from perffs.kernel.naming import generic_name
from perffs.kernel.pmu import Pmu
from perffs.text import U64, format_cpu_list
from perffs.world.activity import Detail

_MOST_NAMES = 6


class Count(NamedTuple):
    value: int
    truth: int
    time_enabled: int
    time_running: int


class ShortRead(NamedTuple):
    """A read that came after the event had missed some of its time."""

    counted: Count
    had_times: bool  # so the reader could tell
    starved: bool  # it lacked a counter while there was something to count
    absent_on: frozenset[int]  # its task ran on these CPUs, where it cannot count


class Past(NamedTuple):
    """What has become of an event, summed over its inherited copies."""

    name: str
    perf_name: str
    generic_name: str | None
    pmu: Pmu  # that of its group
    tid: int
    cpu: int
    sampling: bool
    now: Count
    reads: int  # by a program; a look through the tree is not one
    last_read: Count | None
    worst_read: ShortRead | None
    read_as_eof: bool
    samples: int
    lost: int
    throttles: int
    unread: int  # bytes
    truncations: int  # of its trace
    padding: int  # the bytes that stood in for a trace
    not_seen: Detail  # what its samples of real tasks left empty
    why: str | None  # it did not run all the time
    marks: tuple[Mark, ...]

    def can_count_on(self, cpu: int) -> bool:
        return self.cpu in (-1, cpu) and self.pmu.covers(cpu)


def _count(totals: Totals) -> Count:
    value, truth, time_enabled, time_running = totals
    return Count(value // UNIT & U64, truth // UNIT & U64, time_enabled, time_running)


def _short_read(read: Shortfall) -> ShortRead:
    return ShortRead(_count(read.totals), read.had_times, read.totals.starved, read.absent_on)


def past_of(event: Event) -> Past:
    """For an event that was opened, and is up to date."""
    history = event.history
    event.pmu.update(event, commit=False)
    totals = event.totals()
    for copy in event.family():
        history.review(copy)
    return Past(
        name=repr(event),
        perf_name=event.perf_name,
        generic_name=generic_name(event.attr, event.source),
        pmu=event.pmu_ctx.pmu,
        tid=event.task.tid if event.task else -1,
        cpu=event.cpu,
        sampling=event.sampler is not None,
        now=_count(totals),
        reads=history.reads,
        last_read=history.last_read and _count(history.last_read),
        worst_read=history.worst_read and _short_read(history.worst_read),
        read_as_eof=history.read_as_eof,
        samples=history.samples,
        lost=event.lost,
        throttles=history.throttles,
        unread=history.unread + (event.ring.unread if event.ring and event.mmap_count else 0),
        truncations=history.truncations,
        padding=history.padding,
        not_seen=history.not_seen,
        why=_why(event, totals),
        marks=tuple(history.marks or ()),
    )


def _why(event: Event, totals: Totals) -> str | None:
    history, pmu = event.history, event.pmu_ctx.pmu
    reasons = []
    if history.crowding:
        reasons.append(_crowded_out(*history.crowding))
    if absent_on := history.absent_on:
        cpus = f"CPU{'s' if len(absent_on) > 1 else ''} {format_cpu_list(absent_on)}"
        if event.cpu == -1 or not pmu.covers(event.cpu):
            reasons.append(f"its task ran on {cpus}, which {pmu.name} does not cover")
        else:
            reasons.append(f"it is bound to CPU {event.cpu}, and its task ran on {cpus}")
    if not reasons and totals.fell_short and (obstacle := event.pmu.obstacle(event)):
        reasons.append(obstacle)
    if history.throttles:
        reasons.append("it was throttled, having passed perf_event_max_sample_rate")
    if not reasons and not totals.time_enabled and not history.was_enabled:
        return "it was never enabled"
    return "; ".join(reasons) or None


def _crowded_out(crowding: Crowding, event: Event) -> str:
    leader, pmu, counters = event.leader, event.pmu_ctx.pmu, event.pmu_ctx.pmu.num_counters
    staying = beyond_rotation(crowding.holders, event)
    names = list(dict.fromkeys(map(repr, staying)))
    held = f"{len(staying)} of the {counters} counters held by {some_of(names, _MOST_NAMES)}"
    if leader.attr.pinned:
        return f"its pinned group did not fit, with {held}" if staying else "it did not fit"
    if exclusive := next((one for one in crowding.holders if one.leader.attr.exclusive), None):
        return f"the exclusive group of {exclusive.leader} had {pmu.name} to itself"
    members = [one for one in leader.group() if one.pmu is pmu]
    if staying and not pmu.fits([*staying, *members]):
        return f"its group of {len(members)} cannot fit, with {held}"
    others = crowding.leaders - 1
    shares = f"shares {counters} counters with {others} other group{'' if others == 1 else 's'}"
    return f"{shares}, with {held}" if staying else shares
