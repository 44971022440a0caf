"""A [[pmu]] table for each captured directory: its strings, a driver and that driver's settings."""

import glob
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

from perffs.abi.constants import TYPE_RAW, TYPE_SOFTWARE
from perffs.abi.names import generic_event
from perffs.abi.syntax import PmuStrings
from perffs.config import pmu_files
from perffs.config.capture.facts import Data, builtin
from perffs.config.capture.source import Folder
from perffs.config.capture.toml_text import Section
from perffs.config.pmus import family_of
from perffs.errors import PerfError, quoted
from perffs.text import U32, format_cpu_list, parse_cpu_list, parse_int

_DEFAULT_MUX_MS = 4
_IMC_REGIONS = (0x40000, 0x80000, 0x100000)
# A driver, the CPU list that it can show, and the names that it takes. The first match wins.
_DRIVERS = (
    ("software", "", ["software"]),
    ("cpu", "cpus", ["cpu", "cpu_core", "cpu_atom", "cpu_lowpower"]),
    ("arm_pmuv3", "cpus", ["armv[89]_*"]),
    ("ibs", "", ["ibs_op", "ibs_fetch"]),
    ("intel_pt", "", ["intel_pt"]),
    ("arm_spe", "cpumask", ["arm_spe_*"]),
    ("cpum_cf", "", ["cpum_cf"]),
    ("cpum_sf", "", ["cpum_sf"]),
    ("nest", "cpumask", ["[Nn]est_*"]),
    ("rapl", "cpumask", ["power", "power_core"]),
    ("msr", "", ["msr"]),
    ("cstate", "cpumask", ["cstate_*"]),
    ("counting", "cpumask", ["uncore_*free_running*"]),
    ("uncore", "cpumask", ["uncore_*", "amd_df", "amd_l[23]", "amd_nb", "amd_umc_*"]),
)
_PROBES = ("tracepoint", "breakpoint", "kprobe", "uprobe")
_BORROWED = (
    *("rules", "counters", "fixed_counters", "constraints", "extra_registers"),
    *("precise_aliases", "min_periods", "extended_registers", "alternatives", "task_alternatives"),
    *("memory_events", "with_branch_stack"),
    *("energy_unit", "ram_energy_unit", "scope"),
)


def describe(folders: Sequence[Folder], like: Data) -> list[Section]:
    sections = [_section(folder, like) for folder in folders]
    _settle_nest([section for section in sections if section.table["driver"] == "nest"])
    uses = Counter(section.table.get("type") for section in sections)
    if all(section.table["driver"] != "software" for section in sections):
        uses[TYPE_SOFTWARE] += 1  # the software PMU that every machine gets
    for _, table, notes in sections:
        if "type" in table and uses[table["type"]] > 1:
            table["shares_type"] = True
            notes.append("Another PMU has this type too; the first that accepts an event gets it.")
    return sections


def _section(folder: Folder, like: Data) -> Section:
    table: Data = {"name": folder.name, "driver": "counting"}
    table |= {key: {} for key in (*pmu_files.TABLES, "files", "hex_files")}
    section = Section("[[pmu]]", table, folder.notes)
    unended = []
    for path, data in folder.files.items():
        is_kept_as_text = _store(section, path, data)
        if is_kept_as_text and not path.endswith("/") and not data.endswith(b"\n"):
            unended.append(path)
    if unended:
        table["no_newline"] = _patterns(unended, list(folder.files))
    masks = {"cpus", "cpumask"} & table.keys()
    for driver, mask, patterns in _DRIVERS:
        if masks <= {mask} and any(fnmatchcase(folder.name, pattern) for pattern in patterns):
            table["driver"] = driver
            if driver == "arm_spe" and not masks:
                section.notes.append("Inferred: a cpumask of every CPU.")
            elif mask == "cpumask" and not masks:
                section.notes.append("Inferred: a cpumask of the first CPU of each socket.")
                if driver == "counting":  # the other drivers have that default
                    table["cpumask"] = "0"
            break
    if "type" not in table:
        how = "one is allocated at boot"
        if folder.name in ("cpu", "cpu_core", "cpum_sf"):
            table["type"] = TYPE_RAW
            how = f"this PMU always has type {TYPE_RAW}"
        section.notes.append(f"Inferred: the source gives no type, and {how}.")
    _add_settings(section, like)
    return section


def _store(section: Section, path: str, data: bytes) -> bool:
    """Put a file in its place in the table. False if it is left out, or is kept as hex."""
    _, table, notes = section
    folder, _, name = path.partition("/")
    if folder in pmu_files.DRIVER_FILES:
        try:
            table |= _driver_file(path, data.decode(errors="replace").removesuffix("\n"))
        except PerfError as error:
            notes.append(f"Left out {quoted(path)}: {error.reason}.")
            return False
        return True
    try:
        text = data.decode().removesuffix("\n")
    except UnicodeDecodeError:
        table["hex_files"][path] = data.hex()
        return False
    home, key = "files", path
    if folder in pmu_files.TABLES and name and "/" not in name:
        try:
            pmu_files.check_string(folder, name, text)
            home, key = folder, name
        except PerfError as error:
            notes.append(f"{quoted(path)} is shown but not used: {error.reason}.")
    table[home][key] = text
    return True


def _driver_file(path: str, text: str) -> Data:
    if path in ("cpus", "cpumask"):
        parse_cpu_list(text)
        return {path: text}
    if path == "type":
        return {path: parse_int(text, path, high=U32)}
    interval = parse_int(text, path, 1, 2**31 - 1)
    return {} if interval == _DEFAULT_MUX_MS else {"mux_interval_ms": interval}


def _patterns(unended: Sequence[str], every: Sequence[str]) -> list[str]:
    patterns, left = [], dict.fromkeys(unended)
    for folder in pmu_files.TABLES:
        inside = [path for path in every if path.startswith(f"{folder}/")]
        if inside and all(path in left for path in inside):
            patterns.append(f"{folder}/*")
            left = {path: None for path in left if not path.startswith(f"{folder}/")}
    return patterns + [glob.escape(path) for path in left]


def _strings(table: Data) -> PmuStrings:
    return PmuStrings(0, table.get("format", {}), table.get("events", {}))


def _model(table: Data, like: Data) -> tuple[str, Data] | None:
    """The built-in machine and PMU that know what sysfs does not say about this one."""
    name, driver = table["name"], table["driver"]
    if driver == "cpu" and name != "cpu":
        like = builtin("intel-hybrid")
        name = "cpu_core" if name == "cpu_core" else "cpu_atom"
    elif driver == "cpu" and "slots" in table["events"]:
        like = builtin("intel-sapphirerapids")
    elif name.startswith("uncore_"):
        like, name = builtin("intel-skylake"), "uncore_imc"
    elif driver == "ibs":
        like = builtin("amd-zen4")
    elif name.startswith("amd_umc_"):
        name = "amd_umc"
    elif driver == "cpu" and all(pmu["name"] != name for pmu in like["pmu"]):
        like = builtin("generic")
    same = (pmu for pmu in like["pmu"] if (pmu["name"], pmu["driver"]) == (name, driver))
    return next(((like["name"], pmu) for pmu in same), None)


def _add_settings(section: Section, like: Data) -> None:
    _, table, notes = section
    driver = table["driver"]
    if driver == "counting" and table["name"] in _PROBES:
        table["simulated"] = False
    elif driver == "counting":
        notes.append("No driver here knows this PMU, so any config counts, and none can sample.")
    elif driver in ("cpum_cf", "cpum_sf"):
        _add_s390_settings(section)
    elif found := _model(table, like):
        machine, model = found
        borrowed = {key: model[key] for key in _BORROWED if key in model}
        if driver == "cpu":
            borrowed |= _core_settings(table, model)
        elif driver in ("msr", "cstate"):
            borrowed |= _register_rates(table, model)
        if borrowed:
            table |= borrowed
            notes.append(f"Taken from {model['name']} of {machine}: {', '.join(borrowed)}.")


def _core_settings(table: Data, model: Data) -> Data:
    generic = model.get("generic", {})
    if not table["events"]:
        strings = _strings(model)
        named = strings.encoded(filter(generic_event, strings.aliases()))
        generic = {name: attr.config for name, attr in named.items()} | generic
    settings = {"generic": {name: v for name, v in generic.items() if name not in table["events"]}}
    shows_depth = "branches" in table["caps"] or "branches" not in model.get("caps", {})
    if "branch_stack" in model and shows_depth:
        settings["branch_stack"] = model["branch_stack"]
    if "mem-loads-aux" in table["events"] and "helpers" in model:
        settings["helpers"] = model["helpers"]
    if "max_precise" not in table["caps"] and "max_precise" in model.get("caps", {}):
        return settings | {"max_precise": int(model["caps"]["max_precise"])}
    return settings


def _register_rates(table: Data, model: Data) -> Data:
    """The model's rates, for the registers that this PMU has too."""
    rates = {alias: rate for alias, rate in model["rates"].items() if alias in table["events"]}
    if "default_rate" in model:
        return {"rates": rates, "default_rate": model["default_rate"]}
    return {"rates": rates}


def _add_s390_settings(section: Section) -> None:
    _, table, notes = section
    if any(",name=" in terms for terms in table["events"].values()):
        table["rules"] = "2013"
    if table["driver"] == "cpum_sf":
        table["diagnostic"] = "SF_CYCLES_BASIC_DIAG" in table["events"]
    notes.append("Versions, limits and authorizations are defaults; see /proc/service_levels.")


def _settle_nest(sections: Sequence[Section]) -> None:
    """The units share one memory, which must hold every event's word."""
    if not any(section.table["name"].endswith("_imc") for section in sections):
        return
    attrs = [attr for section in sections for attr in _strings(section.table).encoded().values()]
    highest = max((attr.config & U32 for attr in attrs), default=0)
    size = next((size for size in _IMC_REGIONS if size > highest), _IMC_REGIONS[-1])
    for section in sections:
        section.table.update(rules="imc", region_size=size)


def share_out_cpus(sections: Sequence[Section], count: int) -> None:
    """One of several core PMUs needs a `cpus`. Those that lack it split what the others leave."""
    cores = [one for one in sections if one.table["driver"] in ("cpu", "arm_pmuv3")]
    taken = {cpu for one in cores for cpu in parse_cpu_list(one.table.get("cpus", ""))}
    free = [cpu for cpu in range(count) if cpu not in taken]
    lacking = [one for one in cores if "cpus" not in one.table and one.table["name"] != "cpu"]
    lacking.sort(key=lambda one: one.table["name"] != "cpu_core")
    for at, (_, table, notes) in enumerate(lacking):
        start, end = (len(free) * edge // len(lacking) for edge in (at, at + 1))
        table["cpus"] = format_cpu_list(free[start:end])
        notes.append("Inferred: cpus, which the source lacks.")


def rates(sections: Sequence[Section], like: Data) -> Section:
    """The nearest machine's, for the events that this one has too."""
    known = set()
    for _, table, _ in sections:
        name = table["name"].removesuffix("_0")
        known |= {f"{name}/{alias}/" for alias in _strings(table).encoded()}
    stated = like.get("rates", {})
    table = {key: rate for key, rate in stated.items() if key in known or generic_event(key)}
    return Section("[rates]", table, [f"Taken from {like['name']}."])


def folded(sections: Sequence[Section]) -> list[Section]:
    """NAME_0 to NAME_n become one table, if they differ only in their consecutive types."""
    families: dict[str, list[Section]] = {}
    for section in sections:
        families.setdefault(family_of(section.table["name"]), []).append(section)
    result = []
    for family, members in families.items():
        header, first, notes = members[0]
        regular = "type" in first and all(
            member.table == first | {"name": f"{family}_{at}", "type": first["type"] + at}
            and member.notes == notes
            for at, member in enumerate(members)
        )
        if regular and members[1:]:
            members = [Section(header, first | {"name": family, "instances": len(members)}, notes)]
        result += members
    return result
