"""Save what `perffs top` shows of a crowded machine as an SVG file, named by the argument."""

import io
import re
import sys
from pathlib import Path

import msgspec
from rich.console import Console

import perffs
from perffs.cli.top_view import screen
from perffs.report.overview import FILE_NAME, Overview

WIDTH, HEIGHT = 120, 24


def crowded_machine() -> Overview:
    with perffs.boot(scenario="demo", mount=False) as box:
        box.open("cycles", name="profile", pid=4242, pinned=True, sample_period=100_000, pages=4)
        for name, event in (("a", "instructions"), ("b", "branches"), ("c", "branch-misses")):
            box.open(event, name=name, pid=4242)
        box.open("cache-misses", name="d", pid=4242)
        box.open("instructions", name="web", pid=4300)
        box.advance("80ms")
        return msgspec.json.decode(box.read_bytes(FILE_NAME), type=Overview)


def as_svg(overview: Overview) -> str:
    console = Console(record=True, width=WIDTH, file=io.StringIO())
    for line in screen(overview, None, WIDTH, HEIGHT).lines:
        console.print(line)
    svg = console.export_svg(title="perffs top", unique_id="top")
    # rich names a font on the network; the reader's own monospace will do.
    return re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(as_svg(crowded_machine()))
