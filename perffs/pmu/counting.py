"""The driver for any other PMU: every config counts at its rate, and counters never run out."""

from collections.abc import Callable, Mapping

from perffs.abi.attr import Attr
from perffs.config.pmus import CountingSpec
from perffs.kernel.driver import Event, Platform, not_mine
from perffs.pmu.base import Driver
from perffs.pmu.device import BoxPmu, DevicePmu
from perffs.pmu.masks import Collectors, covered_cpus, mask_text


class CountingPmu(BoxPmu):
    """Counts what tasks do."""

    spec: CountingSpec
    unlimited = True

    def __init__(self, spec: CountingSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self.cpus = None if spec.cpus is None else covered_cpus(self.world, spec, spec.cpus)

    def covers(self, cpu: int) -> bool:
        return self.cpus is None or cpu in self.cpus

    def require_own_type(self, attr: Attr) -> None:
        super().require_own_type(attr)
        if not self.spec.simulated:
            raise not_mine(f"{self.name} is not simulated")
        if self.spec.listed_only:
            self.require_listed(attr, None)

    def event_init(self, event: Event) -> None:
        self.require_own_type(event.attr)
        if event.cpu != -1 and not self.covers(event.cpu):
            raise not_mine(f"{self.name} covers CPUs {self._cpu_list()}, not CPU {event.cpu}")
        self.refuse_sampling(event.attr, None)
        event.source = self.source(event.attr)

    def _cpu_list(self) -> str:
        return mask_text(self.cpus or (), self.spec.cpus)

    def cpu_files(self) -> Mapping[str, Callable[[], str]]:
        return {} if self.cpus is None else {"cpus": self._cpu_list}


class CountingDevicePmu(DevicePmu, CountingPmu):
    """With a cpumask, it counts for the sockets instead."""

    def __init__(self, spec: CountingSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self.collectors = Collectors(self.world, spec.cpumask)

    def covers(self, cpu: int) -> bool:
        return True

    def cpu_files(self) -> Mapping[str, Callable[[], str]]:
        return {**CountingPmu.cpu_files(self), **DevicePmu.cpu_files(self)}


def counting_pmu(spec: CountingSpec, platform: Platform) -> Driver:
    return (CountingPmu if spec.counts_tasks else CountingDevicePmu)(spec, platform)
