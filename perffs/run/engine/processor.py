"""The machine's CPUs, as the engine is to model them."""

from collections.abc import Sequence

from perffs.config.caches import Cache, caches_of
from perffs.machine import cpuid
from perffs.run.engine import protocol
from perffs.world.task import Cpu
from perffs.world.world import World

# What a miss costs, on top of its instruction's one cycle. A miss of the last level costs both.
L1_MISS_CYCLES = 10
LL_MISS_CYCLES = 100
BRANCH_MISS_CYCLES = 15


def _for_data(caches: Sequence[Cache]) -> list[Cache]:
    return [cache for cache in caches if cache.type != "instruction"]


def _first_level(cache: Cache) -> protocol.Cache:
    """The engine finds a set by masking, so any other factor of their number goes to the ways."""
    sets = cache.sets & -cache.sets
    return protocol.Cache(sets, cache.ways * cache.sets // sets, L1_MISS_CYCLES)


def _last_level(cache: Cache, line_size: int) -> protocol.Cache:
    """In lines of the first level's size."""
    sets = max(1, cache.size // (cache.ways * line_size))
    return protocol.Cache(sets, cache.ways, LL_MISS_CYCLES)


def _leaf(row: cpuid.Leaf) -> protocol.Leaf:
    subleaf = protocol.ANY_SUBLEAF if row.subleaf is None else row.subleaf
    return protocol.Leaf(row.leaf, subleaf, row.values, row.masks)


def _leaves(rows: Sequence[cpuid.Leaf]) -> protocol.Leaves:
    return protocol.Leaves(len(rows), tuple(map(_leaf, rows)))


class Processors:
    def __init__(self, world: World, *, user_forces_libpfm: bool) -> None:
        self._world = world
        self._libpfm_model = cpuid.model_for_libpfm(world.machine)
        self._libpfm_variable = b""
        if self._libpfm_model and world.machine.cpu.libpfm_pmu and not user_forces_libpfm:
            self._libpfm_variable = f"LIBPFM_FORCE_PMU={world.machine.cpu.libpfm_pmu}".encode()
        self._by_cpu: dict[Cpu, protocol.Processor] = {}

    def of(self, cpu: Cpu) -> protocol.Processor:
        if cpu not in self._by_cpu:
            self._by_cpu[cpu] = self._describe(cpu)
        return self._by_cpu[cpu]

    def _describe(self, cpu: Cpu) -> protocol.Processor:
        machine, cpus = self._world.machine, self._world.cpus
        caches = _for_data(machine.caches_of(cpu.index, len(cpus))) or _for_data(caches_of((), 0))
        line_size = caches[0].line_size
        return protocol.Processor(
            line_bits=line_size.bit_length() - 1,
            l1=_first_level(caches[0]),
            ll=_last_level(caches[-1], line_size),
            branch_miss_cycles=BRANCH_MISS_CYCLES,
            cpuid=_leaves(cpuid.leaves(machine, cpus, cpu)),
            cpuid_for_libpfm=_leaves(cpuid.leaves(machine, cpus, cpu, self._libpfm_model)),
            libpfm_variable=self._libpfm_variable,
        )
