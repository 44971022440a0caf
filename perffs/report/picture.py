"""What the page of a report draws. Times are the machine's, in nanoseconds."""

from collections.abc import Sequence
from typing import NamedTuple


class Span(NamedTuple):
    """An event held a counter for this time."""

    cpu: int
    counter: str
    event: str  # as perf spells it
    name: str  # of its directory under events/
    start: int
    end: int


class Mark(NamedTuple):
    """In this time, an event had so many samples, lost records or throttlings."""

    cpu: int
    kind: str
    event: str
    name: str
    start: int
    end: int
    amount: int


class Picture(NamedTuple):
    start: int
    end: int
    spans: Sequence[Span]
    marks: Sequence[Mark]
    complete: bool = True  # false if only the newest changes were kept
