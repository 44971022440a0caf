"""What --host-events adds to a machine: the host's PMUs for tracing, and enough CPUs."""

from pathlib import Path

from perffs.abi import constants as c
from perffs.config.machine import Machine
from perffs.config.pmus import CountingSpec, SoftwareSpec
from perffs.config.schema import Strings
from perffs.errors import invalid
from perffs.text import parse_cpu_list

_DEVICES = Path("/sys/bus/event_source/devices")
_CPUS = Path("/sys/devices/system/cpu")
_FIXED_TYPES = {"tracepoint": c.TYPE_TRACEPOINT, "breakpoint": c.TYPE_BREAKPOINT}
_NAMES = (*_FIXED_TYPES, "kprobe", "uprobe")


class HostSpec(SoftwareSpec, tag="host", kw_only=True):
    """No machine file can ask for one, since it differs from host to host."""


def host_type(name: str) -> int | None:
    """None if the host has no such PMU."""
    file = _DEVICES / name / "type"
    return int(file.read_text()) if file.exists() else None


def host_cpus(which: str) -> list[int]:
    """`which` is possible or online."""
    return parse_cpu_list((_CPUS / which).read_text(), f"the host's {which} CPUs")


def add_pmus(machine: Machine) -> None:
    """They take the place of those that a captured machine only lists."""
    if not machine.perf_event:
        raise invalid(f"{machine.name} has no perf_event_open")
    for name in filter(host_type, _NAMES):
        type_ = _FIXED_TYPES.get(name)
        for pmu in [pmu for pmu in machine.pmu if pmu.name == name or pmu.type == type_]:
            if not isinstance(pmu, CountingSpec):
                raise invalid(f"the simulated PMU {pmu.name} cannot go with the host's {name}")
            machine.pmu.remove(pmu)
            type_ = type_ or pmu.type
        taken = [pmu.type or 0 for pmu in machine.pmu]
        files = (_DEVICES / name).glob("format/*")
        formats = Strings({file.name: file.read_text().strip() for file in files})
        type_ = type_ or max(c.TYPE_MAX, max(taken) + 1)
        machine.pmu.append(HostSpec(name=name, type=type_, format=formats))


def enough_cpus(machine: Machine, given: int | None) -> int | None:
    """The host sizes a per-CPU BPF map by its own CPUs. A tool must not believe in fewer."""
    least = max(host_cpus("possible")) + 1
    if given is None:
        return least if machine.topology.cpus < least else None
    if given < least:
        raise invalid(f"the machine needs at least the host's {least} CPUs, and has {given}")
    return given
