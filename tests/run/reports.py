"""Reading what perf prints."""

import re
from typing import NamedTuple

REPORT = ("perf", "report", "-i", "perf.data")


class Count(NamedTuple):
    value: str
    unit: str
    event: str
    running: int


def counts(done, leading=0):
    """The rows of `perf stat -x,`. With -I or --per-socket, some columns come first."""
    rows = [line.split(",")[leading:] for line in done.stderr.splitlines() if line.count(",") > 4]
    return [
        Count(value, unit, re.sub(r":u$|(?<=/)u$", "", event), int(running))
        for value, unit, event, running, *_ in rows
        if value
    ]


def values(done, leading=0):
    return [count.value for count in counts(done, leading)]


def profile(user, *options):
    """Percent by symbol, or by what the options sort on."""
    text = user.native(*REPORT, "--stdio", "-g", "none", "--sort", "sym", *options).stdout
    found = re.findall(r"^ *([\d.]+)%.*?(?:\[.\] |  )([^\s%]+) *(?:-[ -]*)?$", text, re.M)
    return {name: float(share) for share, name in reversed(found)}


def record_counts(user):
    totals = user.native(*REPORT, "--stats").stdout.partition("Aggregated")[2]
    return {kind: int(n) for kind, n in reversed(re.findall(r"(\w+) events: +(\d+)", totals))}
