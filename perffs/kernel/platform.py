"""What the kernel was booted on and with. Drivers see this much of it."""

from typing import NamedTuple

import msgspec

from perffs.abi.releases import Release
from perffs.kernel.faults import Faults
from perffs.world.world import World


class Sysctls(msgspec.Struct):
    perf_event_paranoid: int = 2
    perf_event_max_sample_rate: int = 100_000
    perf_event_mlock_kb: int = 516
    perf_event_max_stack: int = 127


class Platform(NamedTuple):
    world: World
    release: Release
    sysctls: Sysctls
    faults: Faults
