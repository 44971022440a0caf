"""The machine's CPUs, as the engine is to model them."""

from perffs.run.engine import protocol
from perffs.run.engine.sources import kinds_by_source
from perffs.world.task import Cpu
from perffs.world.world import World

# What a miss costs, on top of its instruction's one cycle. A miss of the last level costs both.
L1_MISS_CYCLES = 10
LL_MISS_CYCLES = 100
BRANCH_MISS_CYCLES = 15


class Processors:
    def __init__(self, world: World) -> None:
        self.kinds = kinds_by_source(world.machine)
        self._world = world
        self._by_cpu: dict[Cpu, protocol.Processor] = {}

    def of(self, cpu: Cpu) -> protocol.Processor:
        if cpu not in self._by_cpu:
            self._by_cpu[cpu] = self._describe(cpu)
        return self._by_cpu[cpu]

    def _describe(self, cpu: Cpu) -> protocol.Processor:
        return protocol.Processor(
            line_bits=6,
            l1=(64, 8, L1_MISS_CYCLES),
            ll=(8192, 16, LL_MISS_CYCLES),
            branch_miss_cycles=BRANCH_MISS_CYCLES,
        )
