"""A PMU's `cpus` and `cpumask`, on a machine that may have been resized."""

import bisect
import math
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import TypeGuard

from perffs.config.pmus import CoreSpec, PmuSpec
from perffs.errors import invalid
from perffs.text import format_cpu_list, parse_cpu_list
from perffs.world.task import Cpu
from perffs.world.world import World

# Chooses the next collector, given the present one, the CPU that came or went, and the domain's
# online CPUs.
Succession = Callable[[Cpu, Cpu, Sequence[Cpu]], Cpu]


def _resized(world: World) -> bool:
    return len(world.cpus) != world.machine.topology.cpus


def mask_text(cpus: Iterable[int], written: str | None) -> str:
    """A CPU list, spelled as in the machine file while that still names these CPUs."""
    listed = sorted(cpus)
    if written is not None and parse_cpu_list(written) == listed:
        return written
    return format_cpu_list(listed)


def covered_cpus(world: World, spec: PmuSpec, written: str) -> frozenset[int]:
    """Resizing keeps each core PMU's share of the CPUs, and leaves it one if there are enough."""
    listed, count = parse_cpu_list(written), len(world.cpus)
    if not _resized(world):
        return frozenset(listed)
    cores = [(parse_cpu_list(p.cpus or ""), p) for p in world.machine.pmu if _has_cpus(p)]
    cores.sort(key=lambda entry: entry[0])
    total = sum(len(cpus) for cpus, _ in cores)
    listed_so_far = start = 0
    for position, (cpus, core) in enumerate(cores, 1):
        listed_so_far += len(cpus)
        proportional_end = math.ceil(listed_so_far * count / total)
        leaving_one_each = count - (len(cores) - position)
        end = max(start + 1, min(proportional_end, leaving_one_each))
        end = min(end, count)
        if core is spec or cpus == listed:
            return frozenset(range(start, end))
        start = end
    return frozenset(range(count))


def _has_cpus(spec: PmuSpec) -> TypeGuard[CoreSpec]:
    return isinstance(spec, CoreSpec) and bool(parse_cpu_list(spec.cpus or ""))


def lowest(collector: Cpu, changed: Cpu, online: Sequence[Cpu]) -> Cpu:
    """uncore_event_cpu_offline: when the collector leaves, the lowest CPU takes over."""
    return collector if collector.online else online[0]


class Collectors:
    """A PMU's cpumask. Each socket, chip or cache is a domain, whose events live on one CPU.

    That CPU is the domain's collector. A domain is known by the number of its first collector.
    """

    def __init__(
        self,
        world: World,
        written: str | None,
        succession: Succession = lowest,
        domain_of: Callable[[Cpu], object] = attrgetter("socket"),  # if no cpumask is written
    ) -> None:
        self._written = None if _resized(world) else written
        self._succession = succession
        if self._written is None:
            first = list({domain_of(cpu): cpu for cpu in reversed(world.cpus)}.values())
        else:
            first = [world.cpus[index] for index in parse_cpu_list(self._written)]
        self._domains = _domains(world.cpus, first)
        self._current = {cpu.index: cpu for cpu in first}

    def cpus(self) -> list[Cpu]:
        return sorted(self._current.values(), key=lambda cpu: cpu.index)

    def text(self) -> str:
        return mask_text((cpu.index for cpu in self._current.values()), self._written)

    def of(self, cpu: Cpu) -> Cpu:
        if collector := self._current.get(self._domains.get(cpu, -1)):
            return collector
        raise invalid(f"no CPU of the cpumask is online to count for CPU {cpu.index}")

    def hotplug(self, cpu: Cpu) -> tuple[Cpu, Cpu] | None:
        """From which CPU to which the domain's events must move."""
        domain = self._domains.get(cpu, -1)
        old = self._current.pop(domain, None)
        online = [other for other, at in self._domains.items() if at == domain and other.online]
        if not online:
            return None
        new = self._current[domain] = self._succession(old, cpu, online) if old else cpu
        return (old, new) if old and old is not new else None


def _domains(cpus: Sequence[Cpu], collectors: Sequence[Cpu]) -> dict[Cpu, int]:
    """A CPU goes with the nearest collector at or below its core, in its own socket if it can."""
    if not collectors:
        return {}
    everywhere = sorted(cpu.index for cpu in collectors)
    by_socket: dict[int, list[int]] = {}
    for index in everywhere:
        by_socket.setdefault(cpus[index].socket, []).append(index)
    first_thread = {(cpu.socket, cpu.core): cpu.index for cpu in reversed(cpus)}
    domains = {}
    for cpu in cpus:
        near = by_socket.get(cpu.socket, everywhere)
        at_or_below = bisect.bisect(near, first_thread[cpu.socket, cpu.core])
        domains[cpu] = near[max(0, at_or_below - 1)]
    return domains | {cpu: cpu.index for cpu in collectors}
