"""What the kernel was booted on and with. Drivers see this much of it."""

from typing import NamedTuple

import msgspec

from perffs import limits
from perffs.abi.releases import Release
from perffs.kernel.faults import Faults
from perffs.world.world import World

_INT_MAX = 2**31 - 1
# The least and the most that each sysctl may be set to
SYSCTL_RANGES = {
    "perf_event_paranoid": (-_INT_MAX - 1, _INT_MAX),
    "perf_event_max_sample_rate": (1, _INT_MAX),
    "perf_event_mlock_kb": (0, _INT_MAX),
    "perf_event_max_stack": (0, limits.STACK_DEPTH),
}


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
