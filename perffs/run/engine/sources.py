"""Which of a machine's events the engine counts, and as what.

An event is known by its source, the key of its rate. Every spelling of a generic event has that
event's name as its source. Any other code of a core PMU is looked up here, by the meaning that its
vendor gives it; the names in the comments are those of Linux's pmu-events.
"""

from collections.abc import Mapping

from perffs.config.machine import Machine
from perffs.config.pmus import CoreSpec
from perffs.pmu.base import Driver
from perffs.run.engine.protocol import Kind
from perffs.world.activity import LATENCY, AccessFilter, Level

CLOCKS = ("task-clock", "cpu-clock")  # they follow from the cycles

_GENERIC = {
    "instructions": Kind.INSTRUCTIONS,
    "cycles": Kind.CYCLES,
    "ref-cycles": Kind.CYCLES,
    "branches": Kind.BRANCHES,
    "branch-loads": Kind.BRANCHES,
    "branch-misses": Kind.BRANCH_MISSES,
    "branch-load-misses": Kind.BRANCH_MISSES,
    "L1-dcache-loads": Kind.LOADS,
    "dTLB-loads": Kind.LOADS,
    "L1-dcache-stores": Kind.STORES,
    "dTLB-stores": Kind.STORES,
    "L1-dcache-load-misses": Kind.L1_LOAD_MISSES,
    "L1-dcache-store-misses": Kind.L1_STORE_MISSES,
    # With two levels, what misses the first is a reference to the last.
    "cache-references": Kind.L1_MISSES,
    "LLC-loads": Kind.L1_LOAD_MISSES,
    "LLC-stores": Kind.L1_STORE_MISSES,
    "cache-misses": Kind.LL_MISSES,
    "LLC-load-misses": Kind.LL_LOAD_MISSES,
    "LLC-store-misses": Kind.LL_STORE_MISSES,
}

# The loads that find their data at a level, or beyond it.
_LOADS_FROM = (
    (Level.L1, Kind.LOADS),
    (Level.L3, Kind.L1_LOAD_MISSES),
    (Level.RAM, Kind.LL_LOAD_MISSES),
)

_INTEL = {
    0x0100: Kind.INSTRUCTIONS,  # INST_RETIRED.ANY, the first fixed counter
    0x0200: Kind.CYCLES,  # CPU_CLK_UNHALTED.THREAD, the second
    0x81D0: Kind.LOADS,  # MEM_INST_RETIRED.ALL_LOADS
    0x82D0: Kind.STORES,
    0x01CD: Kind.LOADS,  # mem-loads
    0x02CD: Kind.STORES,
}
_INTEL_CORE = _INTEL | {
    0x01C0: Kind.INSTRUCTIONS,  # INST_RETIRED.PREC_DIST
    0x04C4: Kind.BRANCHES,  # BR_INST_RETIRED.ALL_BRANCHES_PEBS
    0x01C4: Kind.CONDITIONAL,
    0x02C4: Kind.CALLS,
    0x08C4: Kind.RETURNS,
    0x10C4: Kind.NOT_TAKEN,
    0x20C4: Kind.TAKEN,
    0x04C5: Kind.BRANCH_MISSES,  # BR_MISP_RETIRED.ALL_BRANCHES_PEBS
    0x01C5: Kind.CONDITIONAL_MISSES,
    0x0151: Kind.L1_MISSES,  # L1D.REPLACEMENT
    0x08D1: Kind.L1_LOAD_MISSES,  # MEM_LOAD_RETIRED.L1_MISS
    0x20D1: Kind.LL_LOAD_MISSES,
}
# Ice Lake split the unit masks of conditional branches by outcome, and gave 0x01c0 to NOPs.
_INTEL_COVE = {code: kind for code, kind in _INTEL_CORE.items() if code not in (0x01C0, 0x01C5)} | {
    0x01C4: Kind.CONDITIONAL_TAKEN,
    0x11C4: Kind.CONDITIONAL,
    0x80C4: Kind.INDIRECT,
    0x11C5: Kind.CONDITIONAL_MISSES,
}
_COVE_MODELS = {0x6A, 0x6C, 0x7D, 0x7E, 0x8C, 0x8D, 0x8F, 0x97, 0x9A, *range(0xA7, 0x100)}
_INTEL_ATOM = _INTEL | {
    0x7EC4: Kind.CONDITIONAL,  # BR_INST_RETIRED.COND
    0xFEC4: Kind.CONDITIONAL_TAKEN,
    0xC0C4: Kind.TAKEN,
    0xF9C4: Kind.CALLS,
    0xF7C4: Kind.RETURNS,
    0xEBC4: Kind.INDIRECT,
    0x7EC5: Kind.CONDITIONAL_MISSES,
}
_AMD = {
    0x00C4: Kind.TAKEN,  # ex_ret_brn_tkn
    0x00C8: Kind.RETURNS,
    0x00CC: Kind.INDIRECT,
    0x00D1: Kind.CONDITIONAL,
    0x0129: Kind.LOADS,  # ls_dispatch.ld_dispatch
    0x0229: Kind.STORES,
}
_ARM = {
    0x06: Kind.LOADS,  # LD_RETIRED
    0x07: Kind.STORES,
    0x21: Kind.BRANCHES,  # BR_RETIRED
    0x22: Kind.BRANCH_MISSES,
    0x70: Kind.LOADS,  # LD_SPEC; the engine does not speculate
    0x71: Kind.STORES,
}


def _codes(machine: Machine, pmu: CoreSpec) -> dict[int, Kind]:
    if machine.arch == "aarch64":
        return _ARM
    if machine.cpu.vendor == "AuthenticAMD":
        return _AMD
    if machine.cpu.vendor != "GenuineIntel":
        return {}
    if pmu.name == "cpu_atom":
        return _INTEL_ATOM
    return _INTEL_COVE if machine.cpu.model in _COVE_MODELS else _INTEL_CORE


class Sources:
    """Of one machine."""

    def __init__(self, machine: Machine, drivers: Mapping[str, Driver]) -> None:
        self._drivers = drivers
        self._kinds: dict[str, Kind | None] = dict(_GENERIC)
        for pmu in machine.pmu:
            if isinstance(pmu, CoreSpec):
                for code, kind in _codes(machine, pmu).items():
                    self._kinds[f"{pmu.name}/config={code:#x}/"] = kind

    def counts(self, source: str) -> bool:
        return self.kind(source) is not None

    def kind(self, source: str, accesses: AccessFilter | None = None) -> Kind | None:
        """None if the engine does not count the event, or if no access can pass its filter."""
        if source not in self._kinds:
            self._kinds[source] = self._inherited(source)
        kind = self._kinds[source]
        if kind is None or not accesses:
            return kind
        if accesses.from_memory:
            return Kind.LL_MISSES
        if kind is not Kind.LOADS:
            return kind
        slow_enough = (one for level, one in _LOADS_FROM if LATENCY[level] > accesses.slower_than)
        return next(slow_enough, None)

    def _inherited(self, source: str) -> Kind | None:
        """An event that would take another's rate counts as that one, as ibs_op does cycles."""
        driver = self._drivers.get(source.partition("/")[0])
        keys = driver.rate_keys(source) if driver else ()
        return next((kind for key in keys if (kind := self._kinds.get(key)) is not None), None)

    def origin(self, source: str) -> str:
        """For people: where a count comes from."""
        kind = Kind.CYCLES if source in CLOCKS else self.kind(source)
        if kind is None:
            return "rate"
        return "executed" if kind < Kind.BRANCH_MISSES else "modelled"
