"""What a ring's bytes do not say: each record's format, its event, and its task's mappings.

Linux keeps none of this. The tree needs it to decode records and to write a perf.data file.
Positions are those of `Ring`, and `oldest` is the first that the ring can still hold.
"""

from collections import deque
from typing import NamedTuple, TypeVar

from perffs.abi.attr import Attr
from perffs.abi.records import Layout
from perffs.kernel.event import Event
from perffs.world.task import Image

T = TypeVar("T")


class Sighting(NamedTuple):
    """A task's first sample with this name and these mappings."""

    image: Image
    time: int
    position: int


class Provenance:
    def __init__(self) -> None:
        self.layouts: deque[tuple[int, Layout]] = deque()  # from this position on
        # Each value ends with the position after its latest record.
        self.events: dict[int, tuple[Attr, int]] = {}
        self.sightings: dict[int, tuple[Sighting, int]] = {}
        self.has_tracepoints = False  # simulated ones, whose formats are known
        self._latest_start = 0

    def note_event(self, event: Event, start: int, end: int, oldest: int) -> None:
        self._latest_start = start
        self.has_tracepoints |= event.pmu.traces_scheduler
        if not self.layouts or self.layouts[-1][1] is not event.layout:
            self.layouts.append((start, event.layout))
            while len(self.layouts) > 1 and self.layouts[1][0] <= oldest:
                self.layouts.popleft()
        _note(self.events, event.root.id, event.attr, end, oldest)

    def note_image(self, image: Image, time: int, end: int, oldest: int) -> None:
        known = self.sightings.get(id(image))
        first = known[0] if known else Sighting(image, time, self._latest_start)
        _note(self.sightings, id(image), first, end, oldest)


def _is_time_to_prune(size: int) -> bool:
    """Each time a table has doubled, which keeps the cost for each entry constant."""
    return size.bit_count() == 1


def _note(table: dict[int, tuple[T, int]], key: int, value: T, end: int, oldest: int) -> None:
    if key not in table and _is_time_to_prune(len(table)):
        for stale in [key for key, (_, last) in table.items() if last <= oldest]:
            del table[stale]
    table[key] = (value, end)
