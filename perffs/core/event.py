"""struct perf_event: its state, its counts and its two times."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import Enum, IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from perffs.abi.attr import Attr
from perffs.abi.readformat import Reading
from perffs.text import NS_PER_S, ONE, U64
from perffs.world.task import Clock, Task

if TYPE_CHECKING:
    from perffs.abi.records import Layout
    from perffs.core.context import Context, PmuContext
    from perffs.core.pmu import Pmu
    from perffs.core.ring import Ring
    from perffs.core.sampler import Sampler

# One counted event. A rate times a share times nanoseconds is a whole number of these parts,
# so a count does not depend on how time was cut.
UNIT = ONE * ONE * NS_PER_S


class State(IntEnum):
    EXIT = -3
    ERROR = -2
    OFF = -1
    INACTIVE = 0
    ACTIVE = 1


EXIT, ERROR, OFF, INACTIVE, ACTIVE = State


class Notice(Enum):
    """What a door passes on to whoever waits on an event."""

    WAKEUP = "poll may have something new to say"
    OVERFLOW = "fasync: POLL_IN"
    LAST_OVERFLOW = "fasync: POLL_HUP, the refresh budget is spent"


class Caller(NamedTuple):
    """Who makes a call."""

    uid: int = 0
    task: Task | None = None

    @property
    def privileged(self) -> bool:
        return self.uid == 0


class Totals(NamedTuple):
    value: int = 0
    truth: int = 0
    time_enabled: int = 0
    time_running: int = 0


_NOTHING = Totals()


class Event:
    """Totals are settled against the context's clock only when something changes or is read."""

    pmu: Pmu
    context: Context
    home: PmuContext  # where its group is queued
    layout: Layout
    clock: Clock

    def __init__(
        self,
        attr: Attr,
        cpu: int,
        task: Task | None = None,
        cgroup: str | None = None,
        leader: Event | None = None,
    ) -> None:
        self.attr = attr
        self.cpu = cpu
        self.task = task
        self.cgroup = cgroup
        self.id = 0
        self.name = ""
        self.source = ""  # the key of its rate
        self.hw: Any = None  # the driver's own
        self.counter: str | None = None
        self.leader = leader or self
        self.siblings: list[Event] = []
        self.position = 0  # a leader's place in its queue
        self.root = self  # the event that was opened, for an inherited copy
        self.children: dict[Event, None] = {}
        self.exited = _NOTHING  # of the copies that are gone
        self.state = OFF
        self.on_exec = bool(attr.enable_on_exec)
        self.detached = False  # out of its context for good
        self.stamp = 0
        self.rate = 0  # UNIT parts per ns of `clock`
        self.stopped = False  # throttled
        self.count = self.truth = self.time_enabled = self.time_running = 0
        self.enabled_at = self.read_at = -1
        self.sampler: Sampler | None = None
        self.ring: Ring | None = None
        self.mappings = 0
        self.lost = 0
        self.time_offset = 0
        self.watchers: list[Callable[[Notice], None]] = []
        self.wants_signals = False  # keeps overflows from being skipped over

    def __repr__(self) -> str:
        name = self.root.name or f"event {self.root.id}"
        return name if self.root is self or not self.task else f"{name}@{self.task.tid}"

    @property
    def is_leader(self) -> bool:
        return self.leader is self

    @property
    def enabled(self) -> bool:
        return self.state >= INACTIVE and self.leader.state >= INACTIVE

    @property
    def listens(self) -> bool:
        """Whether any sideband record is for it."""
        attr = self.attr
        tracks = attr.task or attr.comm or attr.mmap or attr.mmap2 or attr.mmap_data
        return bool(tracks or attr.namespaces or attr.context_switch or attr.cgroup)

    @property
    def hung_up(self) -> bool:
        return self.state is EXIT and not self.children

    def group(self) -> list[Event]:
        return [self.leader, *self.leader.siblings]

    def family(self) -> Iterator[Event]:
        """The event and its live inherited copies."""
        yield self
        yield from list(self.children)

    def settle(self) -> None:
        elapsed = self.clock.ns - self.stamp
        if not elapsed:
            return
        self.stamp += elapsed
        state, leader_state = self.state, self.leader.state
        if state is ACTIVE:
            counted = self.rate * elapsed
            self.truth += counted
            self.time_enabled += elapsed
            self.time_running += elapsed
            if not self.stopped:
                self.count += counted
        elif state is INACTIVE and leader_state >= INACTIVE:
            self.truth += self.rate * elapsed
            self.time_enabled += elapsed
        elif leader_state is ERROR and state is not OFF and state is not EXIT:
            self.truth += self.rate * elapsed

    def set_state(self, state: State) -> None:
        """A leader's state governs its siblings' times, so they settle too."""
        self.settle()
        for sibling in self.siblings:
            sibling.settle()
        self.state = state

    def credit(self, amount: int) -> None:
        """Count something that took none of the context's time."""
        if self.enabled:
            self.truth += amount
        if self.state is ACTIVE and not self.stopped:
            self.count += amount

    def own_totals(self) -> Totals:
        self.settle()
        count = self.pmu.value(self)
        return Totals(count, self.truth, self.time_enabled, self.time_running)

    def totals(self) -> Totals:
        """Summed over live and exited copies."""
        live = [copy.own_totals() for copy in self.family()]
        return Totals(*map(sum, zip(self.exited, *live, strict=True)))

    def reading(self, *, copies: bool) -> Reading:
        if copies and (self.children or self.exited is not _NOTHING):
            count, _, enabled, running = self.totals()
        else:
            self.settle()
            count, enabled, running = self.pmu.value(self), self.time_enabled, self.time_running
        return Reading(count // UNIT & U64, enabled, running, self.root.id, self.root.lost)

    def notify(self, notice: Notice) -> None:
        for watcher in tuple(self.root.watchers):
            watcher(notice)
