"""Gathering the facts of one program: its opens, closes, refusals and crashes."""

from collections import Counter

from perffs import limits
from perffs.errors import PerfError, errno_name
from perffs.kernel import EventFile, Kernel, Past
from perffs.report.findings import findings, of_crashes
from perffs.report.model import EventReport, RefusalCount, Report
from perffs.report.picture import Mark, Picture, Span


class Recorder:
    """It can report at any time, on the events that are still open too.

    A `parent` is told all that this one is told, and so can report on several programs.
    """

    def __init__(
        self,
        kernel: Kernel,
        title: str,
        *,
        wants_picture: bool = False,
        parent: "Recorder | None" = None,
    ) -> None:
        self.title = title
        self._parent = parent
        self._kernel = kernel
        self._wants_picture = wants_picture
        self._began = kernel.world.now
        self._events: dict[int, EventFile | Past] = {}  # by id, in the order of their opening
        self._left_out = 0
        self._refusals: Counter[tuple[int, str, str | None]] = Counter()
        self._crashes: Counter[tuple[str, int]] = Counter()  # by name and signal

    def opened(self, file: EventFile) -> None:
        if self._parent:
            self._parent.opened(file)
        if len(self._events) >= limits.REPORTED_EVENTS:
            self._left_out += 1
            return
        self._events[file.id] = file
        if self._wants_picture:
            file.keep_marks()

    def closing(self, file: EventFile) -> None:
        """Comes before the release, which takes the inherited copies and their counts away."""
        if self._parent:
            self._parent.closing(file)
        if file.id in self._events:
            self._events[file.id] = file.past()

    def refused(self, error: PerfError) -> None:
        if self._parent:
            self._parent.refused(error)
        key = (error.code, error.reason, error.option)
        if key not in self._refusals and len(self._refusals) >= limits.REFUSALS:
            key = (error.code, "other reasons, past the limit of those that are kept", error.option)
        self._refusals[key] += 1

    def crashed(self, comm: str, signal: int) -> None:
        """A process that the program started has died of this signal."""
        if self._parent:
            self._parent.crashed(comm, signal)
        if (comm, signal) in self._crashes or len(self._crashes) < limits.CRASHES:
            self._crashes[comm, signal] += 1

    def _pasts(self) -> list[Past]:
        return [one if isinstance(one, Past) else one.past() for one in self._events.values()]

    def report(self) -> Report:
        pasts = self._pasts()
        return Report(
            events=tuple(map(_event_report, pasts)),
            refusals=tuple(
                RefusalCount(errno=errno_name(code), reason=reason, count=count, option=option)
                for (code, reason, option), count in self._refusals.items()
            ),
            findings=(*findings(pasts), *of_crashes(self._crashes)),
            events_left_out=self._left_out,
        )

    def picture(self) -> Picture:
        """It spans the time of the program's own events, and shows their rivals in that time."""
        pasts = self._pasts()
        spans = [
            Span(cpu, counter, perf_name, name, start, end)
            for cpu, timeline in enumerate(self._kernel.counter_spans())
            for counter, name, perf_name, start, end in timeline
        ]
        marks = [
            Mark(cpu, kind, past.perf_name, past.name, start, end, amount)
            for past in pasts
            for cpu, kind, start, end, amount in past.marks
        ]
        own: list[Span | Mark] = [*marks]
        own += [span for span in spans if span.name.startswith("@")]  # a program's are @PID.N
        # If its events never had a counter, the picture shows who did.
        start = min((bar.start for bar in own), default=self._began)
        end = max((bar.end for bar in own), default=self._kernel.world.now)
        spans = [
            span._replace(start=max(span.start, start), end=min(span.end, end))
            for span in spans
            if span.end > start and span.start < end
        ]
        return Picture(start, end, spans, marks, self._kernel.timeline_is_whole)


def _event_report(past: Past) -> EventReport:
    count = past.last_read or past.now
    return EventReport(
        event=past.perf_name,
        pid=past.tid,
        cpu=past.cpu,
        value=count.value,
        time_enabled=count.time_enabled,
        time_running=count.time_running,
        truth=count.truth,
        samples=past.samples,
        lost=past.lost,
        why=past.why,
        name=past.name,
        reads=past.reads,
    )
