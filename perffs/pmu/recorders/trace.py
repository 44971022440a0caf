"""What the PMUs that write to an AUX area have in common."""

import errno

from perffs.abi.attr import Attr
from perffs.config.pmus import PmuSpec
from perffs.errors import PerfError
from perffs.kernel.driver import AuxHandle, AuxWindow, Event, Platform
from perffs.pmu.base import Driver
from perffs.world.task import Task


class TracePmu(Driver):
    """Its events count nothing. Their rate is that of the trace, in bytes."""

    software = True  # perf_sw_context: it may lead a group of hardware events
    unlimited = True  # `check_exclusive` lets no two of its events meet on a CPU
    announces_once = False
    can_sample = False

    def __init__(self, spec: PmuSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self.aux = self
        self.events: dict[Event, None] = {}

    def source(self, attr: Attr) -> str:
        return f"{self.name}//"

    def check_exclusive(self, event: Event) -> None:
        """PERF_PMU_CAP_EXCLUSIVE."""
        for other in self.events:
            if (other.task is None) != (event.task is None):
                reason = f"{self.name} cannot trace both tasks and whole CPUs, and {other} is open"
                raise PerfError(errno.EBUSY, reason, rule="exclusive_event_init")
            same_cpu = other.cpu == event.cpu or -1 in (other.cpu, event.cpu)
            if other.task is event.task and same_cpu and not other.detached:
                reason = f"{other} already traces this {'task' if event.task else 'CPU'}"
                raise PerfError(errno.EBUSY, reason, rule="exclusive_event_installable")

    def opened(self, event: Event) -> None:
        self.events[event] = None

    def closed(self, event: Event) -> None:
        del self.events[event]

    def rate(self, event: Event, task: Task) -> int:
        return 0

    # The AuxDriver protocol

    def trace_rate(self, event: Event, task: Task) -> int:
        return super().rate(event, task)

    def check_area(self, pages: int, *, snapshot: bool) -> None:
        pass

    def decoder_settings(self, event: Event, *, snapshot: bool) -> tuple[int, list[int]]:
        raise NotImplementedError

    def window(self, handle: AuxHandle) -> AuxWindow:
        raise NotImplementedError
