"""What a captured machine is, apart from its PMUs: architecture, CPU identity and topology."""

import os
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Any

from perffs import limits
from perffs.config import machine, schema
from perffs.config.capture.source import Folder, Source
from perffs.config.capture.toml_text import Section
from perffs.config.topology import Topology
from perffs.errors import PerfError
from perffs.text import format_cpu_list, parse_cpu_list

Data = dict[str, Any]
_CPUS = "devices/system/cpu"
_DEFAULT_CPUS = 4
# The first row that has a matching PMU, or key of cpuinfo, names the nearest built-in machine.
_NEAREST = (
    ("s390-z16", ("cpum_*",), "bogomips per cpu"),
    ("power9", ("[Nn]est_*_*", "core_imc", "thread_imc", "hv_24x7", "hv_gpci"), "timebase"),
    ("arm-neoverse", ("armv*", "arm_*", "apple_*"), "CPU implementer"),
    ("intel-hybrid", ("cpu_core", "cpu_atom"), ""),
    ("amd-zen4", ("amd_*", "ibs_*"), ""),
    ("intel-skylake", ("uncore_*", "intel_*", "cstate_*"), ""),
)
_BY_CPU_FORMAT = {"pmcxsel": "power9", "offcore_rsp": "intel-skylake", "pc": "intel-skylake"}
_BY_VENDOR = {"AuthenticAMD": "amd-zen4", "HygonGenuine": "amd-zen4"}
_ONE_FOR_EACH_SOCKET = ("uncore_*", "amd_df", "[Nn]est_*", "power")


def builtin(name: str) -> Data:
    return schema.parse_toml(schema.read_text(machine.find(name)), name) | {"name": name}


def parse_cpuinfo(text: str) -> dict[str, str]:
    """The first value of each key."""
    pairs = (line.partition(":") for line in reversed(text.splitlines()))
    return {key.strip(): value.strip() for key, colon, value in pairs if colon}


def nearest_machine(folders: Sequence[Folder], cpuinfo: dict[str, str]) -> Data:
    names = [folder.name for folder in folders]
    for name, patterns, key in _NEAREST:
        if key in cpuinfo or any(fnmatchcase(pmu, glob) for pmu in names for glob in patterns):
            return builtin(name)
    cpu = next((folder.files for folder in folders if folder.name == "cpu"), {})
    for field, name in _BY_CPU_FORMAT.items():
        if f"format/{field}" in cpu:
            return builtin(name)
    if b"32-35" in cpu.get("format/event", b""):
        return builtin("amd-zen4")
    return builtin(_BY_VENDOR.get(cpuinfo.get("vendor_id", ""), machine.DEFAULT))


def platform(source: Source, like: Data, pmus: Sequence[Section], top: Data) -> Section:
    if source.is_host:
        table, notes = {"arch": os.uname().machine, "page_size": os.sysconf("SC_PAGE_SIZE")}, []
    else:
        table = {key: like[key] for key in ("arch", "page_size") if key in like}
        notes = ["Inferred from the kinds of PMU: the architecture and its page size."]
    has_cycles = any("cpu-cycles" in pmu.table["events"] for pmu in pmus if "generic" in pmu.table)
    if has_cycles and source.proc("sys/kernel/nmi_watchdog") == "1":
        table["nmi_watchdog"] = True
    return Section("", top | table, notes)


def _x86(cpuinfo: dict[str, str]) -> Data:
    vendor = cpuinfo["vendor_id"]
    family, model, stepping = (int(cpuinfo[key]) for key in ("cpu family", "model", "stepping"))
    return {
        "vendor": vendor,
        "model_name": cpuinfo["model name"],
        "family": family,
        "model": model,
        "stepping": stepping,
        "perf_cpuid": f"{vendor}-{family}-{model:X}-{stepping:X}",
    }


def _arm(cpuinfo: dict[str, str]) -> Data:
    keys = ("implementer", "part", "variant", "revision")
    implementer, part, variant, revision = (int(cpuinfo[f"CPU {key}"], 0) for key in keys)
    return {
        "family": implementer,
        "model": part,
        "stepping": variant << 4 | revision,
        "perf_cpuid": f"{implementer << 24 | 0xF << 16 | part << 4:#018x}",
    }


def _power(cpuinfo: dict[str, str]) -> Data:
    version, revision = cpuinfo["revision"].partition("(pvr")[2].rstrip(")").split()
    return {
        "vendor": "IBM",
        "model_name": cpuinfo["cpu"],
        "model": int(version, 16),
        "stepping": int(revision, 16),
        "perf_cpuid": version + revision,
    }


def _s390(cpuinfo: dict[str, str]) -> Data:
    machine_type = cpuinfo["processor 0"].partition("machine =")[2]
    return {"vendor": cpuinfo["vendor_id"], "model": int(machine_type)}


def identity(cpuinfo: dict[str, str], like: Data) -> Section:
    readers: tuple[Callable[[dict[str, str]], Data], ...] = (_x86, _arm, _power, _s390)
    for read in readers:
        try:
            table = read(cpuinfo)
        except (KeyError, ValueError):
            continue
        same = all(table.get(key) == like["cpu"].get(key) for key in ("family", "model"))
        return Section("[cpu]", (like["cpu"] if same else {}) | table, [])
    note = f"The source has no cpuinfo that perffs can read, so this is the CPU of {like['name']}."
    return Section("[cpu]", like["cpu"], [note])


def _cpu_list(text: str | None) -> list[int]:
    try:
        return parse_cpu_list(text or "")
    except PerfError:
        return []


def topology(source: Source, pmus: Sequence[Section]) -> Section:
    lists = [pmu.table.get(key) for pmu in pmus for key in ("cpus", "cpumask")]
    needed = max((cpu + 1 for text in lists for cpu in _cpu_list(text)), default=0)
    folders = [name[3:] for name in source.sys_names(_CPUS) if re.fullmatch("cpu[0-9]{1,4}", name)]
    listed = _cpu_list(source.sys(f"{_CPUS}/present")) or [int(index) for index in folders]
    listed = listed or _cpu_list(source.sys(f"{_CPUS}/online") or source.sys(f"{_CPUS}/possible"))
    if listed:
        return _read_topology(source, min(limits.CPUS, max(needed, max(listed) + 1)), pmus)
    firsts = _first_of_each_socket(pmus)
    count = needed
    if not any(_cpu_list(pmu.table.get("cpus")) for pmu in pmus):  # those would name every CPU
        last_socket = max(2, firsts[-1] - firsts[-2]) if len(firsts) > 1 else 1
        count = max(needed, _DEFAULT_CPUS, firsts[-1] + last_socket)
    note = "Inferred, since the source has no CPU list: enough CPUs and sockets for the PMUs' own."
    count = min(count, limits.CPUS)
    smt = any(name.startswith("MT_DIAG") for pmu in pmus for name in pmu.table["events"])
    cores = [cpu // 2 if smt else cpu for cpu in range(count)]
    return Section("[topology]", _shortest(_sockets_from(firsts, count), cores), [note])


def _first_of_each_socket(pmus: Sequence[Section]) -> list[int]:
    for pattern in _ONE_FOR_EACH_SOCKET:
        named = (pmu.table for pmu in pmus if fnmatchcase(pmu.table["name"], pattern))
        if masks := list(filter(None, (_cpu_list(table.get("cpumask")) for table in named))):
            return min(masks, key=len)
    return [0]


def _sockets_from(firsts: Sequence[int], count: int) -> list[int]:
    """Sockets whose first CPUs are neighbours take turns. Others have runs."""
    if all(after == before + 1 for before, after in pairwise(firsts)):
        return [cpu % len(firsts) for cpu in range(count)]
    return [sum(first <= cpu for first in firsts[1:]) for cpu in range(count)]


def _read_topology(source: Source, count: int, pmus: Sequence[Section]) -> Section:
    def fact(cpu: int, name: str) -> str | None:
        return source.sys(f"{_CPUS}/cpu{cpu}/topology/{name}")

    packages = [fact(cpu, "physical_package_id") for cpu in range(count)]
    unknown = [cpu for cpu, package in enumerate(packages) if package is None]
    sockets: list[object] = list(packages)
    if len(unknown) == count:
        sockets = list(_sockets_from(_first_of_each_socket(pmus), count))
    else:
        for cpu in unknown:
            sockets[cpu] = sockets[cpu - 1] if cpu else next(filter(None, packages), "")
    cores = [
        fact(cpu, "thread_siblings_list")
        or fact(cpu, "core_cpus_list")
        or fact(cpu, "core_id")
        or cpu
        for cpu in range(count)
    ]
    note = f"Inferred: the places of CPUs {format_cpu_list(unknown)}, which have no topology/."
    return Section("[topology]", _shortest(sockets, cores), [note] if unknown else [])


def _grouped(keys: Sequence[object]) -> list[list[int]]:
    groups: dict[object, list[int]] = {}
    for cpu, key in enumerate(keys):
        groups.setdefault(key, []).append(cpu)
    return list(groups.values())


def _shortest(socket_of: Sequence[object], core_of: Sequence[object]) -> Data:
    """Totals where they say it all, and lists where they do not."""
    sockets, cores = _grouped(socket_of), _grouped(list(zip(socket_of, core_of, strict=True)))
    table: Data = {"cpus": len(socket_of), "sockets": len(sockets), "threads": len(cores[0])}
    if _grouped([place.socket for place in Topology(**table).places()]) != sockets:
        table["socket_cpus"] = [format_cpu_list(cpus) for cpus in sockets]
    if _grouped(Topology(**table).places()) != cores:
        table["core_cpus"] = [format_cpu_list(cpus) for cpus in cores if cpus[1:]]
    return table
