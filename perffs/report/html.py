"""A report as one page that needs no network, with a picture of who held each counter when.

Names come from the program under test. They reach the page only as escaped text, or as JSON that
the script paints on a canvas, and the page's policy lets no other script run.
"""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources

import msgspec

from perffs.report import text
from perffs.report.model import Report
from perffs.report.picture import Picture
from perffs.text import format_duration, printable

_OPEN_CPUS = 8  # the others start folded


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


def _lanes(picture: Picture) -> tuple[list[str], dict[int, dict[str, list[list[int]]]]]:
    """The events' names, and for each CPU and lane its bars: start, end, event and amount."""
    numbers: dict[str, int] = {}
    cpus: dict[int, dict[str, list[list[int]]]] = {}
    held = [(*span, 0) for span in sorted(picture.spans)]
    for cpu, lane, event, start, end, amount in [*held, *sorted(picture.marks)]:
        number = numbers.setdefault(printable(event), len(numbers))
        bar = [start - picture.start, end - picture.start, number, amount]
        cpus.setdefault(cpu, {}).setdefault(lane, []).append(bar)
    return list(numbers), cpus


def _picture(picture: Picture) -> str:
    names, cpus = _lanes(picture)
    if not cpus:
        return "<h2>Counters</h2><p>No event held a counter or took a sample.</p>"
    length = max(1, picture.end - picture.start)
    data = msgspec.json.encode({"length": length, "names": names, "cpus": cpus}).decode()
    data = data.replace("<", "\\u003c")  # so that no name can end the element
    partial = "" if picture.complete else " Only the newest changes were kept."
    panels = "".join(
        f'<details data-cpu="{cpu}"{" open" if place < _OPEN_CPUS else ""}>'
        f"<summary>CPU {cpu} <small>{_text(_summary(names, cpus[cpu]))}</small></summary></details>"
        for place, cpu in enumerate(sorted(cpus))
    )
    return (
        f"<h2>Counters</h2><p>From {format_duration(picture.start)} of simulated time. Drag to"
        " move, turn the wheel with Ctrl to zoom, and double-click to see all."
        f'{partial}</p><div id="picture"><canvas id="axis"></canvas>{panels}</div>'
        f'<div id="tip" hidden></div><script id="data" type="application/json">{data}</script>'
    )


def _summary(names: Sequence[str], lanes: dict[str, list[list[int]]]) -> str:
    present = list(dict.fromkeys(names[bar[2]] for bars in lanes.values() for bar in bars))
    return ", ".join(present[:4]) + (f" and {len(present) - 4} more" if len(present) > 4 else "")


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
