"""A report as one page that needs no network, with a picture of who held each counter when.

Names come from the program under test. They reach the page only as escaped text, or as JSON that
the script paints on a canvas, and the page's policy lets no other script run.
"""

import base64
import hashlib
from collections.abc import Iterable
from html import escape
from importlib import resources

import msgspec

from perffs.report import text
from perffs.report.model import Report
from perffs.report.picture import Mark, Picture, Span
from perffs.text import NS_PER_S, printable

_OPEN_CPUS = 8  # the others start folded
_SUMMARY_EVENTS = 6


def _text(value: object) -> str:
    return escape(printable(str(value)))


def _list(title: str, items: Iterable[tuple[str, str]]) -> str:
    """Each item is a class and a text."""
    rows = "".join(f'<li class="{kind}">{_text(line)}</li>' for kind, line in items)
    return f"<h2>{title}</h2>" + (f"<ul>{rows}</ul>" if rows else "<p>None.</p>")


def _events(report: Report) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"

    if not report.events:
        return "<h2>Events</h2><p>None.</p>"
    rows = "".join(row("td", [one.name, *text.cells(one)]) for one in report.events)
    head = row("th", ["name", *text.HEADINGS])
    more = f"<p>And {report.events_left_out:,} more.</p>" if report.events_left_out else ""
    return f'<h2>Events</h2><div class="scroll"><table>{head}{rows}</table></div>{more}'


class _Drawing:
    """A picture in the script's terms. Events of one perf name share a colour."""

    def __init__(self, picture: Picture) -> None:
        self._origin = picture.start
        self.events: dict[str, int] = {}  # each with its number
        self.names: dict[str, int] = {}
        # For each CPU and lane, its bars: start, end, event, name and amount.
        self.cpus: dict[int, dict[str, list[list[int]]]] = {}
        for span in sorted(picture.spans, key=_by_counter):
            pmu, _, counter = span.counter.partition(" ")
            self._add(span, f"{pmu} counter {counter}" if counter.isdigit() else span.counter, 0)
        for mark in sorted(picture.marks):
            lane = f"samples of {printable(mark.event)}" if mark.kind == "samples" else mark.kind
            self._add(mark, lane, mark.amount)

    def _add(self, bar: Span | Mark, lane: str, amount: int) -> None:
        event = self.events.setdefault(printable(bar.event), len(self.events))
        name = self.names.setdefault(printable(bar.name), len(self.names))
        lanes = self.cpus.setdefault(bar.cpu, {})
        times = [bar.start - self._origin, bar.end - self._origin]
        lanes.setdefault(lane, []).append([*times, event, name, amount])

    def summary(self, cpu: int) -> str:
        events = list(self.events)
        numbers = sorted({bar[2] for bars in self.cpus[cpu].values() for bar in bars})
        left_out = len(numbers) - _SUMMARY_EVENTS
        more = f" and {left_out} more" if left_out > 0 else ""
        return ", ".join(events[number] for number in numbers[:_SUMMARY_EVENTS]) + more


def _by_counter(span: Span) -> tuple[str, int, str, int]:
    """Counter 10 comes after counter 9."""
    return span.counter.partition(" ")[0], len(span.counter), span.counter, span.start


def _picture(picture: Picture) -> str:
    drawing = _Drawing(picture)
    if not drawing.cpus:
        return "<h2>Counters</h2><p>No event held a counter or took a sample.</p>"
    content = {
        "length": max(1, picture.end - picture.start),
        "events": list(drawing.events),
        "names": list(drawing.names),
        "cpus": drawing.cpus,
    }
    data = msgspec.json.encode(content).decode()
    data = data.replace("<", "\\u003c")  # so that no name can end the element
    partial = "" if picture.complete else " Only the newest changes were kept."
    legend = "".join(f"<span>{_text(event)}</span> " for event in drawing.events)
    panels = "".join(
        f'<details data-cpu="{cpu}"{" open" if place < _OPEN_CPUS else ""}>'
        f"<summary>CPU {cpu} <small>{_text(drawing.summary(cpu))}</small></summary></details>"
        for place, cpu in enumerate(sorted(drawing.cpus))
    )
    return (
        f"<h2>Counters</h2><p>The axis starts at {picture.start / NS_PER_S:.6f} s of simulated"
        " time. Drag to move, turn the wheel with Ctrl to zoom, and double-click to see all."
        f'{partial}</p><p id="legend">{legend}</p>'
        f'<div id="picture"><canvas id="axis"></canvas>{panels}</div>'
        f'<div id="tip" hidden></div><script id="data" type="application/json">{data}</script>'
    )


def as_html(title: str, report: Report, picture: Picture) -> str:
    files = resources.files("perffs.report")
    style, script = ((files / name).read_text("utf-8") for name in ("page.css", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    return "\n".join(
        [
            '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            '<meta name="viewport" content="width=device-width">',
            f"<title>perffs: {_text(title)}</title><style>{style}</style></head><body>",
            f"<h1>perffs: <code>{_text(title)}</code></h1>",
            _list("Findings", ((one.level, str(one)) for one in report.findings)),
            _events(report),
            _list("Refusals", (("refusal", text.refusal_line(one)) for one in report.refusals)),
            _picture(picture),
            f"<script>{script}</script></body></html>\n",
        ]
    )
