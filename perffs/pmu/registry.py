"""From a machine's [[pmu]] tables to working drivers."""

from collections.abc import Callable
from typing import Any

from perffs.config.pmus import CpuSpec, NestSpec, PmuSpec, SoftwareSpec
from perffs.core.core import Core
from perffs.core.pmu import Pmu
from perffs.core.shared import Shared
from perffs.errors import PerfError
from perffs.pmu.cpu import CpuPmu
from perffs.pmu.nest import NestPmu
from perffs.pmu.software import SoftwarePmu

_DRIVERS: dict[type[PmuSpec], Callable[[Any, Shared], Pmu]] = {
    SoftwareSpec: SoftwarePmu,
    CpuSpec: CpuPmu,
    NestSpec: NestPmu,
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
