"""What the kernel's side can tell about a tool, from how its events fared and how it read them.

A finding is an error only if the tool cannot have known that its numbers were wrong: it read a
counting event that had missed some of its time, and had not asked for the time fields.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from perffs.errors import signal_name
from perffs.kernel import Past, ShortRead
from perffs.report.model import CRASHED, Finding, Level
from perffs.report.text import percent
from perffs.text import format_cpu_list

_ASK_FOR_TIMES = "ask for PERF_FORMAT_TOTAL_TIME_ENABLED and _RUNNING"


class _Coverage:
    """A tool may rightly open one event for each CPU or core type, and add them up."""

    def __init__(self, events: Sequence[Past]) -> None:
        # For each task and kind, one event of each placement: a tool may open thousands alike.
        self._peers: dict[tuple[int, str], dict[tuple[str, int], Past]] = defaultdict(dict)
        for event in events:
            if event.now.time_enabled:  # or it was opened only to see whether it can be
                self._peers[event.tid, _kind(event)][event.pmu.name, event.cpu] = event

    def gaps(self, event: Past, cpus: Iterable[int]) -> list[int]:
        """Those CPUs on which no event of this kind could count its task."""
        peers = self._peers[event.tid, _kind(event)].values()
        return [cpu for cpu in cpus if not any(peer.can_count_on(cpu) for peer in peers)]


def _kind(event: Past) -> str:
    """Raw codes differ between core types, so all raw events of the cores pass for one kind."""
    if event.generic_name:
        return event.generic_name
    return "raw" if event.pmu.core else event.perf_name


def findings(events: Sequence[Past]) -> tuple[Finding, ...]:
    """Errors first. Events of one name with the same finding, as on each CPU, share it."""
    coverage = _Coverage(events)
    alike: dict[tuple[str, Level, str], list[Finding]] = defaultdict(list)
    for event in events:
        for finding in (*_of_reads(event, coverage), *_of_records(event), *_invented(event)):
            alike[finding.kind, finding.level, finding.event].append(finding)
    merged = [_merged(group) for group in alike.values()]
    return tuple(sorted(merged, key=lambda finding: finding.level != "error"))


def of_crashes(crashes: Mapping[tuple[str, int], int]) -> Iterator[Finding]:
    """`crashes` says how many processes of each name died of each signal."""
    for (comm, signal), count in crashes.items():
        who = "this process" if count == 1 else f"{count:,} processes of this name"
        text = f"{who} died of {signal_name(signal)}"
        yield Finding(kind=CRASHED, level="note", event=comm, text=text)


def _merged(group: list[Finding]) -> Finding:
    first, others = group[0], len(group) - 1
    more = f" (and {others} more event{'s' if others > 1 else ''} of this name)" if others else ""
    return Finding(kind=first.kind, level=first.level, event=first.event, text=first.text + more)


def _of_reads(event: Past, coverage: _Coverage) -> Iterator[Finding]:
    if event.read_as_eof:
        text = f"it was read as end of file: {event.why or 'it is in the error state'}"
        yield Finding(kind="pinned-error", level="note", event=event.perf_name, text=text)
    if (read := event.worst_read) is None:
        return
    blind = not read.had_times and not event.sampling
    level: Level = "error" if blind else "note"
    uncovered = coverage.gaps(event, read.absent_on)
    other_type = [cpu for cpu in uncovered if not event.pmu.covers(cpu)]
    if other_type and not event.sampling:
        text = (
            f"its task ran on CPU {format_cpu_list(other_type)}, which {event.pmu.name} does not"
            " cover, and no event of this kind was opened for that core type"
        )
        yield Finding(kind="one-core-type", level=level, event=event.perf_name, text=text)
    bound_elsewhere = len(uncovered) > len(other_type) and not event.sampling
    if read.starved or bound_elsewhere:
        if not read.counted.time_running:
            yield _never_ran(event, level)
        elif blind:
            yield _unscaled(event, read)


def _never_ran(event: Past, level: Level) -> Finding:
    text = "it was read, and had never had a counter" + (f": {event.why}" if event.why else "")
    if level == "error":
        text += f"; {_ASK_FOR_TIMES} to tell this from a count of 0"
    return Finding(kind="never-ran", level=level, event=event.perf_name, text=text)


def _unscaled(event: Past, read: ShortRead) -> Finding:
    value, truth, time_enabled, time_running = read.counted
    share = percent(time_running / time_enabled)
    true_count = f", when the true count was {truth:,}" if read.starved else ""
    text = f"it was read as {value:,}{true_count}, having run {share} of its time"
    text += f" ({event.why})" if event.why else ""
    text += f"; {_ASK_FOR_TIMES}, and scale"
    return Finding(kind="unscaled", level="error", event=event.perf_name, text=text)


def _invented(event: Past) -> Iterator[Finding]:
    """What a tool may have taken for the program's own behaviour."""
    texts = []
    if event.not_seen.branches:
        texts.append("the branch stacks of its samples are empty")
    if event.not_seen.accesses:
        texts.append("its samples have no addr, weight or data_src, and their raw data is invented")
    if texts:
        texts.append("a real task has true ones only in the events that --counts executed counts")
    if event.padding:
        texts.append("its trace is padding, and says nothing of what ran")
    if texts:
        yield Finding(kind="invented", level="note", event=event.perf_name, text="; ".join(texts))


def _of_records(event: Past) -> Iterator[Finding]:
    for kind, amount, text in (
        ("lost", event.lost, "records were lost: {:,}"),
        ("unread", event.unread, "{:,} bytes of records were still in its ring at the end"),
        ("throttled", event.throttles, "times that its sampling was throttled: {:,}"),
        ("truncated", event.truncations, "times that its AUX area was full: {:,}"),
    ):
        if amount:
            yield Finding(kind=kind, level="note", event=event.perf_name, text=text.format(amount))
