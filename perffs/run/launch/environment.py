"""The variables that perffs adds to a program's environment."""

from collections.abc import Mapping

from perffs.config.machine import Machine
from perffs.host.arch import HOST

# A program has event tables only for its own architecture, and the host's must not stand in.
_NO_MODEL = {
    "PERF_CPUID": "Unknown-0-0-0" if HOST.name == "x86_64" else "0x0",
    "LIBPFM_FORCE_PMU": "perf",
}
_NO_TRACEPOINTS = {"TRACEFS_PATH": "/sys/kernel/tracing"}  # or perf would mount the host's there


def environment(machine: Machine, given: Mapping[str, str]) -> dict[str, str]:
    """perf and libpfm ask the CPU itself what it is, unless these tell them."""
    own = {"PERF_CPUID": machine.cpu.perf_cpuid, "LIBPFM_FORCE_PMU": machine.cpu.libpfm_pmu}
    identity = own if machine.arch == HOST.name else _NO_MODEL
    ours = {name: value for name, value in identity.items() if value} | _NO_TRACEPOINTS
    return ours | dict(given)
