"""The sampling buffer's bytes: a header, then entries of one size."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from perffs.abi.words import set_bits
from perffs.world.task import Task

_VERSION = 0x00010000
_HEADER = struct.Struct("<I4xQQQ24x")  # version, entry size, count, mask of recorded PMDs
_ENTRY = struct.Struct("<II4Q8x")  # ends in a period, which is never set


class Entry(NamedTuple):
    """perfmon_smpl_entry_t. The recorded PMDs follow it in the buffer."""

    pid: int
    cpu: int
    last_loaded: int
    timestamp: int
    ip: int
    overflowed: int


def entry_size(mask: int) -> int:
    return _ENTRY.size + 8 * mask.bit_count()


def page_align(size: int, page_size: int) -> int:
    return (size + page_size - 1) // page_size * page_size


def buffer_size(entries: int, mask: int, page_size: int) -> int:
    return page_align(_HEADER.size + entries * entry_size(mask), page_size)


class Buffer:
    """pfm_smpl_buffer_desc_t, and the memory that it describes."""

    def __init__(self, number: int, entries: int, mask: int, size: int) -> None:
        self.id = number
        self.entries = entries
        self.mask = mask
        self.recorded = set_bits(mask)
        self.size = size
        self.count = 0  # valid entries
        self.written = 0  # entries since creation; seeds the choice of each one's address
        self.references = 1  # contexts that write to it
        self.mapped = True
        self.queued_on: Task | None = None  # the task whose reaping frees it
        self._entry_size = entry_size(mask)
        self._data = bytearray(size)

    def put(self, index: int, entry: Entry, values: Sequence[int]) -> None:
        at = _HEADER.size + index * self._entry_size
        _ENTRY.pack_into(self._data, at, *entry)
        struct.pack_into(f"<{len(values)}Q", self._data, at + _ENTRY.size, *values)

    def contents(self) -> bytes:
        _HEADER.pack_into(self._data, 0, _VERSION, self._entry_size, self.count, self.mask)
        return bytes(self._data)

    def valid_entries(self) -> list[tuple[Entry, Sequence[int]]]:
        layout = struct.Struct(f"{_ENTRY.format}{len(self.recorded)}Q")
        data = self._data[_HEADER.size : _HEADER.size + self.count * layout.size]
        fixed = len(Entry._fields)
        return [(Entry(*words[:fixed]), words[fixed:]) for words in layout.iter_unpack(data)]
