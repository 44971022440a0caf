"""An uncore box: a few counters on each socket, which events compete for."""

from perffs.abi.attr import Attr
from perffs.config.pmus import UncoreSpec
from perffs.kernel.driver import Event, Platform
from perffs.pmu.counters import CounterPmu, Need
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
        """uncore_pmu_event_init."""
        super().event_init(event)
        event.hw = self.need(event)
        self.check_group(event)

    def counting_cpus(self) -> list[Cpu]:
        return self.collectors.cpus()
