"""proc/: the sysctls and the files of /proc that perf tools read."""

from functools import partial

from perffs.errors import invalid, quoted
from perffs.kernel import SYSCTL_RANGES
from perffs.pmu.s390.cpumf import service_levels
from perffs.text import parse_bool, parse_int
from perffs.tree.linux.cpuinfo import cpuinfo, sysinfo
from perffs.tree.nodes import Dir, File, Node, line
from perffs.tree.tree import Tree


def _sysctl(tree: Tree, name: str) -> File:
    def store(text: str) -> None:
        tree.kernel.set_sysctl(name, parse_int(text, name, *SYSCTL_RANGES[name]))

    return line(lambda: tree.kernel.sysctl(name), store)


def _sysrq(tree: Tree, text: str) -> None:
    """`p` dumps the first online CPU's PMUs, and `p 3` those of CPU 3."""
    key, _, index = text.partition(" ")
    if key != "p":
        raise invalid(f"only the key p is simulated, not {quoted(key)}")
    world = tree.world
    cpu = world.online_cpu(parse_int(index, "the CPU")) if index else world.online()[0]
    for driver in tree.drivers.values():
        for message in tree.kernel.show_device(partial(driver.dump, cpu)):
            world.log(message)


def proc_dir(tree: Tree) -> Dir:
    world, kernel = tree.world, tree.kernel
    sysctls: dict[str, Node] = {
        "kptr_restrict": File("0\n"),
        "perf_cpu_time_max_percent": File("25\n"),
        "nmi_watchdog": line(
            lambda: int(kernel.nmi_watchdog),
            lambda text: kernel.set_nmi_watchdog(parse_bool(text, "nmi_watchdog")),
        ),
    }
    if world.machine.perf_event:
        sysctls |= {name: _sysctl(tree, name) for name in SYSCTL_RANGES}
    for name in kernel.release.lacks("sysctl"):
        sysctls.pop(name, None)
    if tree.uts_release:
        sysctls["osrelease"] = File(f"{tree.uts_release}\n")
    files: dict[str, Node] = {
        "sys": Dir({"kernel": Dir(sysctls)}),
        "cpuinfo": File(lambda: cpuinfo(world), sized=True),
        "kallsyms": File(world.symbols.kallsyms, sized=True),
        "sysrq-trigger": File(store=lambda text: _sysrq(tree, text)),
    }
    if tree.uts_release:
        files["version"] = File(f"Linux version {tree.uts_release} (perffs) (perffs) #1 SMP\n")
    if world.machine.is_s390:
        # Each read queries the facilities, which a rule in faults counts.
        show = partial(service_levels, tree.drivers.values())
        levels = File(
            show, peek=lambda: None if kernel.faults.rules else show(), journal_reads=True
        )
        files |= {"service_levels": levels, "sysinfo": File(sysinfo(world))}
    return Dir(files)
