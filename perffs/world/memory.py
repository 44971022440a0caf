"""Address spaces, in the terms of /proc/PID/maps."""

import bisect
import re
from collections.abc import Iterable
from typing import NamedTuple

from perffs import limits
from perffs.errors import invalid, quoted

PROT_READ, PROT_WRITE, PROT_EXEC = 1, 2, 4
MAP_SHARED, MAP_PRIVATE = 1, 2

_HEX = "(?:0x)?([0-9a-f]{1,16})"
_LINE = re.compile(
    rf"{_HEX}-{_HEX}\s+([r-][w-][x-][ps])\s+{_HEX}\s+([0-9a-f]{{1,8}}):([0-9a-f]{{1,8}})"
    r"\s+([0-9]{1,20})(?:\s+(.*))?",
    re.IGNORECASE | re.DOTALL,
)
_NAME_COLUMN = 73


class Mapping(NamedTuple):
    start: int
    end: int
    perms: str
    offset: int = 0
    major: int = 0
    minor: int = 0
    inode: int = 0
    name: str = ""

    @property
    def prot(self) -> int:
        return sum(1 << bit for bit in range(3) if self.perms[bit] != "-")

    @property
    def executable(self) -> bool:
        return self.perms[2] == "x"

    @property
    def is_file(self) -> bool:
        return self.name.startswith("/") and not self.name.startswith("//anon")

    def __str__(self) -> str:
        line = (
            f"{self.start:08x}-{self.end:08x} {self.perms} {self.offset:08x}"
            f" {self.major:02x}:{self.minor:02x} {self.inode} "
        )
        return f"{line:{_NAME_COLUMN - 1}} {self.name}" if self.name else line

    def cut(self, start: int, end: int) -> "Mapping":
        moved = start - self.start if self.is_file else 0
        return self._replace(start=start, end=end, offset=(self.offset + moved) % 2**64)


def parse_mapping(line: str) -> Mapping:
    match = _LINE.fullmatch(line.strip())
    if not match or int(match[7]) >= 2**64:
        raise invalid(
            f"{quoted(line)} is not a line of /proc/PID/maps, such as"
            " '00400000-00452000 r-xp 00000000 08:02 173521 /usr/bin/worker'"
        )
    start, end, offset, major, minor = (int(match[group], 16) for group in (1, 2, 4, 5, 6))
    if start >= end:
        raise invalid(f"the mapping {start:x}-{end:x} does not end after it starts")
    name = match[8] or ""
    return Mapping(start, end, match[3].lower(), offset, major, minor, int(match[7]), name)


def ordinary_mappings(path: str, inode: int) -> list[Mapping]:
    """What a small dynamically linked program has mapped."""
    libc, libc_at = "/usr/lib/libc.so.6", 0x7F0000000000
    return [
        Mapping(0x400000, 0x401000, "r--p", 0, 8, 2, inode, path),
        Mapping(0x401000, 0x1401000, "r-xp", 0x1000, 8, 2, inode, path),
        Mapping(0x1401000, 0x1403000, "rw-p", 0x1001000, 8, 2, inode, path),
        Mapping(0x2000000, 0x2021000, "rw-p", name="[heap]"),
        Mapping(libc_at, libc_at + 0x26000, "r--p", 0, 8, 2, 1000, libc),
        Mapping(libc_at + 0x26000, libc_at + 0x17B000, "r-xp", 0x26000, 8, 2, 1000, libc),
        Mapping(0x7FFFFFFDE000, 0x7FFFFFFFF000, "rw-p", name="[stack]"),
    ]


class AddressSpace:
    """A process's mappings, by ascending address. Its threads share it."""

    def __init__(self, mappings: Iterable[Mapping] = ()) -> None:
        # Replaced, never changed, so that a sample can keep the mappings of its time.
        self.mappings: tuple[Mapping, ...] = ()
        self.text: tuple[Mapping, ...] = ()  # those that can hold named functions
        self.build_ids: dict[str, bytes] = {}
        self.pinned_pages = 0
        self.add(mappings)

    def copy(self) -> "AddressSpace":
        child = AddressSpace()
        child.mappings, child.build_ids = self.mappings, dict(self.build_ids)
        child.text = self.text
        return child

    def add(self, new: Iterable[Mapping], *, replace: bool = False) -> None:
        """Map each over whatever was there, as MAP_FIXED does."""
        mappings = [] if replace else list(self.mappings)
        touches_code = replace
        for mapping in new:
            first = bisect.bisect_right(mappings, mapping.start, key=lambda old: old.end)
            last = bisect.bisect_left(mappings, mapping.end, key=lambda old: old.start)
            pieces = [mapping]
            if first < last and (old := mappings[first]).start < mapping.start:
                pieces.insert(0, old.cut(old.start, mapping.start))
            if first < last and (old := mappings[last - 1]).end > mapping.end:
                pieces.append(old.cut(mapping.end, old.end))
            touches_code |= any(one.executable for one in (mapping, *mappings[first:last]))
            mappings[first:last] = pieces
        limits.check(len(mappings), limits.MAPPINGS, "mappings")
        self.mappings = tuple(mappings)
        if touches_code:
            self.text = tuple(one for one in mappings if one.executable and one.is_file)

    def remove(self, mapping: Mapping) -> None:
        self.add([other for other in self.mappings if other != mapping], replace=True)
