"""The [[pmu]] tables of a machine file: one type for each driver."""

import re
from typing import Annotated, Literal, Self

from msgspec import Meta, field

from perffs import limits
from perffs.config.schema import Number, Rate, Rates, Size, Strings, Table, spelled
from perffs.text import ONE, U32, U64, parse_range

Count = Annotated[int, Meta(ge=0, le=32)]
Positive = Annotated[int, Meta(ge=1, le=U32)]
EnergyUnit = Annotated[int, Meta(ge=0, le=31)]


def family_of(name: str) -> str:
    """uncore_imc, for uncore_imc_3."""
    return re.sub(r"_\d+$", "", name)


class PmuSpec(Table, tag_field="driver", kw_only=True):
    name: str
    type: Annotated[int, Meta(ge=0, le=U32)] | None = None  # None: allocated at boot
    shares_type: bool = False  # another PMU may have the same type
    optional: bool = False  # it gives way to a PMU of its name or type in an extending file
    instances: Annotated[int, Meta(ge=1, le=limits.PMUS)] | None = None  # NAME_0, NAME_1, ...
    format: Strings = field(default_factory=Strings)
    events: Strings = field(default_factory=Strings)
    caps: Strings = field(default_factory=Strings)
    files: Strings = field(default_factory=Strings)  # other files, by path in the PMU's directory
    hex_files: Strings = field(default_factory=Strings)  # those that are not text
    no_newline: list[str] = []  # patterns of the files that end without one
    rates: Rates = field(default_factory=Rates)  # by config, alias or terms; [rates] comes first
    default_rate: Rate = Rate(10**6 * ONE)
    mux_interval_ms: Annotated[int, Meta(ge=1, lt=2**31)] | None = None  # None: one tick

    @property
    def counts_tasks(self) -> bool:
        """False for a PMU that counts for a socket or a chip, whatever runs there."""
        return True


class Codes:
    """A number, or a range of them such as "0xd0-0xdf"."""

    def __init__(self, low: int, high: int) -> None:
        self.low, self.high = low, high

    def __contains__(self, code: int) -> bool:
        return self.low <= code <= self.high

    @classmethod
    def load(cls, value: object) -> Self:
        return cls(*parse_range(spelled(value), "a code"))


class Selection(Table, kw_only=True):
    """The events that a model's rule is about."""

    codes: list[Codes] | None = None  # their configs, under `mask`; None: any
    mask: Number = Number(U64)
    precise_ip: Annotated[int, Meta(ge=0, le=3)] = 0  # the least that they have

    def selects(self, config: int, precise_ip: int) -> bool:
        if precise_ip < self.precise_ip:
            return False
        return self.codes is None or any(config & self.mask in codes for codes in self.codes)


class Constraint(Selection, kw_only=True):
    """These events may use only these counters."""

    general: list[Count] | None = None  # None: any
    fixed: Count | None = None
    pair: bool = False  # takes an even counter and the next one
    leader: Number | None = None  # takes no counter, but must be led by the event of this config
    narrows: bool = False  # later constraints apply too, within these counters


class ExtraRegister(Selection, kw_only=True):
    """These events put config1 in one of `registers`, which they share only with equal values."""

    registers: Annotated[list[str], Meta(min_length=1)]
    bits: Number = Number(U64)  # those that the register has


class PreciseAlias(Selection, kw_only=True):
    """The hardware counts another event in place of these."""

    becomes: Number


class MinPeriod(Selection, kw_only=True):
    period: Number


class Helper(Selection, kw_only=True):
    """To sample data_src, these events need the event of config `helper` in their group."""

    helper: Number


class MemoryEvent(Selection, kw_only=True):
    """The samples of these events describe a load or a store."""

    access: Literal["load", "store"]
    reports: Literal["address", "latency", "latencies", "marked"] = "latency"


class CountersSpec(PmuSpec, kw_only=True):
    """A PMU whose events compete for counters."""

    counters: Count = 4
    fixed_counters: Count = 0
    constraints: list[Constraint] = []
    extra_registers: list[ExtraRegister] = []


class SoftwareSpec(PmuSpec, tag="software", kw_only=True):
    pass


class TracepointSpec(PmuSpec, tag="tracepoint", kw_only=True):
    pass


class CoreSpec(CountersSpec, kw_only=True):
    cpus: str | None = None
    generic: Strings = field(default_factory=Strings)  # generic event name -> config, or terms


class CpuSpec(CoreSpec, tag="cpu", kw_only=True):
    max_precise: Annotated[int, Meta(ge=0, le=3)] | None = None  # None: as caps says
    rules: Literal["x86", "intel", "power8", "power9"] = "x86"
    precise_aliases: list[PreciseAlias] = []
    min_periods: list[MinPeriod] = []
    helpers: list[Helper] = []
    memory_events: list[MemoryEvent] = []
    # None: "lbr" if caps has `branches`, else "none".
    branch_stack: Literal["none", "lbr", "arch_lbr", "amd_lbr", "brs", "bhrb"] | None = None
    extended_registers: bool = False  # a precise event can sample the XMM registers
    alternatives: list[list[Number]] = []  # POWER: configs that count the same on other counters
    task_alternatives: list[list[Number]] = []  # and those that do so while a task runs


class IbsSpec(CountersSpec, tag="ibs", kw_only=True):
    rules: Literal["op", "fetch"] = "op"
    counters: Count = 1


class IntelPtSpec(PmuSpec, tag="intel_pt", kw_only=True):
    with_branch_stack: bool = True  # it can trace while other events have branch stacks


class ArmSpeSpec(PmuSpec, tag="arm_spe", kw_only=True):
    cpumask: str | None = None  # None: every CPU


class ArmSpec(CoreSpec, tag="arm_pmuv3", kw_only=True):
    counters: Count = 6
    fixed_counters: Count = 1
    long_counters: bool = False  # the general counters have 64 bits


class UncoreSpec(CountersSpec, tag="uncore", kw_only=True):
    cpumask: str | None = None  # None: the first CPU of each socket
    rules: Literal["plain", "intel", "amd"] = "plain"

    @property
    def counts_tasks(self) -> bool:
        return False


class CountingSpec(PmuSpec, tag="counting", kw_only=True):
    cpus: str | None = None
    cpumask: str | None = None
    simulated: bool = True  # false: it shows in sysfs, and refuses every event
    listed_only: bool = False  # a config that no alias has is EINVAL

    @property
    def counts_tasks(self) -> bool:
        return self.cpumask is None


class MsrSpec(PmuSpec, tag="msr", kw_only=True):
    pass


class CstateSpec(PmuSpec, tag="cstate", kw_only=True):
    scope: Literal["core", "socket"] = "socket"
    cpumask: str | None = None  # None: the first CPU of each core or socket

    @property
    def counts_tasks(self) -> bool:
        return False


class WordSpec(PmuSpec, kw_only=True):
    """A PMU whose events watch words that count by themselves."""

    cpumask: str | None = None

    @property
    def counts_tasks(self) -> bool:
        return False


class RaplSpec(WordSpec, tag="rapl", kw_only=True):
    default_rate: Rate = Rate(20 * 2**32 * ONE)  # 20 W
    energy_unit: EnergyUnit = 14  # a tick is 2**-energy_unit J
    ram_energy_unit: EnergyUnit | None = None


class NestSpec(WordSpec, tag="nest", kw_only=True):
    rules: Literal["2015", "imc"] = "2015"
    region_size: Size = Size(0x80000)
    chips: Count = 32  # only the first so many have counter memory
    update_on_stop: bool = True


class CpuMfSpec(PmuSpec, kw_only=True):
    """One of the s390 CPU-Measurement Facilities."""

    rules: Literal["2013", "2015", "6.12"] = "6.12"


class CpumCfSpec(CpuMfSpec, tag="cpum_cf", kw_only=True):
    first_version: Annotated[int, Meta(ge=0, le=0xFFFF)] = 3
    second_version: Annotated[int, Meta(ge=0, le=0xFFFF)] = 8
    authorization: Annotated[int, Meta(ge=0, le=0xFFFF)] = 0x2F


class CpumSfSpec(CpuMfSpec, tag="cpum_sf", kw_only=True):
    basic: bool = True  # authorized
    diagnostic: bool = True
    available: bool = True
    min_rate: Positive = 22032
    max_rate: Positive = 180464112
    cpu_speed: Positive = 5508
    diagnostic_size: Annotated[int, Meta(ge=1, le=4096)] = 171


AnyPmuSpec = (
    SoftwareSpec
    | TracepointSpec
    | CpuSpec
    | IbsSpec
    | IntelPtSpec
    | ArmSpeSpec
    | ArmSpec
    | UncoreSpec
    | CountingSpec
    | MsrSpec
    | CstateSpec
    | RaplSpec
    | NestSpec
    | CpumCfSpec
    | CpumSfSpec
)
