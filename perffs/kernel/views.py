"""Read-only views. Each answer is true of the present moment, and looking leaves no trace."""

from typing import NamedTuple

from perffs.abi.attr import Attr
from perffs.abi.readformat import Reading
from perffs.kernel.core import Core
from perffs.kernel.event import INACTIVE, OFF, UNIT, Event
from perffs.kernel.explain import why_not_counting
from perffs.kernel.ring.user_counter import PMC_MASK
from perffs.kernel.sideband.records import tracks_mappings, wants_sideband
from perffs.kernel.syscalls.read import read_size
from perffs.text import NS_PER_S, ONE, U64
from perffs.world.activity import Detail
from perffs.world.task import Cpu, Task


class SamplingStatus(NamedTuple):
    period: int
    throttled: bool
    refresh: int  # the overflows left, or 0 for no limit


class RingStatus(NamedTuple):
    size: int = 0
    head: int = 0
    tail: int = 0
    paused: bool = False


class EventStatus(NamedTuple):
    state: str
    counter: str | None
    leader: str
    copies: int
    lost: int
    sampling: SamplingStatus | None
    ring: RingStatus
    why: str | None  # it is not counting


class CpuStatus(NamedTuple):
    current: Task
    runnable: tuple[Task, ...]


class TaskStatus(NamedTuple):
    running: bool
    runtime: int


class EventView:
    """An event that was opened, an inherited copy, or the watchdog's."""

    def __init__(self, core: Core, event: Event) -> None:
        self._core = core
        self._event = event

    def __repr__(self) -> str:
        return repr(self._event)

    # What was asked for

    @property
    def id(self) -> int:
        return self._event.id

    @property
    def attr(self) -> Attr:
        """A copy, as the driver left it."""
        return self._event.attr.copy()

    @property
    def pmu(self) -> str:
        return self._event.pmu.name

    @property
    def source(self) -> str:
        """The key of its rate, which is also a spelling of it."""
        return self._event.source

    @property
    def perf_name(self) -> str:
        return self._event.perf_name

    @property
    def task(self) -> Task | None:
        return self._event.task

    @property
    def cpu(self) -> int:
        return self._event.cpu

    @property
    def cgroup(self) -> str | None:
        return self._event.cgroup

    @property
    def inherited(self) -> bool:
        return self._event.root is not self._event

    @property
    def root_id(self) -> int:
        """That of the event that was opened."""
        return self._event.root.id

    @property
    def leader(self) -> "EventView":
        return EventView(self._core, self._event.leader)

    @property
    def has_siblings(self) -> bool:
        return bool(self._event.leader.siblings)

    @property
    def has_ring(self) -> bool:
        return self._event.ring is not None

    @property
    def software(self) -> bool:
        return self._event.pmu.software

    @property
    def counts_tasks(self) -> bool:
        """False for an event of the uncore, which counts whatever runs."""
        return self._event.pmu.task_context

    @property
    def reads_matter(self) -> bool:
        """Whether a read changes later counts."""
        return self._event.pmu.reads_matter

    @property
    def detail(self) -> Detail:
        """What its samples record of a task's branches and accesses."""
        return self._event.pmu.detail(self._event)

    @property
    def tells_modes_apart(self) -> bool:
        return self._event.attr.exclude_user != self._event.attr.exclude_kernel

    @property
    def makes_records(self) -> bool:
        attr = self._event.attr
        return bool(attr.sample_period or attr.inherit_stat) or wants_sideband(attr)

    @property
    def tracks_mappings(self) -> bool:
        return tracks_mappings(self._event.attr)

    @property
    def sampling(self) -> bool:
        return self._event.sampler is not None

    @property
    def hosted(self) -> bool:
        """Whether the host counts it."""
        return self._event.pmu.hosted

    @property
    def asked_for_frequency(self) -> bool:
        return self._event.asked_for_frequency

    @property
    def overflows_itself(self) -> bool:
        """Whether it samples, at overflows that are simulated and not found by the host."""
        return self.sampling and not (self.hosted or self._event.root.has_program)

    def counted_tasks(self) -> list[Task]:
        """The tasks that its group counts, through inherited copies too. Empty if CPU-wide."""
        event = self._event
        if event.leader.children:
            return [copy.task for copy in event.leader.family() if copy.task]
        return [event.task] if event.task else []

    @property
    def stands_still(self) -> bool:
        """Its group is off, and has no copies that an exec could have enabled."""
        leader = self._event.leader
        return leader.state is OFF and not leader.children

    # What has become of it

    def _present(self) -> Event:
        self._core.time.catch_up_event(self._event)
        return self._event

    @property
    def sample_interval(self) -> int | None:
        """About how much running time lies between two samples. None if they never come."""
        sampler = self._event.sampler
        if sampler and sampler.frequency:
            return NS_PER_S // sampler.frequency
        return sampler.stride // sampler.rate if sampler and sampler.rate else None

    def overflow_interval(self, task: Task) -> int | None:
        """As `sample_interval`, while this task runs, whoever finds the overflows."""
        event, sampler = self._event, self._event.sampler
        rate = event.pmu.rate(event, task) if event.pmu_ctx.pmu.covers(task.cpu.index) else 0
        if not sampler or not rate:
            return None
        return NS_PER_S // sampler.frequency if sampler.frequency else sampler.stride // rate + 1

    @property
    def awaits_exec(self) -> bool:
        """Whether it is off, and an exec will turn it on."""
        event = self._event
        will_be_on = (one.enable_on_exec or one.state >= INACTIVE for one in (event, event.leader))
        return not event.enabled and all(will_be_on)

    @property
    def ever_enabled(self) -> bool:
        """Whether it has been enabled, or will be by an exec."""
        return self._event.enable_on_exec or self._event.enabled_at >= 0

    @property
    def enabled_since(self) -> int | None:
        """When both it and its leader came to be enabled. None if they are not."""
        event = self._present()
        return max(event.enabled_at, event.leader.enabled_at) if event.enabled else None

    @property
    def read_at(self) -> int:
        """When it was last read, by itself or with its group. -1 if never."""
        return self._event.read_at

    @property
    def idle_since_enabled(self) -> bool:
        """Whether it is enabled, and none of its tasks has run since it, or its leader, was."""
        event = self._present()
        latest = (event, event.leader)
        return event.enabled and any(one.age() == one.age_when_enabled for one in latest)

    @property
    def idle_since_read(self) -> bool:
        """Whether it is enabled, and none of its tasks has run since it was last read."""
        event = self._present()
        return event.enabled and event.age() == event.age_when_read

    @property
    def signals_overflows(self) -> bool:
        return self._event.sampler is not None and self._event.waitq.signals_overflows

    def time_to_overflow(self, scale: int = ONE) -> int | None:
        """How much more its task has to run. None if that would bring no overflow.

        `scale` is its present rate over the rate to come, in parts of ONE.
        """
        event = self._event
        left = event.sampler.time_to_overflow if event.sampler and event.enabled else None
        if left is None:
            return None
        left = left * scale // ONE
        return left - self._core.stretches.arrears.next_payment(event, left)

    @property
    def read_size(self) -> int:
        """How many bytes a read would give."""
        event = self._present()
        return 0 if event.in_error else read_size(event)

    def peek(self) -> Reading | None:
        """What a read would find. None where only a read can tell."""
        event = self._present()
        if event.pmu.reads_matter:
            return None
        event.pmu.update(event, commit=True)
        return event.reading(copies=True)

    def truth(self) -> int:
        """What it would have counted had it never lacked a counter."""
        event = self._present()
        event.pmu.update(event, commit=False)
        return event.totals().truth // UNIT & U64

    def times(self) -> tuple[int, int]:
        """time_enabled and time_running, with none of a read's effects."""
        totals = self._present().totals()
        return totals.time_enabled, totals.time_running

    def status(self) -> EventStatus:
        event = self._present()
        sampler, ring = event.sampler, event.ring
        sampling = None
        if sampler:
            sampling = SamplingStatus(sampler.period, sampler.throttle.engaged, sampler.budget)
        return EventStatus(
            state=event.state.name,
            counter=event.counter,
            leader=repr(event.leader),
            copies=len(event.children),
            lost=event.lost,
            sampling=sampling,
            ring=RingStatus(ring.size, ring.head, ring.tail, ring.paused) if ring else RingStatus(),
            why=why_not_counting(self._core.time.scheduler_of(event), event),
        )

    @property
    def user_counter(self) -> tuple[int, int, int] | None:
        """While its page names a counter: what rdpmc takes, what it gives, and the mask of that."""
        counter = self._present().user_counter
        if not counter or not counter.shown.index_field:
            return None
        return counter.shown.index_field - 1, counter.raw(), PMC_MASK

    @property
    def current_cpu(self) -> Cpu:
        """Its task's CPU, or else its own."""
        return self._core.time.cpu_of(self._event)
