"""The [[cache]] tables of a machine file, and which CPUs share each cache."""

import functools
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta

from perffs import limits
from perffs.config.schema import Size, Table, located
from perffs.config.topology import CpuCount, Place
from perffs.errors import invalid
from perffs.text import parse_cpu_list

_TYPES = ("data", "instruction", "unified")  # in the order of a level's directories


@functools.cache
def _cpu_set(cpus: str) -> frozenset[int]:
    return frozenset(parse_cpu_list(cpus))


class Cache(Table):
    level: Annotated[int, Meta(ge=1, le=4)]
    size: Size
    type: Literal["data", "instruction", "unified"] = "unified"
    ways: Annotated[int, Meta(ge=1, le=1024)] = 8
    line_size: Annotated[int, Meta(ge=16, le=4096)] = 64
    shared_by: Literal["core", "socket"] | CpuCount = "core"  # or so many adjacent cores
    cpus: str | None = None  # only these have it

    @property
    def sets(self) -> int:
        return self.size // (self.ways * self.line_size)

    def serves(self, cpu: int) -> bool:
        return self.cpus is None or cpu in _cpu_set(self.cpus)

    def instance(self, place: Place) -> tuple[int, int]:
        """The same for all the CPUs that share one such cache."""
        if self.shared_by == "socket":
            return place.socket, 0
        return place.socket, place.core // (1 if self.shared_by == "core" else self.shared_by)


_DEFAULT = (
    Cache(1, Size(32 * limits.KIB), "data"),
    Cache(1, Size(32 * limits.KIB), "instruction"),
    Cache(2, Size(limits.MIB), ways=16),
    Cache(3, Size(8 * limits.MIB), ways=16, shared_by="socket"),
)


def caches_of(caches: Sequence[Cache], cpu: int) -> list[Cache]:
    """Lowest level first. Of two tables for one level and type, the first that serves it counts."""
    found: dict[tuple[int, int], Cache] = {}
    for cache in caches:
        if cache.serves(cpu):
            found.setdefault((cache.level, _TYPES.index(cache.type)), cache)
    return [found[key] for key in sorted(found)] or list(_DEFAULT)


def check(cache: Cache, source: str, key: str) -> None:
    with located(source, f"{key}.line_size"):
        if cache.line_size.bit_count() != 1:
            raise invalid("must be a power of two")
    with located(source, f"{key}.size"):
        if not cache.sets or cache.size % (cache.ways * cache.line_size):
            raise invalid(f"must be a multiple of {cache.ways} ways of {cache.line_size} bytes")
        if cache.size > limits.GIB:
            raise invalid("a cache can have at most 1G")
    with located(source, f"{key}.cpus"):
        parse_cpu_list(cache.cpus or "")
