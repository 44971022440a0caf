"""Ring records: bytes to and from dictionaries keyed by the uapi field names.

`record_types` declares what each record holds. A `Layout` narrows that to the fields which one
attr selects, and encodes them.
"""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

from perffs.abi import constants as c
from perffs.abi import record_types
from perffs.abi.attr import Attr
from perffs.abi.constants import RecordType
from perffs.abi.record_forms import Cursor, Number, Shape
from perffs.abi.record_types import Item

Fields = Mapping[str, Any]
_Packer = Callable[[Fields], bytes]

MAX_RECORD = 0xFFF8
HEADER_BYTES = 8
_SIZE_BYTES = (6, 7)  # where struct perf_event_header keeps `size`


class Layout:
    """The record formats that one attr selects."""

    def __init__(
        self,
        sample_type: int,
        read_format: int,
        sample_id_all: bool,
        regs: tuple[int, int],
        order: c.ByteOrder,
        hw_index: bool = False,
    ) -> None:
        self.read_format = read_format
        self.byte_order = order
        self.order = c.STRUCT_ORDER[order]
        self._shape = Shape(self.order, read_format, *regs, hw_index)
        self.sample = record_types.selected(record_types.Sample, sample_type)
        trailer_type = sample_type if sample_id_all else 0
        self.trailer = record_types.selected(record_types.SampleId, trailer_type)
        self.trailer_size = _fixed_size(self.trailer)
        self.lost_size = (
            HEADER_BYTES + _fixed_size(self.items(RecordType.LOST, 0)) + self.trailer_size
        )
        self.time_offset = self._offset("time")
        self.period_offset = self._offset("period")
        self.word = struct.Struct(self.order + "Q")
        self._header = struct.Struct(self.order + "IHH")
        self._trailer_packers = self._packers(self.trailer)
        self._body_packers: dict[tuple[int, bool], list[_Packer]] = {}

    def _offset(self, wanted: str) -> int | None:
        """Where one of the leading, fixed-size fields lies in a sample."""
        names = [item.name for item in self.sample]
        if wanted not in names:
            return None
        return HEADER_BYTES + _fixed_size(self.sample[: names.index(wanted)])

    def items(self, kind: int, misc: int) -> tuple[Item, ...]:
        """The fields between the header and the trailer."""
        if kind == RecordType.SAMPLE:
            return self.sample
        return record_types.body(kind, bool(misc & c.MISC_MMAP_BUILD_ID))

    def pack_words(self, words: list[int]) -> bytes:
        return self._shape.pack_words(words)

    def encode(self, kind: int, misc: int, fields: Fields, sample_id: Fields) -> bytes:
        """One whole record. A field that is not given is zero or empty."""
        key = (kind, bool(misc & c.MISC_MMAP_BUILD_ID))
        packers = self._body_packers.get(key)
        if packers is None:
            packers = self._packers(self.items(kind, misc))
            if kind in record_types.BY_KIND:  # `inject` may try any number of other kinds
                self._body_packers[key] = packers
        parts = [pack(fields) for pack in packers]
        if kind != RecordType.SAMPLE:
            parts += [pack(sample_id) for pack in self._trailer_packers]
        body = b"".join(parts)
        return self._header.pack(kind, misc, HEADER_BYTES + len(body)) + body

    def _packers(self, items: Sequence[Item]) -> list[_Packer]:
        """One for each variable field, and one for each run of numbers: this path is hot."""
        packers: list[_Packer] = []
        for are_numbers, run in groupby(items, lambda item: isinstance(item.form, Number)):
            if are_numbers:
                packers.append(self._pack_numbers(list(run)))
            else:
                packers += map(self._pack_variable, run)
        return packers

    def _pack_numbers(self, items: Sequence[Item]) -> _Packer:
        pack = struct.Struct(self.order + _codes(items)).pack
        names = [item.name for item in items]
        return lambda fields: pack(*[fields.get(name, 0) for name in names])

    def _pack_variable(self, item: Item) -> _Packer:
        return lambda fields: item.form.pack(self._shape, fields.get(item.name))

    def decode(self, record: bytes) -> dict[str, Any]:
        """One whole record, as a line of `records` shows it."""
        kind, misc, size = self._header.unpack_from(record)
        end = size if kind == RecordType.SAMPLE else size - self.trailer_size
        name = RecordType(kind).name if kind in record_types.BY_KIND else kind
        fields = {"type": name, "misc": misc, "size": size}
        fields |= self._unpack(self.items(kind, misc), record[HEADER_BYTES:end])
        if end < size:
            fields["sample_id"] = self._unpack(self.trailer, record[end:size])
        return fields

    def _unpack(self, items: Sequence[Item], data: bytes) -> dict[str, Any]:
        cursor = Cursor(data, self.order)
        fields: dict[str, Any] = {}
        for name, form, count_name in items:
            value = form.take(self._shape, cursor)
            if count_name:
                fields[count_name] = form.count(value)
            fields[name] = value
        if "identifier" in fields:
            fields.setdefault("id", fields["identifier"])  # the header calls both fields `id`
        fields.pop(record_types.PADDING, None)
        return fields


def _codes(items: Sequence[Item]) -> str:
    return "".join(item.form.code for item in items if isinstance(item.form, Number))


def _fixed_size(items: Sequence[Item]) -> int:
    return struct.calcsize("=" + _codes(items))


_shared_layout = lru_cache(maxsize=256)(Layout)


def layout_of(attr: Attr, order: c.ByteOrder) -> Layout:
    regs = (attr.sample_regs_user.bit_count(), attr.sample_regs_intr.bit_count())
    hw_index = bool(attr.branch_sample_type & c.BRANCH_BITS["hw_index"])
    trailer = bool(attr.sample_id_all)
    return _shared_layout(attr.sample_type, attr.read_format, trailer, regs, order, hw_index)


def record_size(data: bytes, at: int, order: c.ByteOrder) -> int:
    return int.from_bytes(data[at + 6 : at + 8], order)


def split(data: bytes, order: c.ByteOrder) -> Iterator[bytes]:
    """The whole records at the start of `data`."""
    at = 0
    while HEADER_BYTES <= (size := record_size(data, at, order)) <= len(data) - at:
        yield data[at : at + size]
        at += size


def whole_length(data: bytes, order: c.ByteOrder) -> int:
    """How many bytes at the start of `data` are whole records."""
    size = record_size(data, 0, order)
    if not HEADER_BYTES <= size <= len(data):
        return 0
    end = _records_of_one_size(data, size) * size
    while HEADER_BYTES <= (size := record_size(data, end, order)) <= len(data) - end:
        end += size
    return end


def _records_of_one_size(data: bytes, size: int) -> int:
    """How many records at the start of `data` have the size of the first.

    Records mostly come in long runs of one size. A slice with that stride picks the same byte of
    every header's size field, so the run is measured without a loop in Python.
    """
    most = len(data) // size
    matching = []
    for at in _SIZE_BYTES:
        column = data[at : most * size : size]
        matching.append(most - len(column.lstrip(column[:1])))
    return min(matching)
