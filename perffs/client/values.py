"""What a box answers with, other than records."""

from typing import NamedTuple, Self

import msgspec

from perffs.errors import errno_name
from perffs.text import format_duration


class Reading(NamedTuple):
    """A count, and its times in nanoseconds."""

    value: int
    time_enabled: int
    time_running: int

    @property
    def scaled(self) -> int | None:
        """The usual estimate for the whole enabled time, or None if the event never ran."""
        return self.value * self.time_enabled // self.time_running if self.time_running else None


class Refusal(NamedTuple):
    """`where` is a path in the tree. It is empty where there is none, as for a program's open."""

    time: int
    where: str
    errno: int
    reason: str

    def __str__(self) -> str:
        place = ", ".join(filter(None, [format_duration(self.time), self.where]))
        return f"at {place}: {errno_name(self.errno)}: {self.reason}"


class _KeyValues(msgspec.Struct, frozen=True, kw_only=True):
    @classmethod
    def _parse(cls, text: str) -> Self:
        lines = (line.partition(" ") for line in text.splitlines())
        optional = {field.name for field in msgspec.structs.fields(cls) if field.default is None}
        given = {key: value for key, _, value in lines if value != "-" or key not in optional}
        return msgspec.convert(given, cls, strict=False)


class EventStatus(_KeyValues, frozen=True, kw_only=True):
    """An event's `status` file. `why` is None while it is counting."""

    state: str
    why: str | None = None
    pmu: str | None = None
    counter: str | None = None
    pid: int = -1
    cpu: int = -1
    cgroup: str | None = None
    leader: str | None = None
    copies: int = 0
    counts: str | None = None
    period: int | None = None
    throttled: bool = False
    refresh: int | None = None
    ring_size: int = 0
    head: int = 0
    tail: int = 0
    lost: int = 0
    paused: bool = False
    aux_size: int = 0
    aux_head: int = 0
    aux_tail: int = 0


class TaskStatus(_KeyValues, frozen=True, kw_only=True):
    """A task's `status` file."""

    comm: str
    state: str
    pid: int
    tid: int
    ppid: int
    uid: int
    cpu: int
    cgroup: str
    runtime: int
    threads: int
    memlock: int
    real: bool
