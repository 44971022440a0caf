"""A report. These types are public, and their fields are the keys of its JSON."""

from typing import Literal

import msgspec

Level = Literal["error", "note"]
CRASHED = "crashed"  # the one kind of finding whose `event` is the name of a process


class EventReport(msgspec.Struct, frozen=True, kw_only=True):
    """One event that the program opened. Times are in nanoseconds.

    The count, the times and the truth are those of the program's last read. For an event that it
    never read, they are those at the close.
    """

    event: str  # as perf spells it
    pid: int
    cpu: int
    value: int
    time_enabled: int
    time_running: int
    truth: int
    samples: int
    lost: int
    why: str | None  # it did not run all the time
    name: str  # of its directory under events/
    reads: int

    @property
    def share(self) -> float | None:
        """The part of its time in which it had a counter, or None if it was never enabled."""
        return self.time_running / self.time_enabled if self.time_enabled else None


class RefusalCount(msgspec.Struct, frozen=True, kw_only=True):
    """The calls that were refused for one reason. `option` would have let them through."""

    errno: str
    reason: str
    count: int
    option: str | None = None


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """An `error` means that the program cannot have known that its numbers were wrong."""

    kind: str
    level: Level
    event: str
    text: str

    def __str__(self) -> str:
        return f"{self.level}: {self.kind}: {self.event}: {self.text}"


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """What one program's events did. `str` gives it as text."""

    events: tuple[EventReport, ...] = ()
    refusals: tuple[RefusalCount, ...] = ()
    findings: tuple[Finding, ...] = ()
    events_left_out: int = 0  # past the limit; the findings do not cover them

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "error"]

    def __str__(self) -> str:
        from perffs.report.text import as_text

        return as_text(self)
