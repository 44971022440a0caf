"""An uncore box: a few counters on each socket, which events compete for."""

from perffs.abi.attr import Attr
from perffs.config.pmus import UncoreSpec
from perffs.errors import invalid
from perffs.kernel.driver import Event, Platform
from perffs.pmu.assignment import FIXED, Need
from perffs.pmu.counters import CounterPmu
from perffs.pmu.device import DevicePmu
from perffs.pmu.masks import Collectors
from perffs.world.task import Cpu


class UncorePmu(DevicePmu, CounterPmu):
    def __init__(self, spec: UncoreSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self.collectors = Collectors(self.world, spec.cpumask)

    def source(self, attr: Attr) -> str:
        return super().source(attr.copy(config=self.code(attr)))

    def event_init(self, event: Event[Need]) -> None:
        super().event_init(event)
        event.hw = self.need(event)
        self.require_a_counter(event)
        self.check_group(event)

    def counting_cpus(self) -> list[Cpu]:
        return self.collectors.cpus()


class IntelUncorePmu(UncorePmu):
    """The event code 0xff stands for the counters that cannot be programmed."""

    init_rule = "uncore_pmu_event_init"
    group_rule = "uncore_validate_group"

    def __init__(self, spec: UncoreSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        if not self.release.has("intel.uncore_refuses_exclude_guest"):
            self.overlooked_excludes = ("exclude_host", "exclude_guest")

    def need(self, event: Event[Need]) -> Need:
        config = event.attr.config
        if config == 0xFF:
            if not self.spec.fixed_counters:
                reason = f"config 0xff is the fixed counter, which {self.name} lacks"
                raise invalid(reason, rule=self.init_rule)
            return Need(1 << FIXED)
        code, umask = config & 0xFF, (config >> 8) & 0xFF
        if code == 0xFF and umask >= 0x10:
            reason = f"config {config:#x} is a free-running counter, and {self.name} has none"
            raise invalid(reason, rule="check_valid_freerunning_event")
        return super().need(event)


class AmdUncorePmu(UncorePmu):
    init_rule = "amd_uncore_event_init"
    group_rule = "amd_uncore_group_valid"

    def __init__(self, spec: UncoreSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        # Before it declared that it has none, the driver refused sampling itself, with EINVAL.
        self.interrupts = not self.release.has("amd.uncore_no_interrupt")

    def check_group(self, event: Event[Need]) -> None:
        """Without this check, a group that is too large opens, and never runs."""
        if self.release.has("amd.uncore_validates_groups"):
            super().check_group(event)
