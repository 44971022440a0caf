"""The [[cache]] tables of a captured machine, from cpuN/cache."""

from collections import defaultdict
from typing import Any

from perffs.config import caches, schema
from perffs.config.capture.source import Source
from perffs.config.capture.toml_text import Section
from perffs.config.topology import Place, Topology
from perffs.errors import PerfError, StartError
from perffs.text import format_cpu_list, parse_cpu_list

_LEFT_OUT = "Left out: a cache whose files are incomplete, or do not add up."


def describe(source: Source, topology: Section) -> list[Section]:
    places = Topology(**topology.table).places()
    owners: dict[tuple[tuple[str, Any], ...], list[int]] = defaultdict(list)
    seen = set()
    for cpu in range(len(places)):
        folder = f"devices/system/cpu/cpu{cpu}/cache"
        for name in source.sys_names(folder):
            if not name.startswith("index"):
                continue
            if table := _table(source, f"{folder}/{name}", places):
                owners[tuple(table.items())].append(cpu)
                seen.add(cpu)
            elif _LEFT_OUT not in source.notes:
                source.notes.append(_LEFT_OUT)
    return [
        Section("[[cache]]", dict(facts) | _restriction(cpus, seen), [])
        for facts, cpus in owners.items()
    ]


def _restriction(cpus: list[int], seen: set[int]) -> dict[str, str]:
    """An offline CPU shows no caches, and gets those that all the others have."""
    return {} if set(cpus) == seen else {"cpus": format_cpu_list(cpus)}


def _table(source: Source, folder: str, places: list[Place]) -> dict[str, Any] | None:
    def fact(name: str) -> str:
        return source.sys(f"{folder}/{name}") or ""

    try:
        sharers = {places[cpu] for cpu in parse_cpu_list(fact("shared_cpu_list"))}
        table = {
            "level": int(fact("level")),
            "type": fact("type").lower(),
            "size": fact("size"),
            "ways": int(fact("ways_of_associativity")),
            "line_size": int(fact("coherency_line_size")),
            "shared_by": _shared_by(sharers, places),
        }
        caches.check(schema.convert(table, caches.Cache, folder), folder, "cache")
    except (ValueError, IndexError, PerfError, StartError):
        return None
    return table


def _shared_by(cores: set[Place], places: list[Place]) -> str | int:
    if len(cores) <= 1:
        return "core"
    socket = min(cores).socket
    return "socket" if cores >= {one for one in places if one.socket == socket} else len(cores)
