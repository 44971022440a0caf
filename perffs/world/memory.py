"""Address spaces, in the terms of /proc/PID/maps."""

import bisect
import re
from collections.abc import Iterable
from functools import partial
from operator import attrgetter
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
_ALLOWED = ("---", "r--", "-w-", "rw-", "--x", "r-x", "-wx", "rwx")  # by prot
_start, _end = attrgetter("start"), attrgetter("end")
_from_hex = partial(int, base=16)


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
        return _ALLOWED.index(self.perms[:3])

    @property
    def shared(self) -> bool:
        return self.perms[3] == "s"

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


def permissions(prot: int, flags: int) -> str:
    """How /proc/PID/maps spells mmap's arguments."""
    allowed = _ALLOWED[prot & (PROT_READ | PROT_WRITE | PROT_EXEC)]
    return allowed + ("s" if flags & MAP_SHARED else "p")


def parse_mapping(line: str) -> Mapping:
    match = _LINE.fullmatch(line.strip())
    if not match or (inode := int(match[7])) >= 2**64:
        raise invalid(
            f"{quoted(line)} is not a line of /proc/PID/maps, such as"
            " '00400000-00452000 r-xp 00000000 08:02 173521 /usr/bin/worker'"
        )
    start, end, offset, major, minor = map(_from_hex, match.group(1, 2, 4, 5, 6))
    if start >= end:
        raise invalid(f"the mapping {start:x}-{end:x} does not end after it starts")
    return Mapping(start, end, match[3].lower(), offset, major, minor, inode, match[8] or "")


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


def _holds_functions(mapping: Mapping) -> bool:
    return mapping.executable and mapping.is_file


def _overlay(mappings: list[Mapping], new: Mapping, *, keep: bool = True) -> bool:
    """Cut the range of `new` out of a sorted list, and put `new` there if `keep`.

    Returns whether the list has changed.
    """
    if not mappings or mappings[-1].end <= new.start:  # as each line of /proc/PID/maps does
        if keep:
            mappings.append(new)
        return keep
    first = bisect.bisect_right(mappings, new.start, key=_end)
    last = bisect.bisect_left(mappings, new.end, key=_start)
    pieces = [new] if keep else []
    if first < last and (old := mappings[first]).start < new.start:
        pieces.insert(0, old.cut(old.start, new.start))
    if first < last and (old := mappings[last - 1]).end > new.end:
        pieces.append(old.cut(new.end, old.end))
    changed = mappings[first:last] != pieces
    mappings[first:last] = pieces
    return changed


class AddressSpace:
    """A process's mappings, by ascending address. Its threads share it."""

    def __init__(self, mappings: Iterable[Mapping] = ()) -> None:
        self.text: list[Mapping] = []  # those that can hold named functions
        self.text_version = object()  # another object whenever `text` changes
        self.build_ids: dict[str, bytes] = {}
        self.pinned_pages = 0
        self._all: list[Mapping] = []
        self._snapshot: tuple[Mapping, ...] | None = None
        self.add(mappings, replace=True)

    @property
    def mappings(self) -> tuple[Mapping, ...]:
        """The same object until the next change, so that a sample can keep those of its time."""
        if self._snapshot is None:
            self._snapshot = tuple(self._all)
        return self._snapshot

    def find(self, address: int) -> Mapping | None:
        at = bisect.bisect_right(self._all, address, key=_end)
        return self._all[at] if at < len(self._all) and self._all[at].start <= address else None

    def copy(self) -> "AddressSpace":
        child = AddressSpace()
        child._all, child.text = self._all.copy(), self.text.copy()
        child.build_ids = dict(self.build_ids)
        return child

    def add(self, new: Iterable[Mapping], *, replace: bool = False) -> None:
        """Map each over whatever was there, as MAP_FIXED does."""
        new = list(new)
        mappings = [] if replace else self._all
        # Each can split an old one in two. A refusal must leave everything as it was.
        if len(mappings) + 2 * len(new) > limits.MAPPINGS:
            mappings = mappings.copy()
        for mapping in new:
            _overlay(mappings, mapping)
        limits.check(len(mappings), limits.MAPPINGS, "mappings")
        self._all, self._snapshot = mappings, None
        if replace:
            text = [mapping for mapping in mappings if _holds_functions(mapping)]
            changed, self.text = text != self.text, text
        else:
            changes = [_overlay(self.text, one, keep=_holds_functions(one)) for one in new]
            changed = any(changes)
        if changed:
            self.text_version = object()

    def remove(self, mapping: Mapping) -> None:
        self.add([other for other in self._all if other != mapping], replace=True)
