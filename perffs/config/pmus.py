"""The [[pmu]] tables of a machine file: one type for each driver."""

from typing import Annotated

from msgspec import Meta, field

from perffs.config.schema import Number, Numbers, Rate, Size, Strings, Table
from perffs.text import ONE, U32, U64

Count = Annotated[int, Meta(ge=0, le=32)]


class PmuSpec(Table, tag_field="driver", kw_only=True):
    name: str
    type: Annotated[int, Meta(ge=0, le=U32)] | None = None  # None: allocated at boot
    format: Strings = field(default_factory=Strings)
    events: Strings = field(default_factory=Strings)
    caps: Strings = field(default_factory=Strings)
    files: Strings = field(default_factory=Strings)  # other files in the PMU's directory
    no_newline: list[str] = []  # patterns of the files that end without one
    cpus: str | None = None
    cpumask: str | None = None
    default_rate: Rate = Rate(10**6 * ONE)
    mux_interval_ms: Annotated[int, Meta(ge=1, lt=2**31)] | None = None  # None: one tick


class Constraint(Table):
    """Events whose config, under `mask`, is one of `codes` may use only these counters."""

    codes: list[Number]
    mask: Number = Number(U64)
    general: list[Count] | None = None  # None: any
    fixed: Count | None = None
    pair: bool = False  # takes an even counter and the next one


class CountersSpec(PmuSpec, kw_only=True):
    """A PMU whose events compete for counters."""

    counters: Count = 4
    fixed_counters: Count = 0
    constraints: list[Constraint] = []


class SoftwareSpec(PmuSpec, tag="software", kw_only=True):
    pass


class CpuSpec(CountersSpec, tag="cpu", kw_only=True):
    generic: Numbers = field(default_factory=Numbers)  # generic event name -> raw config


class NestSpec(PmuSpec, tag="nest", kw_only=True):
    region_size: Size = Size(0x80000)
    update_on_stop: bool = True


AnyPmuSpec = SoftwareSpec | CpuSpec | NestSpec
