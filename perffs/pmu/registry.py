"""From a machine's [[pmu]] tables to working drivers."""

from collections.abc import Callable
from typing import Any

from perffs.config import pmus as specs
from perffs.config.pmus import PmuSpec
from perffs.core.core import Core
from perffs.core.pmu import DeviceFile, Pmu
from perffs.core.shared import Shared
from perffs.errors import PerfError
from perffs.pmu.arm import ArmPmu
from perffs.pmu.counting import counting_pmu
from perffs.pmu.cpu import CpuPmu
from perffs.pmu.cpum_cf import CpumCfPmu
from perffs.pmu.cpum_sf import CpumSfPmu
from perffs.pmu.cpumf import architecture_files
from perffs.pmu.nest import NestPmu
from perffs.pmu.rapl import RaplPmu
from perffs.pmu.software import SoftwarePmu
from perffs.pmu.uncore import UncorePmu

_DRIVERS: dict[type[PmuSpec], Callable[[Any, Shared], Pmu]] = {
    specs.SoftwareSpec: SoftwarePmu,
    specs.CpuSpec: CpuPmu,
    specs.ArmSpec: ArmPmu,
    specs.UncoreSpec: UncorePmu,
    specs.CountingSpec: counting_pmu,
    specs.RaplSpec: RaplPmu,
    specs.NestSpec: NestPmu,
    specs.CpumCfSpec: CpumCfPmu,
    specs.CpumSfSpec: CpumSfPmu,
}


def register(core: Core, spec: PmuSpec) -> None:
    """A driver refuses bad settings. One that fails to register is left out, as at a real boot."""
    pmu = _DRIVERS[type(spec)](spec, core.shared)
    try:
        pmu.register(list(core.pmus.values()))
    except PerfError as error:
        core.world.log(f"{spec.name}: registration failed: {error}")
        return
    core.pmus[spec.name] = pmu


def device_files(core: Core) -> dict[str, DeviceFile]:
    """What the drivers and the architecture add to the tree, by path."""
    files = {path: file for pmu in core.pmus.values() for path, file in pmu.files().items()}
    return files | (architecture_files(core.pmus.values()) if core.world.machine.is_s390 else {})
