"""What a read will give once its task has run for some more time."""

import struct

from perffs.abi import constants as c
from perffs.abi import readformat
from perffs.kernel.core import Core
from perffs.kernel.event import UNIT, Event
from perffs.text import U64


class Forecast:
    """It holds until the next change from outside, or the next stretch that takes time.

    Rates follow the task's shares of the modes, and those differ between its own work and its
    waits for the door. So it has a rate for each, at first the same.
    """

    def __init__(self, event: Event, members: list[Event]) -> None:
        self._rates = {member: (member.tally.rate, member.tally.rate) for member in members}
        self._read_format = read_format = event.attr.read_format
        self._head = [len(members)] if read_format & c.FORMAT_GROUP else []
        self._sources = readformat.word_sources(read_format, len(members))
        words = len(self._head) + len(self._sources)
        self._pack = struct.Struct(f"{event.layout.order}{words}Q").pack

    def take_rates_for_work(self) -> None:
        """The task now has the shares of its own work."""
        self._rates = {event: (event.tally.rate, wait) for event, (_, wait) in self._rates.items()}

    def take_rates_for_waits(self) -> None:
        """The task now has the shares of a wait."""
        self._rates = {event: (own, event.tally.rate) for event, (own, _) in self._rates.items()}

    def after(self, working: int, waiting: int) -> bytes:
        """What read(2) gives after so much CPU time of each kind."""
        readings, time = [], working + waiting
        for event, (own_rate, waiting_rate) in self._rates.items():
            tally = event.tally
            value = (tally.count + own_rate * working + waiting_rate * waiting) // UNIT & U64
            enabled, running = tally.time_enabled + time, tally.time_running + time
            readings.append((value, enabled, running, event.id, event.lost))  # as in a `Reading`
        words = self._head.copy()
        for member, field in self._sources:
            words.append(readings[member][field])
        return self._pack(*words)

    def was_read(self, times: int) -> None:
        """For the reads that were answered from it, once their time has been accounted for."""
        for member in self._rates:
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
