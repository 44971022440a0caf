"""Machine files: what hardware there is."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from msgspec import Meta, field, structs

from perffs import limits
from perffs.abi import arch as architectures
from perffs.abi.constants import TYPE_MAX, TYPE_SOFTWARE
from perffs.abi.releases import FEATURES
from perffs.config import caches, model_rules, pmu_files, schema
from perffs.config.caches import Cache
from perffs.config.pmus import AnyPmuSpec, PmuSpec, SoftwareSpec, family_of
from perffs.config.schema import Rates, Table, located
from perffs.config.topology import Topology
from perffs.errors import BadSetting, StartError, did_you_mean, invalid, quoted, unknown
from perffs.text import U32, parse_cpu_list

BUILTIN = Path(__file__).parent / "builtin"
DEFAULT = "generic"


class Identity(Table):
    """What /proc/cpuinfo says, and what tools that run CPUID are told instead."""

    vendor: str = "perffs"
    model_name: str = "Simulated CPU"
    family: int = 0
    model: int = 0
    stepping: int = 0
    mhz: Annotated[int, Meta(ge=1, le=10**6)] = 2000
    perf_cpuid: str | None = None  # $PERF_CPUID
    libpfm_pmu: str | None = None  # $LIBPFM_FORCE_PMU


class Features(dict[str, bool]):
    """What a vendor's kernel has, or lacks, whatever its release."""

    @classmethod
    def load(cls, value: object) -> Self:
        if not isinstance(value, dict):
            raise invalid('expected a table, as in: features = { "attr.build_id" = true }')
        features = cls()
        for key, item in value.items():
            # Without quotes, TOML reads attr.build_id as a table in a table.
            named = {f"{key}.{k}": v for k, v in item.items()} if isinstance(item, dict) else {}
            for name, present in (named or {key: item}).items():
                if name not in FEATURES:
                    raise unknown("feature", name, FEATURES)
                if not isinstance(present, bool):
                    raise invalid(f"{name}: expected true or false")
                features[name] = present
        return features


class Machine(Table, dict=True):
    format: int = schema.FORMAT
    name: str = ""
    description: str = ""
    arch: str = "x86_64"
    page_size: Annotated[int, Meta(ge=4096, le=65536)] = 4096
    hz: Annotated[int, Meta(ge=1, le=1000)] = 250
    nmi_watchdog: bool = False
    perf_event: bool = True  # false: the kernel has no perf_event_open
    features: Features = field(default_factory=Features)
    cpu: Identity = field(default_factory=Identity)
    topology: Topology = field(default_factory=Topology)
    cache: list[Cache] = []
    rates: Rates = field(default_factory=Rates)
    pmu: list[AnyPmuSpec] = []

    def __post_init__(self) -> None:
        self.arch = architectures.ALIASES.get(self.arch, self.arch)

    @property
    def architecture(self) -> architectures.Arch:
        """The rules that go with `arch`."""
        return architectures.named(self.arch)

    @cached_property
    def own_pmu_rates(self) -> dict[str, list[str]]:
        """By PMU, the keys of `rates` that the file itself states. `load` fills it."""
        return {}

    @property
    def is_s390(self) -> bool:
        return self.architecture.family == "s390"

    def as_written(self, cpu: int, count: int) -> int:
        """The CPU of the file that this one takes after, on a machine resized to `count` CPUs."""
        return cpu * self.topology.cpus // count

    def caches_of(self, cpu: int, count: int) -> list[Cache]:
        return caches.caches_of(self.cache, self.as_written(cpu, count))

    def warnings(self) -> list[str]:
        """What is doubtful about it, though it can be booted."""
        doubts = [doubt for pmu in self.pmu for doubt in model_rules.warnings(pmu)]
        if self.arch not in architectures.BY_NAME:
            hint = did_you_mean(self.arch, architectures.BY_NAME)
            doubts.append(
                f"arch: {quoted(self.arch)} is unknown, and gets the rules of x86_64{hint}"
            )
        return doubts

    def counts_tasks(self, source: str) -> bool:
        """Whether a task can have a rate of its own for this event."""
        name, slash, _ = source.partition("/")
        named = (pmu for pmu in self.pmu if slash and name in (pmu.name, family_of(pmu.name)))
        return all(pmu.counts_tasks for pmu in named)


def builtin_names() -> list[str]:
    return sorted((path.stem for path in BUILTIN.glob("*.toml")), key=lambda n: (n != DEFAULT, n))


def find(name: str, beside: Path = Path()) -> Path:
    """The file of a built-in machine, or else the path that `name` spells."""
    if name in builtin_names():
        return BUILTIN / f"{name}.toml"
    if "\0" in name or not ("/" in name or name.endswith(".toml") or _exists(beside / name)):
        raise StartError(f"unknown machine {quoted(name)}{did_you_mean(name, builtin_names())}")
    return beside / name


def _exists(path: Path) -> bool:
    return schema.is_file_name(path.name) and path.exists()


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both_tables else value
    return merged


def _extended(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Tables merge key by key, and PMUs by name."""
    merged = _merged(base, changes)
    added = changes.get("pmu")
    if isinstance(added, list) and all(isinstance(pmu, dict) for pmu in added):
        inherited = {pmu["name"]: pmu for pmu in base.get("pmu", []) if not _gives_way(pmu, added)}
        merged["pmu"] = [_merged(inherited.pop(str(pmu.get("name")), {}), pmu) for pmu in added]
        # Last, so that an index in a message counts the tables of the user's own file.
        merged["pmu"] += inherited.values()
    return merged


def _gives_way(inherited: dict[str, Any], added: list[dict[str, Any]]) -> bool:
    """An optional PMU is left out if the extending file defines a PMU of its name."""
    defined = [str(pmu.get("name")) for pmu in added if "driver" in pmu]
    names = {*defined, *map(family_of, defined)} if "instances" in inherited else set(defined)
    return bool(inherited.get("optional")) and inherited["name"] in names


def _read(path: Path) -> dict[str, Any]:
    data = schema.parse_toml(schema.read_text(path), str(path))
    if not data:
        raise StartError(f"{path}: the file is empty; `perffs machines generic` prints an example")
    data.setdefault("name", path.stem)
    return data


def _with_ancestors(data: dict[str, Any], path: Path, depth: int = 0) -> dict[str, Any]:
    """The data of this file, merged into that of the machines which it extends."""
    if (parent := data.pop("extends", None)) is None:
        return data
    if not isinstance(parent, str):
        raise BadSetting(str(path), "extends", "expected the name of a machine or of a file")
    if depth >= limits.NESTING:
        raise BadSetting(
            str(path), "extends", f"the chain is a loop, or longer than {limits.NESTING}"
        )
    try:
        parent_path = find(parent, path.parent)
    except StartError as error:
        raise BadSetting(str(path), "extends", str(error)) from None
    base = _with_ancestors(_read(parent_path), parent_path, depth + 1)
    base = _with_types(base, _convert(base, str(parent_path)))
    _check_changed_pmus_exist(base, data, str(path))
    return _extended(base, data)


def _check_changed_pmus_exist(base: dict[str, Any], changes: dict[str, Any], source: str) -> None:
    """A [[pmu]] without a driver changes an inherited one, so its name is probably mistyped."""
    inherited = [pmu["name"] for pmu in base["pmu"]]
    tables = changes.get("pmu")
    if not isinstance(tables, list):
        return
    for index, pmu in enumerate(tables):
        name = pmu.get("name") if isinstance(pmu, dict) and "driver" not in pmu else None
        if isinstance(name, str) and name not in inherited:
            lacks = f"the key 'driver' is missing, and {base['name']} has no PMU {quoted(name)}"
            raise BadSetting(source, f"pmu[{index}]", lacks + did_you_mean(name, inherited))


def _with_types(data: dict[str, Any], machine: Machine) -> dict[str, Any]:
    """Pin the allocated types, so that a machine which extends this one keeps them."""
    pmus = zip(data.get("pmu", []), machine.pmu, strict=False)
    tables = [table if spec.optional else table | {"type": spec.type} for table, spec in pmus]
    return data | {"pmu": tables}


def _convert(data: dict[str, Any], source: str) -> Machine:
    machine = schema.convert(data, Machine, source)
    with located(source, "page_size"):
        if machine.page_size.bit_count() != 1:
            raise invalid("must be a power of two")
    with located(source, "hz"):
        if 1000 % machine.hz:
            raise invalid("must divide 1000, as 100, 250 and 1000 do")
    with located(source, "topology"):
        machine.topology.places()
    for index, cache in enumerate(machine.cache):
        caches.check(cache, source, f"cache[{index}]")
    if machine.perf_event and not any(isinstance(pmu, SoftwareSpec) for pmu in machine.pmu):
        machine.pmu.append(SoftwareSpec(name="software", type=TYPE_SOFTWARE))
    with located(source, "pmu"):
        limits.check(sum(pmu.instances or 1 for pmu in machine.pmu), limits.PMUS, "PMUs")
    _allocate_types(machine.pmu)
    seen: dict[str | int | None, PmuSpec] = {}
    for index, pmu in enumerate(machine.pmu):
        _check_pmu(pmu, machine.topology.cpus, source, f"pmu[{index}]")
        for instance in _instances(pmu):
            _check_distinct(instance, seen, source, f"pmu[{index}]")
    return machine


def _check_pmu(pmu: PmuSpec, cpus: int, source: str, key: str) -> None:
    pmu_files.check(pmu, source, key)
    model_rules.check(pmu, source, key)
    for mask in ("cpus", "cpumask"):
        with located(source, f"{key}.{mask}"):
            last = max(parse_cpu_list(getattr(pmu, mask, None) or ""), default=0)
            if last >= cpus:
                raise invalid(f"there is no CPU {last}, since topology.cpus is {cpus}")


def _check_distinct(
    pmu: PmuSpec, seen: dict[str | int | None, PmuSpec], source: str, key: str
) -> None:
    """`seen` holds the earlier PMUs by name and by type."""
    with located(source, f"{key}.name"):
        if not schema.is_file_name(pmu.name) or pmu.name == "system" or pmu.name in seen:
            raise invalid(f"{quoted(pmu.name)} is taken, or cannot name a directory")
    with located(source, f"{key}.type"):
        if (other := seen.get(pmu.type)) and not (pmu.shares_type or other.shares_type):
            raise invalid(f"{pmu.name} and {other.name} both have type {pmu.type}")
        if (pmu.type or 0) > U32:
            raise invalid(f"the type of {pmu.name} does not fit in 32 bits")
    seen[pmu.name] = seen[pmu.type] = pmu


def _allocate_types(pmus: list[AnyPmuSpec]) -> None:
    """The instances of one table get consecutive types. Optional PMUs get theirs last."""
    taken = {one.type for pmu in pmus if pmu.type is not None for one in _instances(pmu)}
    first = TYPE_MAX
    for pmu in sorted(pmus, key=lambda pmu: pmu.optional):
        if pmu.type is None and isinstance(pmu, SoftwareSpec):
            pmu.type = TYPE_SOFTWARE
        elif pmu.type is None:
            count = pmu.instances or 1
            while not taken.isdisjoint(range(first, first + count)):
                first += 1
            pmu.type, first = first, first + count


def _instances(pmu: AnyPmuSpec) -> list[AnyPmuSpec]:
    assert pmu.type is not None
    if pmu.instances is None:
        return [pmu]
    return [
        structs.replace(pmu, name=f"{pmu.name}_{index}", type=pmu.type + index, instances=None)
        for index in range(pmu.instances)
    ]


def load(path: Path) -> Machine:
    own = _read(path)
    machine = _convert(_with_ancestors(own, path), str(path))
    tables = [_instances(pmu) for pmu in machine.pmu]
    # Further instances go last, so that an index in a message still counts the file's tables.
    machine.pmu = [first for first, *_ in tables] + [one for _, *rest in tables for one in rest]
    for table, pmu in zip(own.get("pmu", []), machine.pmu, strict=False):
        machine.own_pmu_rates[pmu.name] = list(table.get("rates", {}))
    return machine


def default_rates() -> Rates:
    """The rates of the generic events, which every machine starts from."""
    path = BUILTIN.parent / "default_rates.toml"
    return Rates.load(schema.parse_toml(schema.read_text(path), str(path)))
