"""One moment of a machine: the tree's overview.json, which `perffs top` shows."""

import msgspec

FILE_NAME = "overview.json"


class PmuOverview(msgspec.Struct, array_like=True):
    name: str
    counters: int
    owners: list[str]  # each is COUNTER:EVENT


class CpuOverview(msgspec.Struct):
    index: int
    task: str  # that is running there, or else "idle" or "offline"
    pmus: list[PmuOverview]


class EventOverview(msgspec.Struct):
    id: int
    name: str
    event: str
    state: str
    cpu: int
    counter: str | None
    time_enabled: int
    time_running: int
    ring_fill: float | None
    lost: int
    why: str | None


class Overview(msgspec.Struct):
    machine: str
    time: int
    clock: str
    cpus: list[CpuOverview]
    events: list[EventOverview]
