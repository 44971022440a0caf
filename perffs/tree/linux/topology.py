"""sys/devices/system: CPUs, their caches and the NUMA nodes."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cache, partial

from perffs import limits
from perffs.config.caches import Cache
from perffs.config.topology import Place
from perffs.text import format_cpu_list, parse_bool
from perffs.tree.nodes import Dir, File, Link, Node, line, table_dir
from perffs.world.task import Cpu
from perffs.world.world import World

_NODE_MEMORY_KB = 16 * 1024 * 1024
_LOCAL_DISTANCE, _REMOTE_DISTANCE = 10, 20


def _listed(cpus: Iterable[Cpu]) -> str:
    return format_cpu_list(cpu.index for cpu in cpus)


def cpu_mask(world: World, cpus: Iterable[Cpu]) -> str:
    """The kernel's bitmap format: hex, in comma-separated groups of 32 bits."""
    digits = math.ceil(len(world.cpus) / 4)
    mask = sum(1 << cpu.index for cpu in cpus)
    text = mask.to_bytes(math.ceil(digits / 2)).hex(",", 4)
    return text[digits % 2 :]  # whole bytes may be one digit too many


def _constants(values: dict[str, object]) -> dict[str, Node]:
    return {name: File(f"{value}\n") for name, value in values.items()}


class _Group:
    """CPUs that share something. All of them show the same two files, which name those online."""

    def __init__(self, world: World, number: int, members: list[Cpu]) -> None:
        self.number = number
        self.members = members
        # Made once between two hotplugs, or listing all the CPUs' files would cost n squared.
        self._mask = cache(lambda: cpu_mask(world, self._online()))
        self._list = cache(lambda: _listed(self._online()))
        self.mask, self.list = line(self._mask), line(self._list)

    def forget(self) -> None:
        self._mask.cache_clear()
        self._list.cache_clear()

    def _online(self) -> Iterable[Cpu]:
        return (cpu for cpu in self.members if cpu.online)


def _groups(world: World, key: Callable[[Cpu], Hashable]) -> dict[Cpu, _Group]:
    """Each CPU's group. Groups are numbered in the order of their first CPUs."""
    members: dict[Hashable, list[Cpu]] = defaultdict(list)
    for cpu in world.cpus:
        members[key(cpu)].append(cpu)
    groups = (_Group(world, number, cpus) for number, cpus in enumerate(members.values()))
    return {cpu: group for group in groups for cpu in group.members}


class _Cpus:
    def __init__(self, world: World) -> None:
        self._world = world
        self.packages = _groups(world, lambda cpu: cpu.socket)
        self._cores = _groups(world, lambda cpu: (cpu.socket, cpu.core))
        self._caches_of = cache(partial(world.machine.caches_of, count=len(world.cpus)))
        self._sharers: dict[tuple[int, str], dict[Cpu, _Group]] = {}
        self._cache_dirs: dict[_Group, Dir] = {}

    def _sharing(self, cpu: Cpu, one: Cache) -> _Group:
        """The CPUs that use the same cache of this level and type."""
        kind = (one.level, one.type)

        def instance(other: Cpu) -> Hashable:
            for candidate in self._caches_of(other.index):
                if (candidate.level, candidate.type) == kind:
                    return id(candidate), candidate.instance(Place(other.socket, other.core))
            return None

        if kind not in self._sharers:
            self._sharers[kind] = _groups(self._world, instance)
        return self._sharers[kind][cpu]

    def _index_dir(self, cpu: Cpu, one: Cache) -> Dir:
        group = self._sharing(cpu, one)
        if group not in self._cache_dirs:
            facts = {
                "id": group.number,
                "level": one.level,
                "type": one.type.capitalize(),
                "size": f"{one.size // 1024}K",
                "ways_of_associativity": one.ways,
                "number_of_sets": one.sets,
                "coherency_line_size": one.line_size,
                "physical_line_partition": 1,
            }
            shared = {"shared_cpu_map": group.mask, "shared_cpu_list": group.list}
            self._cache_dirs[group] = Dir(_constants(facts) | shared)
        return self._cache_dirs[group]

    def _cache_dir(self, cpu: Cpu) -> Dir:
        caches = enumerate(self._caches_of(cpu.index))
        return Dir({f"index{index}": self._index_dir(cpu, one) for index, one in caches})

    def _topology_dir(self, cpu: Cpu) -> Dir:
        core, package = self._cores[cpu], self.packages[cpu]
        # As on x86, a cluster is the CPUs that share an L2.
        second_level = (one for one in self._caches_of(cpu.index) if one.level == 2)
        cluster = next((self._sharing(cpu, one) for one in second_level), core)
        ids = {"physical_package_id": cpu.socket, "die_id": 0, "core_id": cpu.core}
        files = _constants({**ids, "cluster_id": cluster.number})
        groups = {"thread_siblings": core, "core_cpus": core, "cluster_cpus": cluster}
        groups |= dict.fromkeys(("core_siblings", "package_cpus", "die_cpus"), package)
        for name, group in groups.items():
            files |= {name: group.mask, f"{name}_list": group.list}
        return Dir(files)

    def _registers_dir(self, cpu: Cpu) -> Dir:
        """Where perf learns which Arm core this is."""
        identity, folder = self._world.machine.cpu, Dir()
        variant, revision = divmod(identity.stepping, 16)
        midr = identity.family << 24 | variant << 20 | 0xF << 16 | identity.model << 4 | revision
        folder.graft("identification/midr_el1", File(f"{midr:#018x}\n"))
        return folder

    def directory(self, cpu: Cpu) -> Dir:
        world, node = self._world, f"node{cpu.socket}"

        def set_online(text: str) -> None:
            for groups in (self.packages, self._cores, *self._sharers.values()):
                groups[cpu].forget()
            world.set_online(cpu, parse_bool(text, "online"))

        nodes: dict[str, Callable[[], Node]] = {
            "online": lambda: line(lambda: int(cpu.online), set_online),
            node: lambda: Link(f"../../node/{node}"),
            "topology": partial(self._topology_dir, cpu),
            "cache": partial(self._cache_dir, cpu),
        }
        if world.machine.architecture.family == "arm":
            nodes["regs"] = partial(self._registers_dir, cpu)

        def names() -> list[str]:
            return list(nodes) if cpu.online else ["online", node]

        def find(name: str) -> Node | None:
            return nodes[name]() if name in names() else None

        return Dir(names=names, find=find, volatile=True)


def _cpus_dir(world: World, cpus: _Cpus) -> Dir:
    everyone = File(_listed(world.cpus) + "\n")
    smt = len({(cpu.socket, cpu.core) for cpu in world.cpus}) < len(world.cpus)
    control = File("on\n" if smt else "notsupported\n")
    files: dict[str, Node] = {
        "smt": Dir({"active": File(f"{int(smt)}\n"), "control": control}),
        "online": line(lambda: _listed(world.online())),
        "offline": line(lambda: _listed(cpu for cpu in world.cpus if not cpu.online)),
        "possible": everyone,
        "present": everyone,
        "isolated": File("\n"),
        "kernel_max": File(f"{limits.CPUS - 1}\n"),
    }
    table: dict[str, Callable[[_Cpus], Node]] = {
        f"cpu{cpu.index}": partial(_Cpus.directory, cpu=cpu) for cpu in world.cpus
    }
    each = table_dir(table, cpus)
    return Dir(names=lambda: [*files, *table], find=lambda name: files.get(name) or each.find(name))


def _node_dir(node: int, nodes: Iterable[int], package: _Group) -> Dir:
    memory = {"MemTotal": _NODE_MEMORY_KB, "MemFree": _NODE_MEMORY_KB, "MemUsed": 0}
    distances = (_LOCAL_DISTANCE if other == node else _REMOTE_DISTANCE for other in nodes)
    files: dict[str, Node] = {
        "cpulist": package.list,
        "cpumap": package.mask,
        "distance": line(partial(" ".join, [str(distance) for distance in distances])),
        "meminfo": File("".join(f"Node {node} {k + ':':15}{v:9} kB\n" for k, v in memory.items())),
    }
    links = {f"cpu{cpu.index}": Link(f"../../cpu/cpu{cpu.index}") for cpu in package.members}
    return Dir(files | links)


def _nodes_dir(cpus: _Cpus) -> Dir:
    packages = {cpu.socket: package for cpu, package in cpus.packages.items()}
    nodes = sorted(packages)
    files: dict[str, Node] = dict.fromkeys(
        ("online", "possible", "has_cpu", "has_memory"), File(format_cpu_list(nodes) + "\n")
    )
    return Dir(files | {f"node{node}": _node_dir(node, nodes, packages[node]) for node in nodes})


def system_dir(world: World) -> Dir:
    cpus = _Cpus(world)
    return Dir({"cpu": _cpus_dir(world, cpus), "node": _nodes_dir(cpus)})
