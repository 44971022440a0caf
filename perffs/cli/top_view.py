"""The screen of `perffs top`, as lines of styled text."""

import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from perffs.report.overview import CpuOverview, EventOverview, Overview
from perffs.report.text import percent
from perffs.text import NS_PER_S, format_cpu_list, printable

_BAR = 10
_EVENT_HEADINGS = ("NAME", "EVENT", "STATE", "SHARE", "RING", "WHY")
_WAITING = ("ERROR", "INACTIVE")
_MOST_CPU_LIST = 16  # characters
_STATE_STYLES = {"ACTIVE": "green", "INACTIVE": "yellow", "ERROR": "red"}

Cell = str | tuple[str, str]  # a text, perhaps with a style
Row = Sequence[Cell]


class Screen(NamedTuple):
    lines: list[Text]
    pages: int  # that its longer table needs


def _plain(cell: Cell) -> str:
    return printable(cell if isinstance(cell, str) else cell[0])


def _table(headings: Row, rows: Sequence[Row], room: int | None, page: int) -> Screen:
    """At most `room` lines. A table that has no such page shows its last."""
    size = max(1, len(rows) if room is None or len(rows) < room else room - 2)
    pages = max(1, math.ceil(len(rows) / size))
    first = min(page, pages - 1) * size
    shown = rows[first : first + size]
    table = [[(_plain(heading), "bold") for heading in headings], *shown]
    widths = [max(cell_len(_plain(cell)) for cell in column) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        line = Text()
        for cell, width in zip(row, widths, strict=True):
            line.append(_plain(cell), None if isinstance(cell, str) else cell[1])
            line.append(" " * (width - cell_len(_plain(cell)) + 2))
        line.rstrip()
        lines.append(line)
    if len(shown) < len(rows):
        place = f"rows {first + 1} to {first + len(shown)} of {len(rows)}"
        lines.append(Text(f"{place}; space and b turn the page", "dim"))
    return Screen(lines, pages)


def _cpu_rows(cpus: Sequence[CpuOverview]) -> list[Row]:
    """CPUs that look alike share a row, and those whose counters are in use come first."""
    alike: dict[tuple[str, str], list[int]] = {}
    for cpu in sorted(cpus, key=lambda cpu: not any(pmu.owners for pmu in cpu.pmus)):
        counters = "; ".join(
            " ".join([f"{pmu.name} {len(pmu.owners)}/{pmu.counters}", *pmu.owners])
            for pmu in cpu.pmus
        )
        alike.setdefault((cpu.task, counters), []).append(cpu.index)
    rows: list[Row] = []
    for (task, counters), indexes in alike.items():
        listed = format_cpu_list(indexes)
        if len(listed) > _MOST_CPU_LIST:
            listed = f"{indexes[0]} and {len(indexes) - 1} more"
        rows.append([listed, (task, "dim" if task in ("idle", "offline") else ""), counters])
    return rows


def _share(event: EventOverview, before: EventOverview | None) -> float | None:
    """Since the last look, if it has been enabled since then, and else since it was opened."""
    enabled, running = event.time_enabled, event.time_running
    if before and enabled > before.time_enabled:
        enabled, running = enabled - before.time_enabled, running - before.time_running
    return running / enabled if enabled else None


def _event_row(event: EventOverview, before: EventOverview | None, wide: bool) -> Row:
    share = _share(event, before)
    bar = ("█" * round((share or 0) * _BAR)).ljust(_BAR, "·") + " " if wide else ""
    ring = "-" if event.ring_fill is None else f"{event.ring_fill:.0%}"
    if event.lost:
        ring += f" lost {event.lost}"
    return [
        event.name,
        event.event,
        (event.state.lower(), _STATE_STYLES.get(event.state, "dim")),
        bar + percent(share),
        (ring, "red" if event.lost else ""),
        event.why or _place(event),
    ]


def _place(event: EventOverview) -> str:
    cpu = f"CPU {event.cpu}"
    return f"on counter {event.counter} of {cpu}" if event.counter else f"on {cpu}"


def _reasons(events: Sequence[EventOverview], width: int, room: int) -> list[Text]:
    """Why events wait, in full, since the table's last column is cut at the screen's edge."""
    names: dict[str, list[str]] = {}
    for event in events:
        if event.why and event.state in _WAITING:
            names.setdefault(event.why, []).append(event.name)
    lines: list[str] = []
    for why, (first, *others) in names.items():
        who = f"{first} and {len(others)} more" if others else first
        lines += textwrap.wrap(printable(f"{who}: {why}"), width, subsequent_indent="  ")
    return [Text(line) for line in ["", *lines][:room]] if lines else []


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def screen(
    now: Overview, before: Overview | None, width: int, height: int | None, page: int = 0
) -> Screen:
    """With a `height`, it fits a terminal of that size. Without, nothing is left out."""
    earlier = {event.id: event for event in before.events} if before else {}
    waiting_first = sorted(now.events, key=lambda event: event.state not in _WAITING)
    fits = height is None or len(now.events) < height // 2
    cpu_rows = _cpu_rows(now.cpus)
    event_rows = [
        _event_row(event, earlier.get(event.id), wide=width >= 110)
        for event in (now.events if fits else waiting_first)
    ]
    cpu_room = event_room = None
    reasons = []
    if height is not None:
        room = height - 3  # the title and two blank lines
        cpu_room = min(len(cpu_rows) + 1, max(room // 3, room - len(event_rows) - 1))
        spare = room - cpu_room - len(event_rows) - 1
        reasons = _reasons(now.events, width, max(spare, room // 3))
        event_room = room - cpu_room - len(reasons)
    title = (
        f"{now.machine}: {_counted(len(now.cpus), 'CPU')}, {_counted(len(now.events), 'event')},"
        f" at {now.time / NS_PER_S:.3f} s on a {now.clock} clock"
    )
    cpus = _table(["CPU", "TASK", "COUNTERS"], cpu_rows, cpu_room, page)
    events = _table(_EVENT_HEADINGS, event_rows, event_room, page)
    lines = [Text(printable(title), "bold"), Text(), *cpus.lines, Text(), *events.lines, *reasons]
    if height is not None:
        for line in lines:
            line.truncate(width, overflow="ellipsis")
    return Screen(lines[:height], max(cpus.pages, events.pages))
