"""What a task was doing when it was sampled, beyond where it was: its branches and its accesses.

A driver says in a `Detail` what its hardware records for an event. A workload supplies what
really happened, in `Location.branches` and `Location.access`, and the driver turns that into the
fields of a sample.
"""

import itertools
from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

from perffs.abi.branches import BranchKind


class Level(Enum):
    """Where an access found its data."""

    L1 = "L1"
    L2 = "L2"
    L3 = "L3"
    RAM = "RAM"


# In cycles, where nothing else is said. They are illustrative.
LATENCY = {Level.L1: 5, Level.L2: 14, Level.L3: 50, Level.RAM: 250}


class Branch(NamedTuple):
    """A branch that was taken."""

    source: int
    target: int
    kind: BranchKind
    mispredicted: bool = False
    cycles: int = 1  # since the branch before it
    from_kernel: bool = False
    to_kernel: bool = False


class Access(NamedTuple):
    """A load or a store."""

    address: int
    is_store: bool
    level: Level
    cycles: int = 0  # 0: the level's usual latency
    page_size: int = 0  # 0: the machine's

    @property
    def latency(self) -> int:
        return self.cycles or LATENCY[self.level]


class BranchFilter(NamedTuple):
    """The branches that a PMU keeps for an event."""

    depth: int
    kinds: frozenset[BranchKind]
    user: bool
    kernel: bool
    call_stack: bool = False  # a return forgets the latest call

    def passes(self, branch: Branch) -> bool:
        """intel_pmu_lbr_filter: the target decides, but no kernel address may leak."""
        wanted_level = self.kernel if branch.to_kernel else self.user
        leaks = branch.from_kernel and not self.kernel
        return branch.kind in self.kinds and wanted_level and not leaks

    def kept(self, latest_first: Iterable[Branch]) -> tuple[Branch, ...]:
        return tuple(itertools.islice(filter(self.passes, latest_first), self.depth))


class AccessFilter(NamedTuple):
    """The accesses that an event's samples land on."""

    loads: bool = True
    stores: bool = True
    slower_than: int = 0  # in cycles, as `ldlat` says
    from_memory: bool = False  # only those that missed every cache
    others: bool = False  # also on instructions that make no access

    def passes(self, access: Access) -> bool:
        if self.from_memory and access.level is not Level.RAM:
            return False
        wanted_kind = self.stores if access.is_store else self.loads
        return wanted_kind and access.latency > self.slower_than


class Detail(NamedTuple):
    branches: BranchFilter | None = None
    accesses: AccessFilter | None = None


NO_DETAIL = Detail()
