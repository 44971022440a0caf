"""The loads and stores of a simulated task: those that it is given, or a usual mix."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from perffs.abi.elf import Symbol
from perffs.errors import invalid, quoted, unknown
from perffs.text import (
    ONE,
    format_fixed,
    join_words,
    parse_fixed,
    parse_int,
    parse_pairs,
    parse_size,
    split_words,
)
from perffs.world.activity import Access, AccessFilter, Level
from perffs.world.memory import AddressSpace
from perffs.world.stacks import Weighted
from perffs.world.symbols import Symbols
from perffs.world.workload import Location, splitmix

_KEYS = ("level", "latency", "page_size", "in", "name", "weight")
_LEVELS = {level.value: level for level in Level}
_MAX_LATENCY = 0xFFFF
_WORD = 8
_ADDRESSES_IN_A_RANGE = 16
_MOST_CHOICES = 1 << 16  # past this many, ranges get fewer addresses
_ACCESSING_PERCENT = 40  # of all instructions
_SMALLEST_PAGE = 1 << 12
_PHYSICAL_BYTES = 1 << 36


class AccessLine(NamedTuple):
    """A line of `accesses`."""

    first: Access  # the one at the lowest address
    end: int
    weight: int = ONE
    function: str | None = None  # None: any
    variable: str | None = None  # the name of its range

    def __str__(self) -> str:
        access = self.first
        where = hex(access.address)
        if self.end > access.address + 1:
            where += f"-{self.end:#x}"
        words = ["store" if access.is_store else "load", where, f"level={access.level.value}"]
        words.append(f"latency={access.latency}")
        if access.page_size:
            words.append(f"page_size={access.page_size}")
        if self.function:
            words.append(f"in={self.function}")
        if self.variable:
            words.append(f"name={self.variable}")
        return join_words([*words, f"weight={format_fixed(self.weight)}"])

    def spread(self, most: int) -> list[Access]:
        """Up to `most` accesses, evenly spaced over its range."""
        start = self.first.address
        step = max(_WORD, (self.end - start) // most // _WORD * _WORD)
        return [self.first._replace(address=at) for at in range(start, self.end, step)[:most]]


def parse_access(line: str) -> AccessLine:
    words = split_words(line)
    if len(words) < 2 or words[0] not in ("load", "store"):
        example = "'load 0x2000000-0x2001000 level=L2'"
        raise invalid(f"{quoted(line)} must be load or store, and an address or a range: {example}")
    first, dash, last = words[1].partition("-")
    start = parse_int(first, "an address")
    end = parse_int(last, "the end of a range", start + 1) if dash else start + 1
    options = parse_pairs(words[2:], _KEYS)
    for key in ("in", "name"):
        if options.get(key) == "":
            raise invalid(f"{key}= needs a name")
    level = options.get("level", "L1")
    if level.upper() not in _LEVELS:
        raise unknown("level", level, _LEVELS)
    cycles = page_size = 0
    if "latency" in options:
        cycles = parse_int(options["latency"], "latency", 1, _MAX_LATENCY)
    if "page_size" in options:
        page_size = parse_size(options["page_size"], "page_size")
        if page_size.bit_count() != 1 or not _SMALLEST_PAGE <= page_size <= _PHYSICAL_BYTES:
            raise invalid(f"page_size must be a power of two from 4K to 64G, not {page_size}")
    access = Access(start, words[0] == "store", _LEVELS[level.upper()], cycles, page_size)
    weight = parse_fixed(options.get("weight", "1"), "weight")
    return AccessLine(access, end, weight, options.get("in"), options.get("name"))


def name_variables(
    lines: Sequence[AccessLine], memory: AddressSpace | None, symbols: Symbols
) -> None:
    """Put their names in the symbol files. perf finds a name only through a mapped file."""
    found = []
    for line in lines:
        if line.variable:
            start = line.first.address
            mapping = memory.find(start) if memory else None
            if not mapping or not mapping.is_file or mapping.executable or line.end > mapping.end:
                where = "one mapping of a file that is not executable"
                raise invalid(
                    f"to have the name {quoted(line.variable)}, a range must lie in {where}"
                )
            offset = start - mapping.start + mapping.offset
            found.append((mapping.name, Symbol(line.variable, offset, line.end - start)))
    symbols.check_room(len(found))
    for path, symbol in found:
        symbols.add_variable(path, symbol)


# In the heap and the stack of `ordinary_mappings`.
USUAL_ACCESSES = tuple(
    map(
        parse_access,
        (
            "load 0x7fffffffe000-0x7fffffffe100 level=L1 weight=630",
            "load 0x2000000-0x2008000 level=L2 weight=42",
            "load 0x2008000-0x2010000 level=L3 weight=21",
            "load 0x2010000-0x2020000 level=RAM weight=7",
            "store 0x7fffffffe000-0x7fffffffe100 level=L1 weight=285",
            "store 0x2000000-0x2008000 level=L2 weight=15",
        ),
    )
)


def with_accesses(
    sites: Weighted, lines: Sequence[AccessLine], addresses: Mapping[str, int], wanted: AccessFilter
) -> Iterator[tuple[Location, int]]:
    """Divide each location's weight among the accesses made there, and keep the wanted ones."""
    most = min(_ADDRESSES_IN_A_RANGE, _MOST_CHOICES // (len(sites) * len(lines))) or 1
    for location, weight in sites:
        here = [
            line
            for line in lines
            if line.weight and (line.function is None or addresses[line.function] == location.ip)
        ]
        if wanted.others:
            accessing = weight * _ACCESSING_PERCENT // 100 if here else 0
            yield location, weight - accessing
            weight = accessing
        total = sum(line.weight for line in here)
        for line in here:
            if wanted.passes(line.first):
                accesses = line.spread(most)
                share = max(1, weight * line.weight // (total * len(accesses)))
                yield from ((location._replace(access=access), share) for access in accesses)


def physical_address(pid: int, address: int, page_size: int) -> int:
    """Invented: each page of each process has a frame that stays the same."""
    page, offset = divmod(address, page_size)
    frames = max(1, _PHYSICAL_BYTES // page_size)
    return (1 + splitmix(pid, page) % frames) * page_size + offset
