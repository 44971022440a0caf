"""The state that all CPUs share: sysctls, injected faults and counters of the work done."""

from collections.abc import Callable
from mmap import mmap

import msgspec

from perffs.abi.constants import ByteOrder, Release
from perffs.core.faults import Faults
from perffs.world.world import World

Allocator = Callable[[int], mmap]


class Sysctls(msgspec.Struct):
    perf_event_paranoid: int = 2
    perf_event_max_sample_rate: int = 100_000
    perf_event_mlock_kb: int = 516
    perf_event_max_stack: int = 127


class Stats(msgspec.Struct):
    """Work that was really done: skipped rotations and unbuilt samples add nothing."""

    events: int = 0
    ring_bytes: int = 0
    passes: int = 0
    visits: int = 0  # groups in the queues that the passes took up
    last_pass_visits: int = 0
    most_pass_visits: int = 0
    rotations: int = 0
    steps: int = 0
    leaps: int = 0
    records_offered: int = 0
    samples_built: int = 0


class Shared:
    def __init__(self, world: World, release: Release, byte_order: ByteOrder, seed: int) -> None:
        self.world = world
        self.release = release
        self.byte_order = byte_order
        self.seed = seed
        self.sysctls = Sysctls(perf_event_mlock_kb=512 + world.machine.page_size // 1024)
        self.stats = Stats()
        self.faults = Faults()
        self.cgroup_ids = {"/": 1}
        self.clock_offsets: dict[int, int] = {}  # by clockid: added to timestamps

    @property
    def samples_per_tick(self) -> int:
        return -(-self.sysctls.perf_event_max_sample_rate // self.world.machine.hz)
