"""What CPUID tells a program about the simulated CPU.

Only the leaves that describe the CPU are replaced: its model, PMU, caches and topology. Those that
say which instructions may be used stay the host's, since the host executes the program.
The layouts are those of Intel's SDM, volume 2A, and AMD's APM, volume 3.
"""

import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perffs.config.caches import Cache
from perffs.config.machine import Machine
from perffs.config.pmus import CpuSpec
from perffs.text import U32, encode, parse_cpu_list
from perffs.world.task import Cpu

INTEL, AMD = "GenuineIntel", "AuthenticAMD"
EXTENDED = 0x80000000

_ALL = (U32, U32, U32, U32)
_NOTHING = (0, 0, 0, 0)
_HYPER_THREADING = 1 << 28  # leaf 1, edx
_HYBRID = 1 << 15  # leaf 7, edx
_CORE_TYPES = {"cpu_core": 0x40, "cpu_atom": 0x20}  # leaf 0x1a
_IBS, _TOPOEXT, _PERFCTR_CORE = 1 << 10, 1 << 22, 1 << 23  # leaf 0x80000001, ecx
_CACHE_TYPES = {"data": 1, "instruction": 2, "unified": 3}
_MOST_CACHES = 6
# How leaf 0x80000006 spells the ways. Any other number is 9: "see leaf 0x8000001d".
_AMD_WAYS = {1: 1, 2: 2, 4: 4, 8: 6, 16: 8, 32: 0xA, 48: 0xB, 64: 0xC}
_COUNTER_BITS = 48
_ARCHITECTURAL_EVENTS = 7

Registers = tuple[int, int, int, int]  # eax, ebx, ecx and edx


class Leaf(NamedTuple):
    """The bits in `masks` are replaced. Of several rows that match, the first counts."""

    leaf: int
    subleaf: int | None  # None: any
    values: Registers
    masks: Registers = _ALL


class Model(NamedTuple):
    vendor: str
    family: int
    model: int
    stepping: int = 0

    @property
    def signature(self) -> int:
        """Leaf 1's eax."""
        family = min(self.family, 0xF)
        extended = (self.family - family & 0xFF) << 20 | (self.model >> 4 & 0xF) << 16
        return extended | family << 8 | (self.model & 0xF) << 4 | self.stepping & 0xF


# A CPU for which libpfm4 chooses each of its core PMUs.
LIBPFM_MODELS = {
    "nhm": Model(INTEL, 6, 26),
    "wsm": Model(INTEL, 6, 37),
    "snb": Model(INTEL, 6, 42),
    "snb_ep": Model(INTEL, 6, 45),
    "ivb": Model(INTEL, 6, 58),
    "ivb_ep": Model(INTEL, 6, 62),
    "hsw": Model(INTEL, 6, 60),
    "hsw_ep": Model(INTEL, 6, 63),
    "bdw": Model(INTEL, 6, 61),
    "bdw_ep": Model(INTEL, 6, 79),
    "skl": Model(INTEL, 6, 94, 3),
    "skx": Model(INTEL, 6, 85, 4),
    "clx": Model(INTEL, 6, 85, 7),
    "icl": Model(INTEL, 6, 126),
    "icx": Model(INTEL, 6, 106),
    "spr": Model(INTEL, 6, 143),
    "amd64_fam17h_zen1": Model(AMD, 23, 1),
    "amd64_fam17h_zen2": Model(AMD, 23, 49),
    "amd64_fam19h_zen3": Model(AMD, 25, 1),
    "amd64_fam19h_zen4": Model(AMD, 25, 17),
}


def model_of(machine: Machine) -> Model | None:
    """None unless it is Intel's or AMD's. Programs would use no feature of an unknown vendor's."""
    cpu = machine.cpu
    if machine.arch != "x86_64" or cpu.vendor not in (INTEL, AMD):
        return None
    return Model(cpu.vendor, cpu.family, cpu.model, cpu.stepping)


def model_for_libpfm(machine: Machine) -> Model | None:
    """None if CPUID cannot make libpfm choose `libpfm_pmu`."""
    if machine.arch == "x86_64" and machine.cpu.libpfm_pmu:
        return LIBPFM_MODELS.get(machine.cpu.libpfm_pmu)
    return model_of(machine)


def leaves(
    machine: Machine, cpus: Sequence[Cpu], cpu: Cpu, model: Model | None = None
) -> list[Leaf]:
    """The rows for one of the CPUs; at most 32. `model` stands in for the machine's own."""
    if not (model := model or model_of(machine)):
        return []
    processor = _Processor(machine, cpus, cpu, model)
    own = processor.intel() if model.vendor == INTEL else processor.amd()
    return [*own, *processor.common()]


def answer(rows: Sequence[Leaf], leaf: int, subleaf: int, host: Registers) -> Registers:
    """What the instruction gives, where the host's would give `host`."""
    for row in rows:
        if row.leaf == leaf and row.subleaf in (None, subleaf):
            parts = zip(host, row.values, row.masks, strict=True)
            eax, ebx, ecx, edx = (old & ~mask | new & mask for old, new, mask in parts)
            return eax, ebx, ecx, edx
    return host


def _bits_for(count: int) -> int:
    return (count - 1).bit_length()


class _Processor:
    """One CPU. Its APIC id is made of its socket, its core and its thread, in that order."""

    def __init__(self, machine: Machine, cpus: Sequence[Cpu], cpu: Cpu, model: Model) -> None:
        self.machine, self.cpu, self.model = machine, cpu, model
        self.package = [other for other in cpus if other.socket == cpu.socket]
        self.threads = [other for other in self.package if other.core == cpu.core]
        cores = [other.core for other in self.package]
        self.thread_bits = _bits_for(max(Counter(cores).values()))
        self.package_bits = self.thread_bits + _bits_for(max(cores) + 1)
        core_id = cpu.socket << self.package_bits | cpu.core << self.thread_bits
        self.apic_id = core_id | self.threads.index(cpu)
        self.caches = machine.caches_of(cpu.index, len(cpus))[:_MOST_CACHES]
        pmus = [pmu for pmu in machine.pmu if isinstance(pmu, CpuSpec)]
        listed_as = machine.as_written(cpu.index, len(cpus))
        covering = (one for one in pmus if not one.cpus or listed_as in parse_cpu_list(one.cpus))
        self.pmu = next(covering, None)
        ebx, edx, ecx = struct.unpack("<3I", model.vendor.encode())
        self.vendor = (ebx, ecx, edx)

    def common(self) -> Iterator[Leaf]:
        yield Leaf(0, None, (0, *self.vendor), (0, U32, U32, U32))
        ids = (self.apic_id & 0xFF) << 24 | min(1 << self.package_bits, 0xFF) << 16
        several = _HYPER_THREADING if len(self.package) > 1 else 0
        masks = (U32, 0xFFFF0000, 0, _HYPER_THREADING)
        yield Leaf(1, None, (self.model.signature, ids, 0, several), masks)
        yield from self._topology(0xB)
        name = encode(self.machine.cpu.model_name)[:47].ljust(48, b"\0")
        for number, words in enumerate(struct.iter_unpack("<4I", name), EXTENDED + 2):
            yield Leaf(number, None, words)

    def _topology(self, leaf: int) -> Iterator[Leaf]:
        thread_level, core_level = 1 << 8, 2 << 8 | 1
        yield Leaf(leaf, 0, (self.thread_bits, len(self.threads), thread_level, self.apic_id))
        yield Leaf(leaf, 1, (self.package_bits, len(self.package), core_level, self.apic_id))
        yield Leaf(leaf, None, (0, 0, 0, self.apic_id), (U32, U32, 0xFF00, U32))

    def _cache_parameters(self, leaf: int, cores: int = 0) -> Iterator[Leaf]:
        self_initialising = 1 << 8
        for index, cache in enumerate(self.caches):
            kind = self_initialising | cache.level << 5 | _CACHE_TYPES[cache.type]
            eax = cores << 26 | min(self._ids_sharing(cache) - 1, 0xFFF) << 14 | kind
            ebx = cache.ways - 1 << 22 | cache.line_size - 1
            yield Leaf(leaf, index, (eax, ebx, cache.sets - 1, 0))
        yield Leaf(leaf, None, _NOTHING)

    def _ids_sharing(self, cache: Cache) -> int:
        if cache.shared_by == "socket":
            return 1 << self.package_bits
        return (1 if cache.shared_by == "core" else cache.shared_by) << self.thread_bits

    def _short_form(self, level: int) -> int:
        """A register of leaf 0x80000006, which gives the L2 in KiB and the L3 in 512 KiB."""
        cache = next((one for one in self.caches if one.level == level), None)
        if not cache:
            return 0
        size = min(cache.size >> 10, 0xFFFF) << 16 if level == 2 else cache.size >> 19 << 18
        return size | _AMD_WAYS.get(cache.ways, 9) << 12 | cache.line_size & 0xFF

    # Intel

    def intel(self) -> Iterator[Leaf]:
        if core_type := _CORE_TYPES.get(self.pmu.name if self.pmu else "", 0):
            yield Leaf(0, None, (0x1A, *self.vendor))
        see_leaf_4 = 0xFF << 8 | 1
        yield Leaf(2, None, (see_leaf_4, 0, 0, 0))
        cores = 1 << self.package_bits - self.thread_bits
        yield from self._cache_parameters(4, min(cores - 1, 0x3F))
        yield Leaf(7, 0, (0, 0, 0, _HYBRID if core_type else 0), (0, 0, 0, _HYBRID))
        yield Leaf(0xA, None, self._architectural_pmu())
        yield Leaf(0x1A, None, (core_type << 24, 0, 0, 0))
        yield from self._topology(0x1F)
        yield Leaf(EXTENDED, None, _NOTHING, (0, U32, U32, U32))
        yield Leaf(EXTENDED + 1, None, _NOTHING, (U32, 0, 0, 0))
        yield Leaf(EXTENDED + 6, None, (0, 0, self._short_form(2), 0))

    def _architectural_pmu(self) -> Registers:
        if not self.pmu:
            return _NOTHING
        fixed = self.pmu.fixed_counters
        # Version 5 came with a fourth fixed counter, and lists the fixed ones in ecx too.
        version = 5 if fixed > 3 else 4
        eax = _ARCHITECTURAL_EVENTS << 24 | _COUNTER_BITS << 16 | self.pmu.counters << 8 | version
        listed = (1 << fixed) - 1 if version == 5 else 0
        return eax, 0, listed, _COUNTER_BITS << 5 | min(fixed, 0x1F) if fixed else 0

    # AMD

    def amd(self) -> Iterator[Leaf]:
        counters = self.pmu.counters if self.pmu else 0
        version_2 = bool(counters) and self.model.family >= 0x19
        yield from (Leaf(leaf, None, _NOTHING) for leaf in (2, 4, 0xA))
        yield Leaf(EXTENDED, None, (EXTENDED + 0x22, *self.vendor))
        has_ibs = any(pmu.name.startswith("ibs_") for pmu in self.machine.pmu)
        features = _TOPOEXT | _PERFCTR_CORE * (counters > 4) | _IBS * has_ibs
        masks = (U32, 0, _TOPOEXT | _PERFCTR_CORE | _IBS, 0)
        yield Leaf(EXTENDED + 1, None, (self.model.signature, 0, features, 0), masks)
        first_level = (0, 0, self._first_level("data"), self._first_level("instruction"))
        yield Leaf(EXTENDED + 5, None, first_level, (0, 0, U32, U32))
        later_levels = (0, 0, self._short_form(2), self._short_form(3))
        yield Leaf(EXTENDED + 6, None, later_levels, (0, 0, U32, U32))
        size = self.package_bits << 12 | min(len(self.package) - 1, 0xFF)
        yield Leaf(EXTENDED + 8, None, (0, 0, size, 0), (0, 0, 0xF0FF, 0))
        yield from self._cache_parameters(EXTENDED + 0x1D)
        core = len(self.threads) - 1 << 8 | self.cpu.core & 0xFF
        yield Leaf(EXTENDED + 0x1E, None, (self.apic_id, core, self.cpu.socket & 0xFF, 0))
        yield Leaf(EXTENDED + 0x22, None, (1, counters & 0xF, 0, 0) if version_2 else _NOTHING)

    def _first_level(self, kind: str) -> int:
        """A register of leaf 0x80000005."""
        cache = next((one for one in self.caches if (one.level, one.type) == (1, kind)), None)
        if not cache:
            return 0
        kib, ways, one_line_a_tag = min(cache.size >> 10, 0xFF), min(cache.ways, 0xFF), 1 << 8
        return kib << 24 | ways << 16 | one_line_a_tag | cache.line_size & 0xFF
