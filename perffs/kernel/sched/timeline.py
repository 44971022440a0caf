"""Which event held which counter when, for Perfetto."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from perffs.kernel.arithmetic import ceil_div
from perffs.world.task import Cpu

Holder = tuple[str | None, str, str]  # a counter, the event's name, and its name in perf
Holders = tuple[Holder, ...]


class Span(NamedTuple):
    """An event held a counter for this time."""

    counter: str
    name: str
    perf_name: str
    start: int
    end: int


class Change(NamedTuple):
    time: int
    pmu: str
    holders: Holders

    def newest_first(self) -> Iterator["Change"]:
        yield self


class Repeat(NamedTuple):
    """Skipped time, in which one period's changes came again and again."""

    pattern: Sequence[Change]
    period: int
    start: int
    end: int

    def newest_first(self) -> Iterator[Change]:
        if not self.pattern:
            return
        # Start with the first repetition that begins at or after the end, and go back.
        shift = ceil_div(self.end - self.pattern[0].time, self.period) * self.period
        while self.pattern[-1].time + shift > self.start:
            for change in reversed(self.pattern):
                if self.start < change.time + shift <= self.end:
                    yield change._replace(time=change.time + shift)
            shift -= self.period


class Timeline:
    """One CPU's newest changes, by its `drawn_time`."""

    def __init__(self, cpu: Cpu, capacity: int) -> None:
        self._cpu = cpu
        self.capacity = capacity
        self.entries: deque[Change | Repeat] = deque(maxlen=capacity)
        self._holders: dict[str, Holders] = {}

    def note(self, pmu: str, holders: Holders) -> None:
        if self._holders.get(pmu, ()) != holders:
            self._holders[pmu] = holders
            self.entries.append(Change(self._cpu.drawn_time, pmu, holders))

    def since(self, time: int) -> list[Change]:
        changes = []
        for entry in reversed(self.entries):
            if isinstance(entry, Repeat) or entry.time <= time:
                break
            changes.append(entry)
        return changes[::-1]

    def _newest(self) -> list[Change]:
        changes: list[Change] = []
        for entry in reversed(self.entries):
            for change in entry.newest_first():
                changes.append(change)
                if len(changes) == self.capacity:
                    return changes[::-1]
        return changes[::-1]

    @property
    def is_whole(self) -> bool:
        return len(self._newest()) < self.capacity

    def spans(self) -> Iterator[Span]:
        open_since: dict[str, dict[Holder, int]] = {}
        ending = [Change(self._cpu.drawn_time, pmu, ()) for pmu in self._holders]
        for time, pmu, holders in self._newest() + ending:
            before = open_since.get(pmu, {})
            open_since[pmu] = {holder: before.pop(holder, time) for holder in holders}
            for (counter, name, perf_name), start in before.items():
                if start < time:
                    yield Span(f"{pmu} {counter}", name, perf_name, start, time)


def chrome_trace(timelines: Sequence[Timeline]) -> dict[str, Any]:
    """The Trace Event format, with a process for each CPU and a thread for each counter."""
    events: list[dict[str, Any]] = []
    thread_ids: dict[tuple[int, str], int] = {}

    def name(kind: str, pid: int, tid: int, text: str) -> None:
        events.append({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": text}})

    for cpu, timeline in enumerate(timelines):
        spans = sorted(timeline.spans(), key=lambda span: (span.counter, span.start))
        pid = cpu + 1
        if spans:
            name("process_name", pid, pid, f"CPU {cpu}")
        for counter, event, perf_name, start, end in spans:
            if (cpu, counter) not in thread_ids:
                thread_ids[cpu, counter] = len(timelines) + 1 + len(thread_ids)
                name("thread_name", pid, thread_ids[cpu, counter], counter)
            times = {"ts": start / 1000, "dur": (end - start) / 1000}
            where = {"pid": pid, "tid": thread_ids[cpu, counter]}
            args = {"cpu": cpu, "counter": counter}
            # A user who made a slot chose its name. A program's is only a number.
            label = f"{perf_name} {event}" if event.startswith("@") else event
            events.append(
                {"ph": "X", "name": label, "cat": perf_name, **times, **where, "args": args}
            )
    return {"displayTimeUnit": "ns", "traceEvents": events}
