"""proc/: the sysctls and the files of /proc that perf tools read."""

from perffs import limits
from perffs.errors import invalid, quoted
from perffs.pmu.cpumf import service_levels
from perffs.text import parse_bool, parse_int
from perffs.tree.cpuinfo import cpuinfo, sysinfo
from perffs.tree.kernel import Kernel
from perffs.tree.nodes import Dir, File, Node, line
from perffs.world.symbols import KERNEL_TEXT_BYTES
from perffs.world.world import World

_INT_MAX = 2**31 - 1
_SYSCTLS = {
    "perf_event_paranoid": (-_INT_MAX - 1, _INT_MAX),
    "perf_event_max_sample_rate": (1, _INT_MAX),
    "perf_event_mlock_kb": (0, _INT_MAX),
    "perf_event_max_stack": (0, limits.STACK_DEPTH),
}


def _sysctl(kernel: Kernel, name: str) -> File:
    sysctls = kernel.core.shared.sysctls

    def store(text: str) -> None:
        value = parse_int(text, name, *_SYSCTLS[name])
        kernel.core.state.touch_all()
        setattr(sysctls, name, value)

    return line(lambda: getattr(sysctls, name), store)


def _kallsyms(world: World) -> str:
    text = world.symbols.kernel_text
    symbols = [(symbol.address, name) for name, symbol in world.symbols.kernel.items()]
    symbols.append((text + KERNEL_TEXT_BYTES, "_etext"))
    return "".join(f"{address:016x} T {name}\n" for address, name in symbols)


def _sysrq(kernel: Kernel, text: str) -> None:
    """`p` dumps the first online CPU's PMUs, and `p 3` those of CPU 3."""
    key, _, index = text.partition(" ")
    if key != "p":
        raise invalid(f"only the key p is simulated, not {quoted(key)}")
    world = kernel.world
    cpu = world.online_cpu(parse_int(index, "the CPU")) if index else world.online()[0]
    kernel.core.state.sync(cpu)
    for pmu in kernel.core.pmus.values():
        for message in pmu.dump(cpu):
            world.log(message)


def proc_dir(kernel: Kernel) -> Dir:
    world, watchdog = kernel.world, kernel.core.watchdog
    sysctls: dict[str, Node] = {
        "kptr_restrict": File("0\n"),
        "perf_cpu_time_max_percent": File("25\n"),
        "nmi_watchdog": line(
            lambda: int(watchdog.enabled),
            lambda text: watchdog.set_enabled(parse_bool(text, "nmi_watchdog")),
        ),
    }
    if world.machine.perf_event:
        sysctls |= {name: _sysctl(kernel, name) for name in _SYSCTLS}
    files: dict[str, Node] = {
        "sys": Dir({"kernel": Dir(sysctls)}),
        "cpuinfo": File(lambda: cpuinfo(world), sized=True),
        "kallsyms": File(lambda: _kallsyms(world), sized=True),
        "sysrq-trigger": File(store=lambda text: _sysrq(kernel, text)),
    }
    if world.machine.is_s390:
        # Each read queries the facilities, which a rule in faults counts.
        levels = File(lambda: service_levels(kernel.core.pmus.values()), journal_reads=True)
        files |= {"service_levels": levels, "sysinfo": File(sysinfo(world))}
    return Dir(files)
