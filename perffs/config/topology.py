"""Where each CPU sits."""

from collections import Counter, defaultdict
from typing import Annotated, NamedTuple

from msgspec import Meta

from perffs import limits
from perffs.config.schema import Table
from perffs.errors import invalid
from perffs.text import format_cpu_list, parse_cpu_list

CpuCount = Annotated[int, Meta(ge=1, le=limits.CPUS)]


class Place(NamedTuple):
    socket: int  # also the chip and the NUMA node
    core: int


class Topology(Table):
    cpus: CpuCount = 4
    sockets: CpuCount = 1  # CPUs are dealt out in equal runs...
    threads: CpuCount = 1  # ...with a core's threads next to each other
    socket_cpus: list[str] = []  # for any other numbering: one CPU list a socket
    core_cpus: list[str] = []  # and one for each core that has several threads

    @property
    def has_smt(self) -> bool:
        return self.threads > 1 or any(len(parse_cpu_list(core)) > 1 for core in self.core_cpus)

    def places(self, resized: int | None = None) -> list[Place]:
        """Each CPU's place. Resizing keeps the socket and thread counts, not explicit lists."""
        count = resized or self.cpus
        if count == self.cpus and self.socket_cpus:
            socket_of = self._groups(self.socket_cpus, "socket_cpus")
            if missing := set(range(count)) - socket_of.keys():
                raise invalid(f"socket_cpus leaves out CPUs {format_cpu_list(missing)}")
        else:
            sockets = min(len(self.socket_cpus) or self.sockets, count)
            socket_of = {cpu: cpu * sockets // count for cpu in range(count)}
        core_of = self._groups(self.core_cpus, "core_cpus") if count == self.cpus else {}
        threads = 1 if core_of else self.threads
        # Each socket numbers its cores from 0, in the order of their first CPUs.
        core_numbers: dict[int, dict[tuple[str, int], int]] = defaultdict(dict)
        cpus_so_far: Counter[int] = Counter()
        places = []
        for cpu in range(count):
            socket = socket_of[cpu]
            if cpu in core_of:
                core = ("listed", core_of[cpu])
            else:
                core = ("dealt", cpus_so_far[socket] // threads)
            cpus_so_far[socket] += 1
            numbers = core_numbers[socket]
            places.append(Place(socket, numbers.setdefault(core, len(numbers))))
        return places

    def _groups(self, lists: list[str], key: str) -> dict[int, int]:
        group_of: dict[int, int] = {}
        for index, cpus in enumerate(lists):
            for cpu in parse_cpu_list(cpus, key):
                if cpu in group_of or cpu >= self.cpus:
                    raise invalid(f"{key} names CPU {cpu} twice, or it is not among {self.cpus}")
                group_of[cpu] = index
        return group_of
