"""Machine files: what hardware there is."""

from pathlib import Path
from typing import Annotated, Any, get_args

from msgspec import Meta, field

from perffs import limits
from perffs.abi.constants import TYPE_MAX, TYPE_SOFTWARE
from perffs.abi.syntax import SIDE_FILES, parse_format, parse_terms
from perffs.config import schema
from perffs.config.pmus import AnyPmuSpec, PmuSpec, SoftwareSpec
from perffs.config.schema import Rates, Table, located
from perffs.config.topology import Topology
from perffs.errors import StartError, did_you_mean, invalid, quoted, unknown
from perffs.text import parse_cpu_list, parse_int

BUILTIN = Path(__file__).parent / "builtin"
DEFAULT = "generic"
_RESERVED_FILES = ("type", "format", "events", "caps", "cpus", "cpumask")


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


class Machine(Table):
    format: int = schema.FORMAT
    name: str = ""
    description: str = ""
    arch: str = "x86_64"
    page_size: Annotated[int, Meta(ge=4096, le=65536)] = 4096
    hz: Annotated[int, Meta(ge=1, le=1000)] = 250
    nmi_watchdog: bool = False
    perf_event: bool = True  # false: the kernel has no perf_event_open
    cpu: Identity = field(default_factory=Identity)
    topology: Topology = field(default_factory=Topology)
    rates: Rates = field(default_factory=Rates)
    pmu: list[AnyPmuSpec] = []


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
        inherited = {pmu["name"]: pmu for pmu in base.get("pmu", [])}
        merged["pmu"] = [_merged(inherited.pop(str(pmu.get("name")), {}), pmu) for pmu in added]
        # Last, so that an index in a message counts the tables of the user's own file.
        merged["pmu"] += inherited.values()
    return merged


def _read(path: Path, depth: int = 0) -> dict[str, Any]:
    data = schema.parse_toml(schema.read_text(path), str(path))
    data.setdefault("name", path.stem)
    if (parent := data.pop("extends", None)) is None:
        return data
    if not isinstance(parent, str):
        raise StartError(f"{path}: extends: expected the name of a machine or of a file")
    if depth >= limits.NESTING:
        raise StartError(f"{path}: extends: the chain is a loop, or longer than {limits.NESTING}")
    try:
        parent_path = find(parent, path.parent)
    except StartError as error:
        raise StartError(f"{path}: extends: {error}") from None
    base = _read(parent_path, depth + 1)
    return _extended(_with_types(base, _convert(base, str(parent_path))), data)


def _with_types(data: dict[str, Any], machine: Machine) -> dict[str, Any]:
    """Pin the allocated types, so that a machine which extends this one keeps them."""
    pmus = zip(data.get("pmu", []), machine.pmu, strict=False)
    return data | {"pmu": [table | {"type": spec.type} for table, spec in pmus]}


def _convert(data: dict[str, Any], source: str) -> Machine:
    drivers = [str(spec.__struct_config__.tag) for spec in get_args(AnyPmuSpec)]
    tables = data.get("pmu")
    for index, table in enumerate(tables if isinstance(tables, list) else ()):
        if isinstance(table, dict) and table.get("driver", drivers[0]) not in drivers:
            with located(source, f"pmu[{index}].driver"):
                raise unknown("driver", str(table["driver"]), drivers)
    machine = schema.convert(data, Machine, source)
    with located(source, "page_size"):
        if machine.page_size.bit_count() != 1:
            raise invalid("must be a power of two")
    with located(source, "hz"):
        if 1000 % machine.hz:
            raise invalid("must divide 1000, as 100, 250 and 1000 do")
    with located(source, "topology"):
        machine.topology.places()
    with located(source, "pmu"):
        limits.check(len(machine.pmu), limits.PMUS, "PMUs")
    if machine.perf_event and not any(isinstance(pmu, SoftwareSpec) for pmu in machine.pmu):
        machine.pmu.append(SoftwareSpec(name="software", type=TYPE_SOFTWARE))
    names: set[str] = set()
    for index, pmu in enumerate(machine.pmu):
        _check_pmu(pmu, names, source, f"pmu[{index}]")
    _allocate_types(machine.pmu)
    return machine


def _check_pmu(pmu: PmuSpec, names: set[str], source: str, key: str) -> None:
    with located(source, f"{key}.name"):
        if not schema.is_file_name(pmu.name) or pmu.name == "system" or pmu.name in names:
            raise invalid(f"{quoted(pmu.name)} is taken, or cannot name a directory")
    names.add(pmu.name)
    for table in ("format", "events", "caps", "files"):
        for name, content in getattr(pmu, table).items():
            with located(source, f"{key}.{table}.{quoted(name)[1:-1]}"):
                _check_file(table, name, content)
    for mask in ("cpus", "cpumask"):
        with located(source, f"{key}.{mask}"):
            parse_cpu_list(getattr(pmu, mask) or "")


def _check_file(table: str, name: str, content: str) -> None:
    if not schema.is_file_name(name) or (table == "files" and name in _RESERVED_FILES):
        raise invalid("this cannot be the name of a file there")
    if table == "format":
        parse_format(content)
    elif table == "events" and not name.endswith(SIDE_FILES):
        for term, value in parse_terms(content):
            if value not in (None, "?") and term not in ("name", "metric-id"):
                parse_int(value or "", term)
    elif (table, name) == ("caps", "max_precise"):
        parse_int(content, name, high=3)


def _allocate_types(pmus: list[AnyPmuSpec]) -> None:
    taken = {pmu.type for pmu in pmus}
    free = (number for number in range(TYPE_MAX, TYPE_MAX + 2 * limits.PMUS) if number not in taken)
    for pmu in pmus:
        if pmu.type is None:
            pmu.type = TYPE_SOFTWARE if isinstance(pmu, SoftwareSpec) else next(free)


def load(path: Path) -> Machine:
    return _convert(_read(path), str(path))


def default_rates() -> Rates:
    """The rates of the generic events, which every machine starts from."""
    path = BUILTIN.parent / "default_rates.toml"
    return Rates.load(schema.parse_toml(schema.read_text(path), str(path)))
