"""sys/: PMUs and CPU topology, laid out as in sysfs."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import partial

from perffs import limits
from perffs.config.pmu_files import texts
from perffs.pmu.base import Driver
from perffs.text import NS_PER_MS, format_cpu_list, parse_bool, parse_int
from perffs.tree.nodes import Dir, File, Link, Node, line, table_dir
from perffs.tree.tree import Tree
from perffs.world.task import Cpu
from perffs.world.world import World

_NODE_MEMORY_KB = 16 * 1024 * 1024


def _pmu_dir(tree: Tree, pmu: Driver) -> Dir:
    spec = pmu.spec

    def ending(path: str) -> str:
        return "" if any(fnmatchcase(path, pattern) for pattern in spec.no_newline) else "\n"

    def set_interval(text: str) -> None:
        interval = parse_int(text, "perf_event_mux_interval_ms", 1, 2**31 - 1) * NS_PER_MS
        tree.kernel.set_mux_interval(pmu, interval)

    directory = Dir()
    for path, text in ({"type": str(pmu.type)} | texts(pmu.strings(), spec)).items():
        if path.endswith("/"):
            directory.graft(path[:-1], Dir())
        else:
            directory.graft(path, File(text + ending(path)))
    for path, digits in spec.hex_files.items():
        directory.graft(path, File(partial(bytes.fromhex, digits), sized=True))
    for name, cpus in pmu.cpu_files().items():
        directory.graft(name, File(partial(_ended, cpus, ending(name)), sized=True))
    if tree.kernel.release.has("sysfs.mux_interval"):
        interval = line(lambda: pmu.mux_interval // NS_PER_MS, set_interval)
        directory.graft("perf_event_mux_interval_ms", interval)
    return directory


def _ended(text: Callable[[], str], ending: str) -> str:
    return text() + ending


def _listed(cpus: Iterable[Cpu]) -> str:
    return format_cpu_list(cpu.index for cpu in cpus)


def _mask(world: World, cpus: Iterable[Cpu]) -> str:
    """The kernel's bitmap format: hex, in comma-separated groups of 32 bits."""
    digits = f"{sum(1 << cpu.index for cpu in cpus):0{-(-len(world.cpus) // 4)}x}"
    return ",".join(digits[max(0, end - 8) : end] for end in range(len(digits), 0, -8)[::-1])


def _topology_dir(world: World, cpu: Cpu) -> Dir:
    def package() -> list[Cpu]:
        return [other for other in world.online() if other.socket == cpu.socket]

    def core() -> list[Cpu]:
        return [other for other in package() if other.core == cpu.core]

    def mask_and_list(name: str, cpus: Callable[[], list[Cpu]]) -> dict[str, Node]:
        return {
            name: line(lambda: _mask(world, cpus())),
            f"{name}_list": line(lambda: _listed(cpus())),
        }

    ids = {"physical_package_id": cpu.socket, "die_id": 0, "core_id": cpu.core}
    files: dict[str, Node] = {name: File(f"{value}\n") for name, value in ids.items()}
    for name in ("thread_siblings", "core_cpus"):
        files |= mask_and_list(name, core)
    for name in ("core_siblings", "package_cpus", "die_cpus"):
        files |= mask_and_list(name, package)
    return Dir(files)


def _cpu_dir(world: World, cpu: Cpu) -> Dir:
    def set_online(text: str) -> None:
        world.set_online(cpu, parse_bool(text, "online"))

    def registers() -> Dir:
        """Where perf learns which Arm core this is."""
        identity, folder = world.machine.cpu, Dir()
        variant, revision = divmod(identity.stepping, 16)
        midr = identity.family << 24 | variant << 20 | 0xF << 16 | identity.model << 4 | revision
        folder.graft("identification/midr_el1", File(f"{midr:#018x}\n"))
        return folder

    nodes: dict[str, Callable[[], Node]] = {
        "online": lambda: line(lambda: int(cpu.online), set_online),
        "topology": lambda: _topology_dir(world, cpu),
    }
    if world.machine.architecture.family == "arm":
        nodes["regs"] = registers

    def names() -> list[str]:
        return list(nodes) if cpu.online else ["online"]

    def find(name: str) -> Node | None:
        return nodes[name]() if name in names() else None

    return Dir(names=names, find=find, volatile=True)


def _cpus_dir(world: World) -> Dir:
    everyone = File(_listed(world.cpus) + "\n")
    smt = len({(cpu.socket, cpu.core) for cpu in world.cpus}) < len(world.cpus)
    control = File("on\n" if smt else "notsupported\n")
    files: dict[str, Node] = {
        "smt": Dir({"active": File(f"{int(smt)}\n"), "control": control}),
        "online": line(lambda: _listed(world.online())),
        "offline": line(lambda: _listed(cpu for cpu in world.cpus if not cpu.online)),
        "possible": everyone,
        "present": everyone,
        "kernel_max": File(f"{limits.CPUS - 1}\n"),
    }
    table: dict[str, Callable[[World], Node]] = {
        f"cpu{cpu.index}": partial(_cpu_dir, cpu=cpu) for cpu in world.cpus
    }
    cpus = table_dir(table, world)
    return Dir(names=lambda: [*files, *table], find=lambda name: files.get(name) or cpus.find(name))


def _node_dir(world: World, node: int) -> Dir:
    members = [cpu for cpu in world.cpus if cpu.socket == node]
    memory = {"MemTotal": _NODE_MEMORY_KB, "MemFree": _NODE_MEMORY_KB, "MemUsed": 0}
    files: dict[str, Node] = {
        "cpulist": line(lambda: _listed(cpu for cpu in members if cpu.online)),
        "cpumap": line(lambda: _mask(world, (cpu for cpu in members if cpu.online))),
        "meminfo": File("".join(f"Node {node} {k + ':':15}{v:9} kB\n" for k, v in memory.items())),
    }
    return Dir(files | {f"cpu{cpu.index}": Link(f"../../cpu/cpu{cpu.index}") for cpu in members})


def _nodes_dir(world: World) -> Dir:
    nodes = sorted({cpu.socket for cpu in world.cpus})
    files: dict[str, Node] = dict.fromkeys(
        ("online", "possible", "has_cpu", "has_memory"), File(format_cpu_list(nodes) + "\n")
    )
    return Dir(files | {f"node{node}": _node_dir(world, node) for node in nodes})


def sys_dir(tree: Tree) -> Dir:
    root, pmus = Dir(), tree.drivers
    links = {name: Link(f"../../../devices/{name}") for name in pmus}
    root.graft("bus/event_source/devices", Dir(links))
    root.graft("devices", Dir({name: _pmu_dir(tree, pmu) for name, pmu in pmus.items()}))
    root.graft("devices/system/cpu", _cpus_dir(tree.world))
    root.graft("devices/system/node", _nodes_dir(tree.world))
    return root
