"""What the core asks of a driver, after struct pmu. Private to perffs."""

import errno
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.syntax import PmuStrings
from perffs.config.pmus import PmuSpec
from perffs.core.event import Event
from perffs.core.shared import Shared
from perffs.errors import PerfError
from perffs.text import NS_PER_MS, parse_int
from perffs.world.task import Cpu, Task
from perffs.world.workload import GUEST_KERNEL, GUEST_USER, KERNEL, USER, Modes


class Overflow(Enum):
    """How a sampling event comes to overflow."""

    COUNTER = "a hardware counter wraps"
    TIMER = "an hrtimer fires"
    OCCURRENCE = "software counts one occurrence at a time"


class DeviceFile(NamedTuple):
    """A file that a driver adds to the tree."""

    show: Callable[[], str | bytes] | None = None
    store: Callable[[str], None] | None = None


def not_mine(reason: str) -> PerfError:
    """ENOENT, which lets the core try another PMU."""
    return PerfError(errno.ENOENT, reason)


class Pmu:
    """The core owns grouping, rotation and time. A driver validates, places and gives rates."""

    software = False  # its events may join any group
    task_context = True  # false: for CPU-wide events only
    core = False  # takes generic and raw events
    extended_type = False  # may be named in the upper half of a generic config
    unlimited = False  # `add` never fails
    self_counting = False  # its counts come from `update`, not from rates
    reads_matter = False  # a read changes later counts, so the journal must note it

    def __init__(self, spec: PmuSpec, shared: Shared) -> None:
        assert spec.type is not None
        self.spec = spec
        self.shared = shared
        self.world = world = shared.world
        self.name = spec.name
        self.type = spec.type
        self.mux_interval = (spec.mux_interval_ms or 0) * NS_PER_MS or world.tick
        self.max_precise = parse_int(spec.caps.get("max_precise", "0"), "max_precise")

    def register(self, others: Sequence["Pmu"]) -> None:
        """Join the machine, after these PMUs. A refusal leaves this one out."""

    def strings(self) -> PmuStrings:
        spec, one_of_several = self.spec, self.core and "cpus" in self.cpu_files()
        return PmuStrings(
            self.type, spec.format, spec.events, self.core, one_of_several, self.max_precise
        )

    # Opening

    def event_init(self, event: Event) -> None:
        """Accept the event and set its `source` and `hw`, or refuse it. Change nothing else."""
        raise NotImplementedError

    def source(self, attr: Attr) -> str:
        """The key of an event's rate: the same for every spelling, and itself a spelling."""
        raise NotImplementedError

    def opened(self, event: Event) -> None:
        """The event has passed every check; take what it needs for its lifetime."""

    def closed(self, event: Event) -> None:
        """Undo `opened`."""

    def require_own_type(self, attr: Attr) -> None:
        if attr.type != self.type:
            raise not_mine(f"{self.name} has type {self.type}, not {attr.type}")

    def refuse_branch_stack(self, attr: Attr) -> None:
        if attr.sample_type & c.SAMPLE_BRANCH_STACK:
            raise PerfError(errno.EOPNOTSUPP, f"branch stacks are not simulated on {self.name}")

    # Placing

    def covers(self, cpu: int) -> bool:
        return True

    def fits(self, events: Sequence[Event]) -> bool:
        """Whether these could all be placed on an empty PMU."""
        return True

    def add(self, events: Sequence[Event], cpu: Cpu) -> bool:
        """Place a group's events. False, with nothing changed, if they do not all fit."""
        return True

    def remove(self, event: Event, cpu: Cpu) -> None:
        """Free what `add` took."""

    def placed(self, cpu: Cpu) -> Sequence[Event]:
        """The events that hold this CPU's counters."""
        return ()

    def obstacle(self, event: Event) -> str | None:
        """Why `add` will never place this event, if it is not for want of a counter."""
        return None

    def hotplug(self, cpu: Cpu) -> tuple[Cpu, Cpu] | None:
        """A CPU came or went. Returns from which CPU to which this PMU's events must move."""
        return None

    # Counting

    def modes(self, attr: Attr) -> Modes:
        """The modes that the exclude bits leave."""
        excluded = {
            USER: attr.exclude_user or attr.exclude_host,
            KERNEL: attr.exclude_kernel or attr.exclude_host,
            GUEST_USER: attr.exclude_user or attr.exclude_guest,
            GUEST_KERNEL: attr.exclude_kernel or attr.exclude_guest,
        }
        return tuple(mode for mode, out in excluded.items() if not out)

    def task_rate(self, event: Event, task: Task) -> int:
        """The task's rate for this event in all modes, in parts of ONE per second."""
        if task.idle:
            return 0
        rate = task.rates.get(event.source)
        return self.world.rates.get(event.source, self.spec.default_rate) if rate is None else rate

    def rate(self, event: Event, task: Task) -> int:
        """UNIT parts per nanosecond while `task` runs."""
        return self.task_rate(event, task) * task.share(self.modes(event.attr))

    def sample_rate(self, event: Event, task: Task) -> int:
        """The part of `event.rate` that leads to samples."""
        return event.rate

    def overflow(self, event: Event) -> Overflow:
        return Overflow.COUNTER

    def sample_fields(self, event: Event) -> Mapping[str, object]:
        """What the driver puts in each of the event's samples."""
        return {}

    def checked_period(self, event: Event, value: int) -> int:
        """The period or frequency that PERF_EVENT_IOC_PERIOD really sets."""
        return value

    def update(self, event: Event, *, commit: bool) -> None:
        """For a device that counts by itself: bring `truth` and, on a real read, `count` to now."""

    def reset(self, event: Event) -> None:
        """The count is about to be zeroed."""
        self.update(event, commit=True)

    def value(self, event: Event) -> int:
        """The count that a read shows, in UNIT parts."""
        return event.count

    # Showing

    def cpu_files(self) -> Mapping[str, Callable[[], str]]:
        """`cpus` or `cpumask` in sysfs, without the newline."""
        return {}

    def files(self) -> Mapping[str, DeviceFile]:
        """Extra files, by their path from the root of the tree."""
        return {}

    def dump(self, cpu: Cpu) -> list[str]:
        """What sysrq-p logs."""
        return []
