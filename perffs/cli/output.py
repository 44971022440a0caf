"""Tables, for people or as JSON."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

from perffs.text import printable, readable

_GAP = "  "

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead.")


def print_json(data: object) -> None:
    click.echo(readable(json.dumps(data, indent=2, ensure_ascii=False)))


def styled(text: str, **style: Any) -> str:
    plain = os.environ.get("NO_COLOR") or not sys.stdout.isatty()
    return text if plain else click.style(text, **style)


def _cells(rows: Sequence[Mapping[str, object]]) -> list[list[str]]:
    headings = [key.upper() for key in rows[0]]
    return [headings, *([printable(str(value)) for value in row.values()] for row in rows)]


def _widths(cells: list[list[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*cells, strict=True)]


def table_width(rows: Sequence[Mapping[str, object]]) -> int:
    return len(_GAP.join(" " * width for width in _widths(_cells(rows))))


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """Plain columns, which also suit grep and awk."""
    if not rows:
        return
    cells = _cells(rows)
    widths = _widths(cells)
    for index, row in enumerate(cells):
        text = _GAP.join(map(str.ljust, row, widths)).rstrip()
        click.echo(text if index else styled(text, bold=True))


def print_listing(rows: Sequence[Mapping[str, object]], as_json: bool) -> None:
    if as_json:
        print_json(rows)
    else:
        print_table(rows)
