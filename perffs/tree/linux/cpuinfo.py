"""/proc/cpuinfo, which each architecture prints in its own way."""

from collections import Counter
from collections.abc import Callable, Mapping

from perffs.config.machine import Identity
from perffs.world.world import World


def _block(fields: Mapping[str, object], label: Callable[[str], str]) -> str:
    return "".join(f"{label(key)}: {value}\n" for key, value in fields.items())


def _tabbed(key: str) -> str:
    return key + "\t" * (2 if len(key) < 8 else 1)


def _x86(world: World, identity: Identity) -> str:
    threads = Counter(cpu.socket for cpu in world.cpus)
    cores = Counter(socket for socket, _ in {(cpu.socket, cpu.core) for cpu in world.cpus})
    blocks = (
        {
            "processor": cpu.index,
            "vendor_id": identity.vendor,
            "cpu family": identity.family,
            "model": identity.model,
            "model name": identity.model_name,
            "stepping": identity.stepping,
            "cpu MHz": f"{identity.mhz}.000",
            "physical id": cpu.socket,
            "siblings": threads[cpu.socket],
            "core id": cpu.core,
            "cpu cores": cores[cpu.socket],
            "flags": "fpu tsc msr constant_tsc lm",
        }
        for cpu in world.online()
    )
    return "".join(_block(fields, _tabbed) + "\n" for fields in blocks)


def _arm(world: World, identity: Identity) -> str:
    fields = {
        "BogoMIPS\t": "50.00",
        "Features\t": "fp asimd evtstrm cpuid",
        "CPU implementer\t": f"{identity.family:#04x}",
        "CPU architecture": 8,
        "CPU variant\t": f"{identity.stepping >> 4:#x}",
        "CPU part\t": f"{identity.model:#05x}",
        "CPU revision\t": identity.stepping & 0xF,
    }
    return "".join(_block({"processor\t": c.index} | fields, str) + "\n" for c in world.online())


def _power(world: World, identity: Identity) -> str:
    major, minor = identity.stepping >> 8 & 0xF, identity.stepping & 0xFF
    fields = {
        "cpu": identity.model_name,
        "clock": f"{identity.mhz}.000000MHz",
        "revision": f"{major}.{minor} (pvr {identity.model:04x} {identity.stepping:04x})",
    }
    cpus = "".join(_block({"processor": c.index} | fields, _tabbed) + "\n" for c in world.online())
    return cpus + _block({"timebase": 512000000, "platform": "PowerNV"}, _tabbed)


def _s390(world: World, identity: Identity) -> str:
    online = world.online()
    summary = {"vendor_id": identity.vendor, "# processors": len(online)}
    text = _block(summary | {"bogomips per cpu": "3241.00"}, "{:16}".format)
    for cpu in online:
        text += f"processor {cpu.index}: version = 00,  identification = 000000,"
        text += f"  machine = {identity.model:04}\n"
    for cpu in online:
        fields = {"cpu number": cpu.index, "physical id": cpu.socket, "core id": cpu.core}
        fields |= {"cpu MHz dynamic": identity.mhz, "cpu MHz static": identity.mhz}
        text += "\n" + _block(fields, "{:16}".format)
    return text


def _ia64(world: World, identity: Identity) -> str:
    fields = {
        "vendor": identity.vendor,
        "arch": "IA-64",
        "family": identity.family,
        "model": identity.model,
        "model name": identity.model_name,
        "revision": identity.stepping,
        "cpu MHz": f"{identity.mhz}.000",
        "itc MHz": f"{identity.mhz}.000000",
    }
    label = "{:11}".format
    return "".join(_block({"processor": c.index} | fields, label) + "\n" for c in world.online())


_FORMS = {"x86": _x86, "arm": _arm, "power": _power, "s390": _s390, "ia64": _ia64}


def cpuinfo(world: World) -> str:
    return _FORMS[world.machine.architecture.family](world, world.machine.cpu)


def sysinfo(world: World) -> str:
    """The start of s390's /proc/sysinfo, where tools find the machine type."""
    fields = {"Manufacturer:": "IBM", "Type:": f"{world.machine.cpu.model:04}", "Model:": "701"}
    return "".join(f"{key:22}{value}\n" for key, value in fields.items())
