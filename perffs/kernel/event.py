"""struct perf_event: its states, and how its count and its two times follow from them.

`TRANSITIONS` has every change of state, and `Event.change` is the only code that makes one.

    OFF <--------> INACTIVE <--------> ACTIVE        any but ACTIVE --> EXIT
                    ^     |
                    |     v
                     ERROR

Nothing is added up while time passes. An event keeps its totals, its rate, and a stamp of its
context's clock. `settle` adds what has accrued since the stamp, and comes before any change of
state or rate and before any look at the totals (`__perf_update_times`).
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

from perffs.abi.attr import Attr
from perffs.abi.readformat import Reading
from perffs.kernel.history import Absence, History
from perffs.kernel.ring.wakeups import WaitQueue
from perffs.text import NS_PER_S, ONE, U64
from perffs.world.task import Clock, Task

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    from perffs.abi.records import Layout
    from perffs.kernel.pmu import Pmu
    from perffs.kernel.ring.buffer import Ring
    from perffs.kernel.ring.user_counter import UserCounter
    from perffs.kernel.sampling.sampler import Sampler
    from perffs.kernel.sampling.tracer import Tracer
    from perffs.kernel.sched.context import Context, PmuContext

    Hw = TypeVar("Hw", default=Any)  # a default needs Python 3.13 at run time
else:
    from typing import TypeVar

    Hw = TypeVar("Hw")

# One counted event. A rate times a share times nanoseconds is a whole number of these parts,
# so a count does not depend on how time was cut.
UNIT = ONE * ONE * NS_PER_S


class State(IntEnum):
    EXIT = -3  # its task is gone
    ERROR = -2  # it leads a pinned group that did not fit, or has lost a leader that it needs
    OFF = -1
    INACTIVE = 0  # enabled, and waiting for a counter or for its task to run
    ACTIVE = 1


EXIT, ERROR, OFF, INACTIVE, ACTIVE = State


class Cause(IntEnum):
    """Why a state changes."""

    ENABLE = 1  # __perf_event_enable, event_enable_on_exec
    DISABLE = 2  # __perf_event_disable, also when a refresh budget is spent
    SCHED_IN = 3  # event_sched_in
    SCHED_OUT = 4  # event_sched_out
    PINNED_MISFIT = 5  # merge_sched_in
    REMOVE = 6  # perf_remove_from_context
    TASK_EXIT = 7  # perf_event_exit_event
    ORPHANED = 8  # perf_promote_sibling_to_leader, for an event that needs its leader
    CLEAR_ERROR = 9  # _perf_event_enable, for an event that is in no context


SCHED_IN, SCHED_OUT = Cause.SCHED_IN, Cause.SCHED_OUT

# An active event is always scheduled out before anything else happens to it.
TRANSITIONS: dict[Cause, dict[State, State]] = {
    Cause.ENABLE: {OFF: INACTIVE, ERROR: INACTIVE},
    Cause.DISABLE: {INACTIVE: OFF},
    Cause.SCHED_IN: {INACTIVE: ACTIVE},
    Cause.SCHED_OUT: {ACTIVE: INACTIVE},
    Cause.PINNED_MISFIT: {INACTIVE: ERROR},
    Cause.ORPHANED: {INACTIVE: ERROR, OFF: ERROR},
    Cause.REMOVE: {INACTIVE: OFF, OFF: OFF, ERROR: ERROR},
    Cause.CLEAR_ERROR: {ERROR: OFF},
    Cause.TASK_EXIT: {INACTIVE: EXIT, OFF: EXIT, ERROR: EXIT},
}


class Totals(NamedTuple):
    value: int = 0
    truth: int = 0
    time_enabled: int = 0
    time_running: int = 0

    @property
    def fell_short(self) -> bool:
        """It has missed some of its time. The times of a group in error stand still."""
        never_ran = not self.time_running and self.truth > self.value
        return never_ran or self.time_running < self.time_enabled

    @property
    def starved(self) -> bool:
        """It lacked a counter while there was something to count."""
        return self.fell_short and self.truth > self.value

    def plus(self, other: Totals, times: int = 1) -> Totals:
        return Totals(
            self.value + times * other.value,
            self.truth + times * other.truth,
            self.time_enabled + times * other.time_enabled,
            self.time_running + times * other.time_running,
        )


_NOTHING = Totals()
_NO_CLOCK = Clock()


class Tally:
    """An event's totals as of `stamp`. Counts are in parts of UNIT."""

    __slots__ = (
        "clock",
        "count",
        "rate",
        "stamp",
        "stopped",
        "time_enabled",
        "time_running",
        "truth",
    )

    def __init__(self) -> None:
        self.clock = _NO_CLOCK  # its context's: a CPU's, a task's or a cgroup's
        self.stamp = 0
        self.rate = 0  # for each nanosecond of that clock
        self.stopped = False  # the counter is held, though the event is active
        self.count = 0
        self.truth = 0  # the count had it never lacked a counter
        self.time_enabled = 0
        self.time_running = 0

    def totals(self) -> Totals:
        return Totals(self.count, self.truth, self.time_enabled, self.time_running)

    def jump_by(self, gain: Totals, times: int) -> None:
        """Take these totals in place of all that has accrued since the stamp."""
        self.count += times * gain.value
        self.truth += times * gain.truth
        self.time_enabled += times * gain.time_enabled
        self.time_running += times * gain.time_running
        self.stamp = self.clock.ns


class Event(Generic[Hw]):
    """`Hw` is the type of what its driver keeps in it."""

    __slots__ = (
        "absence",
        "age_when_enabled",
        "age_when_read",
        "asked_for_frequency",
        "attr",
        "cgroup",
        "children",
        "clock_offset",
        "counter",
        "cpu",
        "ctx",
        "detached",
        "enable_on_exec",
        "enabled_at",
        "exited",
        "group_generation",
        "group_index",
        "has_program",
        "history",
        "hw",
        "id",
        "layout",
        "leader",
        "lost",
        "mmap_count",
        "name",
        "perf_name",
        "pid_ns",
        "pmu",
        "pmu_ctx",
        "read_at",
        "ring",
        "root",
        "sampler",
        "siblings",
        "source",
        "state",
        "tally",
        "task",
        "tracer",
        "user_counter",
        "waitq",
    )

    # From `join`, once the event has passed every check.
    ctx: Context
    pmu_ctx: PmuContext  # where its group is queued; a software sibling's is its leader's
    # From the driver's `event_init`, if it needs any.
    hw: Hw

    def __init__(
        self,
        attr: Attr,
        pmu: Pmu,
        layout: Layout,
        cpu: int,
        task: Task | None = None,
        leader: Event | None = None,
        root: Event | None = None,
    ) -> None:
        # What it measures
        self.attr = attr
        self.pmu = pmu
        self.cpu = cpu
        self.task = task
        self.cgroup: str | None = None
        self.source = ""  # the key of its rate
        self.id = 0
        self.name = ""
        self.perf_name = ""  # as perf would print it

        # Its group, and its inherited copies
        self.leader: Event = leader or self
        self.siblings: list[Event] = []
        self.group_index = 0  # a leader's place in its queue
        self.group_generation = 0  # a leader's: rises when a sibling joins or leaves
        self.root: Event = root or self  # the event that was opened; Linux's `parent`
        self.children: dict[Event, None] = {}
        self.exited = _NOTHING  # the totals of the copies that are gone

        # Counting
        self.state = OFF
        self.enable_on_exec = bool(attr.enable_on_exec)
        self.enabled_at = -1
        self.read_at = -1
        # Its time_enabled, with its copies', at those two moments.
        self.age_when_enabled = self.age_when_read = -1
        self.detached = False  # out of its context for good
        self.counter: str | None = None
        self.tally = Tally()
        self.sampler: Sampler | None = None
        self.has_program = False  # a root's: BPF runs at its overflows, which the host then finds
        self.asked_for_frequency = bool(attr.freq)  # a clock's driver makes a period of it
        self.tracer: Tracer | None = None  # if it writes to an AUX area

        # Output. A copy's records go to its root's ring, and are counted there when lost.
        self.layout = layout
        self.clock_offset = 0  # added to its timestamps
        self.pid_ns: Mapping[int, int] | None = None  # the `Caller.pid_namespace` of its opener
        self.ring: Ring | None = None
        self.mmap_count = 0
        self.user_counter: UserCounter | None = None  # while its page offers rdpmc
        self.lost = 0
        self.waitq: WaitQueue = root.waitq if root else WaitQueue(self)

        # For reports
        self.history: History = root.history if root else History()
        self.absence: Absence | None = None

    def __repr__(self) -> str:
        name = self.root.name or f"event {self.root.id}"
        return name if self.root is self or not self.task else f"{name}@{self.task.tid}"

    def copy_for(self, task: Task, leader: Event | None) -> Event:
        """inherit_event: a copy of a copy is made from the event that was opened."""
        root = self.root
        copy: Event = Event(root.attr, root.pmu, root.layout, root.cpu, task, leader, root)
        copy.source, copy.clock_offset = root.source, root.clock_offset
        copy.perf_name = root.perf_name
        copy.enable_on_exec = root.enable_on_exec
        if hasattr(root, "hw"):
            copy.hw = root.hw
        root.children[copy] = None
        return copy

    def join(self, ctx: Context, clock: Clock) -> None:
        """Its times follow this clock from now on."""
        self.ctx = ctx
        self.tally.clock, self.tally.stamp = clock, clock.ns

    # Relatives

    @property
    def is_leader(self) -> bool:
        return self.leader is self

    def group(self) -> list[Event]:
        return [self.leader, *self.leader.siblings]

    def family(self) -> Iterator[Event]:
        """perf_event_for_each_child: the event and its live inherited copies."""
        yield self
        yield from list(self.children)

    # State

    @property
    def enabled(self) -> bool:
        """__perf_effective_state: a sibling is off while its leader is."""
        return self.state >= INACTIVE and self.leader.state >= INACTIVE

    @property
    def in_error(self) -> bool:
        """Its pinned group did not fit. It reads as end of file until it is enabled again."""
        return self.state is ERROR

    @property
    def dies_with_leader(self) -> bool:
        """perf_group_detach and perf_put_aux_event put it in error when its leader is closed."""
        return bool(self.attr.aux_sample_size) or self.pmu.needs_leader(self)

    @property
    def lacks_aux_area(self) -> bool:
        """Then pmu->add fails, and its group cannot run."""
        ring = self.root.ring
        return self.tracer is not None and self.state >= INACTIVE and not (ring and ring.aux)

    @property
    def hung_up(self) -> bool:
        """is_event_hup."""
        return self.state is EXIT and not self.children

    def change(self, cause: Cause) -> None:
        """perf_event_set_state. A transition that the table lacks is a bug, and raises KeyError."""
        old = self.state
        new = TRANSITIONS[cause][old]
        self.settle()
        if self.siblings and (old < INACTIVE or new < INACTIVE):
            # perf_event_update_sibling_time: their times stand or run with their leader's.
            for sibling in self.siblings:
                sibling.settle()
        self.state = new

    # Totals

    def settle(self) -> None:
        tally = self.tally
        elapsed = tally.clock.ns - tally.stamp
        if not elapsed:
            return
        tally.stamp += elapsed
        state, leader_state = self.state, self.leader.state
        if state is ACTIVE:
            counted = tally.rate * elapsed
            tally.truth += counted
            tally.time_enabled += elapsed
            tally.time_running += elapsed
            if not tally.stopped:
                tally.count += counted
        elif state is INACTIVE and leader_state >= INACTIVE:
            tally.truth += tally.rate * elapsed
            tally.time_enabled += elapsed
        elif leader_state is ERROR and state is not OFF and state is not EXIT:
            # Both times stand still, but the user still wants it to count.
            tally.truth += tally.rate * elapsed

    def credit(self, amount: int) -> None:
        """Count something that took none of the context's time."""
        if self.enabled:
            self.tally.truth += amount
        if self.state is ACTIVE and not self.tally.stopped:
            self.tally.count += amount

    def own_totals(self) -> Totals:
        self.settle()
        tally = self.tally
        return Totals(self.pmu.value(self), tally.truth, tally.time_enabled, tally.time_running)

    def totals(self) -> Totals:
        """__perf_event_read_value: summed over the live copies and those that have exited."""
        if not self.children and self.exited is _NOTHING:
            return self.own_totals()
        live = [copy.own_totals() for copy in self.family()]
        return Totals(*map(sum, zip(self.exited, *live, strict=True)))

    def age(self) -> int:
        """The time_enabled that a read would give."""
        total = self.exited.time_enabled
        for copy in self.family():
            copy.settle()
            total += copy.tally.time_enabled
        return total

    def reading(self, *, copies: bool) -> Reading:
        if copies and (self.children or self.exited is not _NOTHING):
            count, _, enabled, running = self.totals()
        else:
            self.settle()
            count = self.pmu.value(self)
            enabled, running = self.tally.time_enabled, self.tally.time_running
        return Reading(count // UNIT & U64, enabled, running, self.root.id, self.root.lost)

    def update_user_page(self) -> None:
        """perf_event_update_userpage: only an event that maps its ring has a control page."""
        if self.user_counter:
            self.user_counter.publish()
        elif self.mmap_count and self.ring:
            self.settle()
            self.ring.show_page(
                0,
                self.tally.count // UNIT,
                self.tally.time_enabled + self.exited.time_enabled,
                self.tally.time_running + self.exited.time_running,
            )
