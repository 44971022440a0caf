"""From a machine's [[pmu]] tables to working drivers."""

from pkgutil import resolve_name

from perffs.config import pmus as specs
from perffs.config.pmus import PmuSpec
from perffs.core.core import Core
from perffs.core.pmu import DeviceFile, Pmu
from perffs.errors import PerfError
from perffs.pmu.cpumf import architecture_files

# By name, so that a boot imports only the drivers of its machine.
_DRIVERS: dict[type[PmuSpec], str] = {
    specs.SoftwareSpec: "software:SoftwarePmu",
    specs.CpuSpec: "cpu:CpuPmu",
    specs.ArmSpec: "arm:ArmPmu",
    specs.UncoreSpec: "uncore:UncorePmu",
    specs.CountingSpec: "counting:counting_pmu",
    specs.RaplSpec: "rapl:RaplPmu",
    specs.NestSpec: "nest:NestPmu",
    specs.CpumCfSpec: "cpum_cf:CpumCfPmu",
    specs.CpumSfSpec: "cpum_sf:CpumSfPmu",
}


def register(core: Core, spec: PmuSpec) -> None:
    """A driver refuses bad settings. One that fails to register is left out, as at a real boot."""
    pmu: Pmu = resolve_name(f"perffs.pmu.{_DRIVERS[type(spec)]}")(spec, core.shared)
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
