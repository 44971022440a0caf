"""From a machine's [[pmu]] tables to working drivers."""

import errno
from collections.abc import Mapping
from importlib import import_module
from typing import NamedTuple

from perffs.config import pmus as specs
from perffs.config.host_events import HostSpec
from perffs.config.pmus import PmuSpec
from perffs.errors import PerfError
from perffs.kernel import Kernel
from perffs.pmu.base import DeviceFile, Driver
from perffs.pmu.s390.cpumf import architecture_files
from perffs.world.world import World


class _Entry(NamedTuple):
    factory: str  # by name, so that a boot imports only the drivers of its machine
    fault_points: Mapping[str, int] = {}  # each with its errno when a rule gives none
    by_rules: Mapping[str, str] = {}  # another factory, for these values of the table's `rules`


_DRIVERS: dict[type[PmuSpec], _Entry] = {
    specs.SoftwareSpec: _Entry("software:SoftwarePmu"),
    specs.TracepointSpec: _Entry("recorders.tracepoint:TracepointPmu"),
    HostSpec: _Entry("host:HostPmu"),
    specs.CpuSpec: _Entry(
        "x86.core:X86Pmu",
        by_rules={
            "intel": "x86.intel:IntelPmu",
            "power8": "power.core:PowerPmu",
            "power9": "power.core:PowerPmu",
        },
    ),
    specs.IbsSpec: _Entry(
        "recorders.ibs:IbsOpPmu", by_rules={"fetch": "recorders.ibs:IbsFetchPmu"}
    ),
    specs.IntelPtSpec: _Entry("recorders.intel_pt:IntelPtPmu"),
    specs.ArmSpeSpec: _Entry("recorders.arm_spe:ArmSpePmu"),
    specs.ArmSpec: _Entry("arm:ArmPmu"),
    specs.UncoreSpec: _Entry(
        "uncore:UncorePmu",
        by_rules={"intel": "uncore:IntelUncorePmu", "amd": "uncore:AmdUncorePmu"},
    ),
    specs.CountingSpec: _Entry("counting:counting_pmu"),
    specs.MsrSpec: _Entry("x86.msr:MsrPmu"),
    specs.CstateSpec: _Entry("x86.msr:CstatePmu"),
    specs.RaplSpec: _Entry("x86.rapl:RaplPmu"),
    specs.NestSpec: _Entry("power.nest:NestPmu", {"register": errno.ENOMEM, "engine": errno.EIO}),
    specs.CpumCfSpec: _Entry("s390.cpum_cf:CpumCfPmu", {"qctri": errno.EINVAL}),
    specs.CpumSfSpec: _Entry("s390.cpum_sf:CpumSfPmu", {"qsi": errno.EINVAL}),
}
# Of all drivers, since one scenario may serve several machines.
FAULT_POINTS = {
    point: code for entry in _DRIVERS.values() for point, code in entry.fault_points.items()
}


def register(kernel: Kernel, drivers: dict[str, Driver], spec: PmuSpec) -> None:
    """A driver refuses bad settings. One that fails to register is left out, as at a real boot."""
    entry = _DRIVERS[type(spec)]
    factory = entry.by_rules.get(getattr(spec, "rules", ""), entry.factory)
    module, name = factory.split(":")
    driver: Driver = getattr(import_module(f"perffs.pmu.{module}"), name)(spec, kernel.platform)
    driver.load_rates()
    try:
        driver.register(list(drivers.values()))
    except PerfError as error:
        kernel.world.log(f"{spec.name}: registration failed: {error}")
        return
    drivers[spec.name] = driver
    kernel.register_pmu(driver)


def device_files(world: World, drivers: Mapping[str, Driver]) -> dict[str, DeviceFile]:
    """What the drivers and the architecture add to the tree, by path."""
    files = {path: file for one in drivers.values() for path, file in one.files().items()}
    return files | (architecture_files(drivers.values()) if world.machine.is_s390 else {})
