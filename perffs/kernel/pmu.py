"""What the kernel asks of a driver, after struct pmu."""

import errno
from collections.abc import Mapping, Sequence
from enum import Enum

from perffs.abi.attr import Attr
from perffs.errors import PerfError
from perffs.kernel.event import Event
from perffs.kernel.ring.aux_area import AuxDriver
from perffs.world.activity import NO_DETAIL, Detail
from perffs.world.task import Cpu, Task
from perffs.world.workload import Location, Modes


class Overflow(Enum):
    """How a sampling event comes to overflow."""

    COUNTER = "a hardware counter wraps"
    TIMER = "an hrtimer fires"
    OCCURRENCE = "software counts one occurrence at a time"


def not_mine(reason: str) -> PerfError:
    """ENOENT, which lets perf_init_event try another PMU."""
    return PerfError(errno.ENOENT, reason)


class Pmu:
    """The kernel owns grouping, rotation and time. A driver validates, places and gives rates."""

    software = False  # perf_sw_context: its events may join any group, and `add` never fails
    no_nmi = False  # PERF_PMU_CAP_NO_NMI: its events may use any clock
    task_context = True  # false: for CPU-wide events only
    core = False  # takes generic and raw events
    extended_type = False  # may be named in the upper half of a generic config
    extended_regs = False  # can sample the architecture's extended registers
    interrupts = True  # false: sampling is EOPNOTSUPP, as for PERF_PMU_CAP_NO_INTERRUPT
    unlimited = False  # `add` never fails
    num_counters = 0  # general and fixed, if events compete for them
    self_counting = False  # its counts come from `update`, not from rates
    reads_matter = False  # a read changes later counts, so the journal must note it
    hosted = False  # the host finds its events' hits; see `hosted`
    attr_rdpmc = 0  # x86's sysfs file: 0 never, 1 while a process has an event mapped, 2 always
    traces_scheduler = False  # its events are those of `sched/tracepoints.py`
    aux: AuxDriver | None = None  # if its events write to an AUX area

    def __init__(self, name: str, type_: int, mux_interval: int, max_precise: int) -> None:
        self.name = name
        self.type = type_
        self.mux_interval = mux_interval  # in ns; change it with `Kernel.set_mux_interval`
        self.max_precise = max_precise

    # Opening

    def event_init(self, event: Event) -> None:
        """Accept the event and set its `source` and `hw`, or refuse it. Change nothing else."""
        raise NotImplementedError

    def source(self, attr: Attr) -> str:
        """The key of an event's rate: the same for every spelling, and itself a spelling."""
        raise NotImplementedError

    def alias(self, attr: Attr) -> str | None:
        """The event's name in this PMU's events/ directory in sysfs, if it has one."""
        return None

    def sees_other_tasks(self, event: Event) -> str | None:
        """What makes the event count for more than its task, so that it needs perf_allow_cpu."""
        return None

    def sees_the_kernel(self, event: Event) -> str | None:
        """What the event records that needs perf_allow_kernel, whatever its exclude bits say."""
        return None

    def needs_leader(self, event: Event) -> bool:
        """PERF_EV_CAP_SIBLING: whether the event is in error for good once it leaves its group."""
        return False

    def opened(self, event: Event) -> None:
        """The event has passed every check; take what it needs for its lifetime."""

    def closed(self, event: Event) -> None:
        """Undo `opened`, as event->destroy does."""

    # Placing

    def covers(self, cpu: int) -> bool:
        """pmu->filter."""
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

    def rate(self, event: Event, task: Task) -> int:
        """UNIT parts per nanosecond while `task` runs."""
        raise NotImplementedError

    def update(self, event: Event, *, commit: bool) -> None:
        """For a device that counts by itself: bring `truth` and, on a real read, `count` to now."""

    def reset(self, event: Event) -> None:
        """The count is about to be zeroed."""
        self.update(event, commit=True)

    def value(self, event: Event) -> int:
        """The count that a read shows, in UNIT parts."""
        return event.tally.count

    # rdpmc

    def event_idx(self, event: Event) -> int:
        """The number that rdpmc takes for an active event's counter, plus 1. 0 if it has none."""
        return 0

    def starts_at_zero(self, event: Event) -> bool:
        """Whether its counter counts up from 0, and not up to an overflow."""
        return False

    def has_counter(self, index: int) -> bool:
        return False

    def read_register(self, index: int, task: Task) -> int | None:
        """What rdpmc gives for a register that is no event's counter."""
        return None

    # Sampling

    def modes(self, attr: Attr) -> Modes:
        """The modes that the exclude bits leave."""
        raise NotImplementedError

    def sample_rate(self, event: Event, task: Task) -> int:
        """The part of the event's rate that leads to samples."""
        return event.tally.rate

    def overflow(self, event: Event) -> Overflow:
        return Overflow.COUNTER

    def detail(self, event: Event) -> Detail:
        """What the hardware records of a task's branches and accesses."""
        return NO_DETAIL

    def sample_fields(self, event: Event, task: Task, location: Location) -> Mapping[str, object]:
        """What the driver puts in the event's sample of this location."""
        return {}

    def set_filter(self, event: Event, text: str) -> None:
        reason = "filters are for tracepoints, and for PMUs with address filters"
        raise PerfError(errno.EINVAL, reason, rule="perf_event_set_filter")

    def passes_filter(self, event: Event, values: Mapping[str, int | str]) -> bool:
        """perf_tp_filter_match, for the fields of a tracepoint."""
        return True

    def has_exact_ip(self, event: Event) -> bool:
        return bool(event.attr.precise_ip and self.max_precise)

    def first_period(self, event: Event) -> int:
        """The period with which an event in frequency mode starts."""
        return 1

    def checked_period(self, event: Event, value: int) -> int:
        """pmu->check_period: the period or frequency that PERF_EVENT_IOC_PERIOD really sets."""
        return value
