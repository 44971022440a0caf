"""What became of an event, which Linux does not keep: the facts behind a report.

An event and its inherited copies share one `History`. Nothing here changes what the kernel does.
The counts of a busy path are plain additions, and the rest is done only for an event that has
missed some of its time.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from perffs import limits
from perffs.abi import constants as c
from perffs.world.activity import NO_DETAIL
from perffs.world.world import World

if TYPE_CHECKING:
    from perffs.kernel.event import Event, Totals

MarkKind = Literal["samples", "lost", "throttled"]
_BOTH_TIMES = c.FORMAT_TOTAL_TIME_ENABLED | c.FORMAT_TOTAL_TIME_RUNNING
_NOWHERE: frozenset[int] = frozenset()


class Crowding(NamedTuple):
    """A pass of the scheduler in which some group did not fit."""

    holders: tuple[Event, ...]  # of the PMU's counters, at that moment
    leaders: int  # the groups of the pass


class Absence(NamedTuple):
    """An event's task has gone to a CPU on which the event cannot count."""

    cpu: int
    time_enabled: int  # the event's, at the time


class Shortfall(NamedTuple):
    """A read that came after the event had missed some of its time."""

    totals: Totals
    had_times: bool  # so the reader could tell
    absent_on: frozenset[int]


class Mark(NamedTuple):
    """So many samples, lost records or throttlings fell in this time."""

    cpu: int
    kind: MarkKind
    start: int
    end: int
    amount: int


class Marks:
    """When things happened. Neighbours merge as they grow many, so the memory is bounded."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._resolution = 1000  # ns
        self._marks: dict[tuple[int, MarkKind, int], Mark] = {}

    def __iter__(self) -> Iterator[Mark]:
        return iter(self._marks.values())

    def add(self, event: Event, kind: MarkKind, amount: int, start: int | None = None) -> None:
        cpu = event.task.cpu if event.task else self._world.cpus[event.cpu]
        now = cpu.drawn_time
        if start is None:
            start = end = now
        elif cpu.latest_overtime and cpu.latest_overtime.stop == now:
            # The records' own times stood still, so all we know is the piece of work they fell in.
            start, end = cpu.latest_overtime.start, now
        else:
            start += cpu.overtime
            end = start if amount == 1 else max(start, now)
        self._merge(Mark(cpu.index, kind, start, end, amount))
        while len(self._marks) > limits.MARKS + 3 * len(self._world.cpus):
            self._resolution *= 2
            marks, self._marks = self._marks, {}
            for mark in marks.values():
                self._merge(mark)

    def _merge(self, mark: Mark) -> None:
        key = (mark.cpu, mark.kind, mark.start // self._resolution)
        if old := self._marks.get(key):
            start, end = min(old.start, mark.start), max(old.end, mark.end)
            mark = Mark(mark.cpu, mark.kind, start, end, old.amount + mark.amount)
        self._marks[key] = mark


class History:
    def __init__(self) -> None:
        self.was_enabled = False
        self.reads = 0
        self.last_read: Totals | None = None
        # The worst is the latest that the reader could not have noticed, or else the latest.
        self.worst_read: Shortfall | None = None
        self.read_as_eof = False
        self.crowding: tuple[Crowding, Event] | None = None  # and the copy that met it
        self.absent_on = _NOWHERE  # CPUs on which its task ran, and it could not count
        self.samples = 0
        self.throttles = 0
        self.truncations = 0  # times that its AUX area was full
        self.padding = 0  # the bytes that stood in for a trace
        self.not_seen = NO_DETAIL  # what samples of a real task should have had, and left empty
        self.unread = 0  # bytes that were in its ring when that was unmapped
        self.marks: Marks | None = None  # only if someone wants a picture

    def note_read(self, event: Event, read_format: int) -> None:
        """A program has read the event, through a descriptor that has this read_format."""
        self.reads += 1
        self.last_read = totals = event.totals()
        if not totals.fell_short:
            return
        for copy in event.family():
            self.review(copy)
        had_times = read_format & _BOTH_TIMES == _BOTH_TIMES
        read = Shortfall(totals, had_times, self.absent_on)
        if self.worst_read is None or _gravity(read) >= _gravity(self.worst_read):
            self.worst_read = read

    def note_throttle(self, event: Event) -> None:
        self.throttles += 1
        if self.marks:
            self.marks.add(event, "throttled", 1)

    def note_place(self, event: Event, absent_on: int | None) -> None:
        """Its rate has been looked up, and it cannot count on the CPU `absent_on`, if any."""
        self._review_absence(event)
        if absent_on is not None:
            event.absence = Absence(absent_on, event.tally.time_enabled)
        else:
            event.absence = None

    def review(self, event: Event) -> None:
        """Keep why one copy has missed time, if it has. Comes before it leaves its context."""
        tally = event.tally
        self._review_absence(event)
        if tally.truth > tally.count and (crowding := event.pmu_ctx.crowding):
            self.crowding = (crowding, event)

    def _review_absence(self, event: Event) -> None:
        if event.absence and event.tally.time_enabled > event.absence.time_enabled:
            self.absent_on |= {event.absence.cpu}


def _gravity(read: Shortfall) -> tuple[bool, bool]:
    return not read.had_times, read.totals.starved
