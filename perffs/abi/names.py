"""perf's names for the generic events."""

from perffs.abi.constants import TYPE_HARDWARE, TYPE_HW_CACHE, TYPE_SOFTWARE

# In config order; the first spelling is the one that perffs prints.
_HARDWARE = (
    "cycles cpu-cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches branch-instructions",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend idle-cycles-frontend",
    "stalled-cycles-backend idle-cycles-backend",
    "ref-cycles",
)
_SOFTWARE = (
    "cpu-clock",
    "task-clock",
    "page-faults faults",
    "context-switches cs",
    "cpu-migrations migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
    "dummy",
    "bpf-output",
    "cgroup-switches",
)
_CACHES = (
    "L1-dcache l1-d l1d L1-data",
    "L1-icache l1-i l1i L1-instruction",
    "LLC L2",
    "dTLB d-tlb Data-TLB",
    "iTLB i-tlb Instruction-TLB",
    "branch bpu btb bpc",
    "node",
)
_OPERATIONS = (("load", "loads"), ("store", "stores"), ("prefetch", "prefetches"))

HARDWARE_EVENTS = len(_HARDWARE)
CLOCKS = ("cpu-clock", "task-clock")
WITHOUT_RATE = (*CLOCKS, "dummy")


def _spellings() -> dict[str, tuple[int, int]]:
    table = {
        name: (kind, config)
        for kind, rows in ((TYPE_HARDWARE, _HARDWARE), (TYPE_SOFTWARE, _SOFTWARE))
        for config, row in enumerate(rows)
        for name in row.split()
    }
    for cache, row in enumerate(_CACHES):
        for name in row.split():
            for operation, (one, many) in enumerate(_OPERATIONS):
                config = cache | operation << 8
                table[f"{name}-{many}"] = (TYPE_HW_CACHE, config)
                table[f"{name}-{one}-misses"] = (TYPE_HW_CACHE, config | 1 << 16)
            table.setdefault(f"{name}-misses", (TYPE_HW_CACHE, cache | 1 << 16))
    return table


GENERIC = _spellings()  # name -> (type, config)
GENERIC_NAMES = {event: name for name, event in reversed(GENERIC.items())}
_ANY_CASE = {name.lower(): event for name, event in GENERIC.items()}


def generic_event(name: str) -> tuple[int, int] | None:
    return _ANY_CASE.get(name.lower())
