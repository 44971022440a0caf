"""A report as plain text."""

from collections.abc import Sequence

from perffs.report.model import EventReport, RefusalCount, Report
from perffs.text import printable

HEADINGS = ("event", "pid", "cpu", "value", "truth", "ran", "samples", "lost", "why")
_LEFT_ALIGNED = ("event", "why")


def percent(share: float | None) -> str:
    """Rounding never hides a shortfall, nor the little time that an event did have."""
    if share is None:
        return "-"
    if 0 < share < 1:
        return f"{min(max(share, 0.001), 0.999):.1%}"
    return f"{share:.0%}"


def cells(event: EventReport) -> list[str]:
    """One under each of HEADINGS."""
    return [
        event.event,
        "-" if event.pid < 0 else str(event.pid),
        "-" if event.cpu < 0 else str(event.cpu),
        f"{event.value:,}",
        f"{event.truth:,}",
        percent(event.share),
        f"{event.samples:,}",
        f"{event.lost:,}",
        event.why or "",
    ]


def refusal_line(refusal: RefusalCount) -> str:
    times = f" ({refusal.count} times)" if refusal.count > 1 else ""
    return f"{refusal.errno}: {refusal.reason}{times}"


def _table(events: Sequence[EventReport]) -> list[str]:
    rows = [[heading.upper() for heading in HEADINGS], *map(cells, events)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligners = [str.ljust if heading in _LEFT_ALIGNED else str.rjust for heading in HEADINGS]
    lines = []
    for row in rows:
        columns = zip(aligners, row, widths, strict=True)
        lines.append("  ".join(align(cell, width) for align, cell, width in columns).rstrip())
    return lines


def section(title: str, lines: Sequence[str]) -> str:
    if not lines:
        return f"{title}: none\n"
    return f"{title}:\n" + "".join(f"  {printable(line)}\n" for line in lines)


def as_text(report: Report, most_events: int | None = None) -> str:
    """The findings come last, where a terminal leaves them in sight."""
    events = report.events[:most_events]
    table = _table(events) if events else []
    if left_out := len(report.events) - len(events) + report.events_left_out:
        table.append(f"and {left_out:,} more")
    return (
        section("events", table)
        + section("refusals", [refusal_line(refusal) for refusal in report.refusals])
        + section("findings", [str(finding) for finding in report.findings])
    )


def last_line(report: Report, *, written: bool) -> str | None:
    """What a run says at its end on a terminal, if there is something that must not be missed."""
    parts = []
    if errors := report.errors:
        more = f" and {len(errors) - 1} more" if len(errors) > 1 else ""
        advice = "the report has the details" if written else "--report - has the details"
        parts.append(f"a count was misread ({errors[0].kind}: {errors[0].event}{more}); {advice}")
    if options := sorted({one.option for one in report.refusals if one.option}):
        parts.append(f"a call was refused that {' or '.join(options)} would allow")
    return printable("; also, ".join(parts)) if parts else None
