"""Tables, for people or as JSON."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

from perffs.text import readable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead.")


def print_json(data: object) -> None:
    click.echo(readable(json.dumps(data, indent=2, ensure_ascii=False)))


def styled(text: str, **style: Any) -> str:
    plain = os.environ.get("NO_COLOR") or not sys.stdout.isatty()
    return text if plain else click.style(text, **style)


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """Plain columns, which also suit grep and awk."""
    if not rows:
        return
    cells = [
        [key.upper() for key in rows[0]],
        *([readable(str(v)) for v in row.values()] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for index, row in enumerate(cells):
        text = "  ".join(map(str.ljust, row, widths)).rstrip()
        click.echo(text if index else styled(text, bold=True))
