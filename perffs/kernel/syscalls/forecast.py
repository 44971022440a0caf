"""What a read will give once its task has run for some more time."""

import struct
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.abi import readformat
from perffs.kernel.core import Core
from perffs.kernel.event import UNIT, Event
from perffs.text import U64


class _Word(NamedTuple):
    """One word of a read. It grows with each nanosecond of work or of waiting."""

    start: int
    for_work: int = 0
    for_waits: int = 0
    unit: int = 1


class Forecast:
    """It holds until the next change from outside, or the next stretch that takes time.

    Rates follow the task's shares of the modes, and those differ between its own work and its
    waits for the door. So it has a rate for each, at first the same.
    """

    def __init__(self, event: Event, members: list[Event]) -> None:
        self._members = members
        self._read_format = event.attr.read_format
        self._work_rates = self._wait_rates = self._present_rates()
        self._words = self._lay_out()
        self._pack = struct.Struct(f"{event.layout.order}{len(self._words)}Q").pack

    def take_rates_for_work(self) -> None:
        """The task now has the shares of its own work."""
        self._work_rates = self._present_rates()
        self._words = self._lay_out()

    def take_rates_for_waits(self) -> None:
        """The task now has the shares of a wait."""
        self._wait_rates = self._present_rates()
        self._words = self._lay_out()

    def _present_rates(self) -> dict[Event, int]:
        return {member: member.tally.rate for member in self._members}

    def _reading(self, event: Event) -> tuple[_Word, ...]:
        """The fields of a `Reading`."""
        tally = event.tally
        return (
            _Word(tally.count, self._work_rates[event], self._wait_rates[event], UNIT),
            _Word(tally.time_enabled, 1, 1),
            _Word(tally.time_running, 1, 1),
            _Word(event.id),
            _Word(event.lost),
        )

    def _lay_out(self) -> list[_Word]:
        readings = [self._reading(member) for member in self._members]
        head = [_Word(len(readings))] if self._read_format & c.FORMAT_GROUP else []
        sources = readformat.word_sources(self._read_format, len(readings))
        return head + [readings[member][field] for member, field in sources]

    def after(self, working: int, waiting: int) -> bytes:
        """What read(2) gives after so much CPU time of each kind."""
        values = []
        for start, for_work, for_waits, unit in self._words:
            values.append((start + for_work * working + for_waits * waiting) // unit & U64)
        return self._pack(*values)

    def was_read(self, times: int) -> None:
        """For the reads that were answered from it, once their time has been accounted for."""
        for member in self._members:
            member.history.reads += times - 1
            member.history.note_read(member, self._read_format)


def forecast(core: Core, event: Event) -> Forecast | None:
    """None unless more time would only make each event of the read count at its rate."""
    if event.task is None or core.faults.rules:
        return None
    counting = core.stretches.only_counting(event.task)
    members = event.group() if event.attr.read_format & c.FORMAT_GROUP else [event]
    for member in members:
        has_copies = member.children or any(member.exited)
        has_no_rate = member.pmu.self_counting or member.pmu.hosted
        if member not in counting or has_copies or member.tally.stopped or has_no_rate:
            return None
    return Forecast(event, members)
