"""What s390 says of its CPU-Measurement Facilities as a whole."""

from collections.abc import Iterable, Sequence

from perffs.config.pmus import CpuMfSpec
from perffs.kernel.driver import Event, Platform
from perffs.pmu.base import DeviceFile, Driver
from perffs.world.task import Cpu


class Facility(Driver):
    spec: CpuMfSpec
    core = True
    counter_total: int  # what it adds to the architecture's number of counters

    def __init__(self, spec: CpuMfSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self.modern = spec.rules == "6.12"
        self._started: dict[Cpu, list[Event]] = {}

    def add(self, events: Sequence[Event], cpu: Cpu) -> bool:
        self._started.setdefault(cpu, []).extend(events)
        return True

    def remove(self, event: Event, cpu: Cpu) -> None:
        self._started[cpu].remove(event)
        event.counter = None

    def placed(self, cpu: Cpu) -> Sequence[Event]:
        return self._started.get(cpu, ())

    def service_level(self) -> list[str]:
        """Its lines of /proc/service_levels."""
        raise NotImplementedError


def _facilities(pmus: Iterable[Driver]) -> list[Facility]:
    """The counter facility first."""
    present = [pmu for pmu in pmus if isinstance(pmu, Facility)]
    return sorted(present, key=lambda facility: -facility.counter_total)


def service_levels(pmus: Iterable[Driver]) -> str:
    return "".join(f"CPU-MF: {line}\n" for one in _facilities(pmus) for line in one.service_level())


def architecture_files(pmus: Iterable[Driver]) -> dict[str, DeviceFile]:
    present = _facilities(pmus)
    name = "CPU-Measurement Facilities (CPU-MF)" if present else "pmu"
    total = sum(facility.counter_total for facility in present)
    return {
        "hw/pmu_name": DeviceFile(lambda: f"{name}\n"),
        "hw/num_counters": DeviceFile(lambda: f"{total}\n"),
    }
