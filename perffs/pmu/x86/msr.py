"""x86's free-running registers: those of the CPU that runs a task, and idle-state residencies."""

from operator import attrgetter

from perffs.abi.attr import Attr
from perffs.config.pmus import CstateSpec
from perffs.errors import invalid
from perffs.kernel.driver import Event, Platform
from perffs.pmu.base import Driver, raw_source
from perffs.pmu.device import DevicePmu
from perffs.pmu.masks import Collectors
from perffs.text import ONE
from perffs.world.task import Task

_TSC = 0


class MsrPmu(Driver):
    """It needs no counter, so Linux treats it as software: its events may join any group."""

    feature = "driver.msr"
    software = True
    unlimited = True

    def source(self, attr: Attr) -> str:
        return raw_source(self.name, Attr(config=attr.config))

    def event_init(self, event: Event) -> None:
        attr, rule = event.attr, "msr_event_init"
        self.require_own_type(attr)
        self.refuse_sampling(attr, rule)
        self.require_listed(attr, rule)
        if excludes := attr.excludes():
            reason = f"{self.name} counts in every mode, so it cannot honour {excludes[0]}"
            raise invalid(reason, rule="perf_try_init_event")
        event.source = self.source(attr)

    def rate(self, event: Event, task: Task) -> int:
        """Only the time-stamp counter runs while the CPU is idle."""
        if task.idle and event.attr.config == _TSC:
            return self.lookup_rate(event.source) * ONE
        return self.task_rate(event, task) * ONE


class CstatePmu(DevicePmu):
    feature = "driver.cstate"
    init_rule = "cstate_pmu_event_init"
    unlimited = True

    def __init__(self, spec: CstateSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self.domain = spec.scope
        domain_of = attrgetter("socket", "core") if spec.scope == "core" else attrgetter("socket")
        self.collectors = Collectors(self.world, spec.cpumask, domain_of=domain_of)

    def event_init(self, event: Event) -> None:
        """Unlike an uncore event, it stays on the CPU that it was opened on."""
        attr = event.attr
        self.require_own_type(attr)
        self.refuse_sampling(attr, self.init_rule)
        self.require_cpu(event)
        self.require_listed(attr, self.init_rule)
        self.refuse_excludes(attr)
        event.source = self.source(Attr(config=attr.config))

    def rate(self, event: Event, task: Task) -> int:
        """It counts while the event's own CPU is idle, whatever the rest of its domain does."""
        return super().rate(event, task) if task.idle else 0
