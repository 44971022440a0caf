"""The files that a [[pmu]] table puts in the PMU's directory."""

from perffs import limits
from perffs.abi.syntax import SIDE_FILES, PmuStrings, parse_format, parse_terms
from perffs.config.pmus import PmuSpec
from perffs.config.schema import is_file_name, located
from perffs.errors import invalid, quoted
from perffs.text import parse_int

TABLES = ("format", "events", "caps")
DRIVER_FILES = ("type", "cpus", "cpumask", "perf_event_mux_interval_ms")


def texts(strings: PmuStrings, spec: PmuSpec) -> dict[str, str]:
    """By path, without the final newline. A path that ends in a slash is an empty directory."""
    tables = zip(TABLES, (strings.format, strings.events, spec.caps), strict=True)
    listed = {f"{folder}/{name}": text for folder, table in tables for name, text in table.items()}
    return listed | spec.files


def check_string(table: str, name: str, content: str) -> None:
    """An entry of format, events or caps, which perffs itself must be able to read."""
    if not is_file_name(name):
        raise invalid("this cannot be the name of a file")
    if table == "format":
        parse_format(content)
    elif table == "events" and not name.endswith(SIDE_FILES):
        for term, value in parse_terms(content):
            if value not in (None, "?") and term not in ("name", "metric-id"):
                parse_int(value or "", term)
    elif (table, name) == ("caps", "threshold_max"):
        parse_int(content, name)
    elif (table, name) == ("caps", "max_precise"):
        parse_int(content, name, high=3)


def check(pmu: PmuSpec, source: str, key: str) -> None:
    files, folders = set(DRIVER_FILES), set[str]()
    for table in (*TABLES, "files", "hex_files"):
        for name, content in getattr(pmu, table).items():
            with located(source, f"{key}.{table}.{quoted(name)[1:-1]}"):
                if table in TABLES:
                    check_string(table, name, content)
                elif table == "hex_files":
                    _check_hex(name, content)
                elif name.endswith("/") and content:
                    raise invalid("a path that ends in a slash is an empty directory")
                _claim(f"{table}/{name}" if table in TABLES else name, files, folders)


def _check_hex(name: str, digits: str) -> None:
    try:
        bytes.fromhex(digits)
    except ValueError:
        raise invalid("expected pairs of hex digits") from None
    if name.endswith("/"):
        raise invalid("this cannot be the name of a file")


def _claim(path: str, files: set[str], folders: set[str]) -> None:
    parts = path.removesuffix("/").split("/")
    limits.check(len(parts), limits.NESTING, "levels in a path")
    *above, own = ("/".join(parts[: depth + 1]) for depth in range(len(parts)))
    if not all(map(is_file_name, parts)):
        raise invalid("this cannot be a path below the PMU's directory")
    if own in files or own in folders or not files.isdisjoint(above):
        raise invalid("the PMU's directory already has something of this name")
    files.add(own)
    folders.update(above)
