"""The software PMU: clocks, and things that happen one at a time."""

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.names import CLOCKS, GENERIC_NAMES
from perffs.kernel.driver import UNIT, BpfOutput, Event, Overflow, not_mine
from perffs.pmu.base import Driver
from perffs.text import NS_PER_S, ONE
from perffs.world.task import Task
from perffs.world.workload import GUEST_KERNEL, GUEST_USER, KERNEL, USER, Modes


class SoftwarePmu(Driver):
    software = True
    no_nmi = True
    unlimited = True

    def source(self, attr: Attr) -> str:
        name = GENERIC_NAMES.get((c.TYPE_SOFTWARE, attr.config))
        release = self.release
        if name is None or name in release.lacks("software"):
            raise not_mine(f"Linux {release.name} has no software event {attr.config}")
        return name

    def event_init(self, event: Event) -> None:
        """perf_swevent_init, cpu_clock_event_init and task_clock_event_init."""
        attr = event.attr
        self.refuse_branch_stack(attr)
        event.source = self.source(attr)
        if event.source == "bpf-output":
            raise BpfOutput(event)
        if event.source in CLOCKS and attr.freq and attr.sample_period:
            # perf_swevent_init_hrtimer: a clock's frequency becomes a fixed period.
            attr.freq = 0
            attr.sample_period = max(1, NS_PER_S // attr.sample_period)

    def overflow(self, event: Event) -> Overflow:
        return Overflow.TIMER if event.source in CLOCKS else Overflow.OCCURRENCE

    def modes(self, attr: Attr) -> Modes:
        """perf_exclude_event knows nothing of exclude_host and exclude_guest."""
        user = () if attr.exclude_user else (USER, GUEST_USER)
        return user + (() if attr.exclude_kernel else (KERNEL, GUEST_KERNEL))

    def rate(self, event: Event, task: Task) -> int:
        if event.source in CLOCKS:
            return UNIT  # a clock runs in every mode; the exclude bits only drop its samples
        return 0 if event.source == "dummy" else super().rate(event, task)

    def sample_rate(self, event: Event, task: Task) -> int:
        if event.source not in CLOCKS:
            return event.tally.rate
        if task.idle and event.attr.exclude_idle:
            return 0
        return UNIT // ONE * task.workload.share(self.modes(event.attr))
