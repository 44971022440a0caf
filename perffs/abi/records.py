"""Ring records: bytes to and from dictionaries keyed by the uapi field names."""

import struct
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from perffs.abi import constants as c
from perffs.abi import readformat
from perffs.abi.attr import Attr
from perffs.abi.constants import RecordType
from perffs.text import encode

Fields = Mapping[str, Any]
# A name and a struct code, or the name of a variable-length form that `Layout` knows.
Item = tuple[str, str]

MAX_RECORD = 0xFFF8
HEADER_BYTES = 8


def _items(text: str) -> tuple[Item, ...]:
    parts = (word.partition(":") for word in text.split())
    return tuple((name, form or "Q") for name, _, form in parts)


_TASK = "pid:I ppid:I tid:I ptid:I time"
_MMAP = "pid:I tid:I addr len pgoff"
_BODIES = {
    kind: _items(text)
    for kind, text in {
        RecordType.MMAP: f"{_MMAP} filename:string",
        RecordType.LOST: "id lost",
        RecordType.COMM: "pid:I tid:I comm:string",
        RecordType.EXIT: _TASK,
        RecordType.THROTTLE: "time id stream_id",
        RecordType.UNTHROTTLE: "time id stream_id",
        RecordType.FORK: _TASK,
        RecordType.READ: "pid:I tid:I values:read",
        RecordType.MMAP2: f"{_MMAP} maj:I min:I ino ino_generation prot:I flags:I filename:string",
        RecordType.AUX: "aux_offset aux_size flags",
        RecordType.ITRACE_START: "pid:I tid:I",
        RecordType.LOST_SAMPLES: "lost",
        RecordType.SWITCH: "",
        RecordType.SWITCH_CPU_WIDE: "next_prev_pid:I next_prev_tid:I",
        RecordType.NAMESPACES: "pid:I tid:I namespaces:namespaces",
        RecordType.KSYMBOL: "addr len:I ksym_type:H flags:H name:string",
        RecordType.BPF_EVENT: "bpf_type:H flags:H id:I tag",
        RecordType.CGROUP: "id path:string",
        RecordType.AUX_OUTPUT_HW_ID: "hw_id",
    }.items()
}
_MMAP2_BUILD_ID = _items(f"{_MMAP} build_id:build_id prot:I flags:I filename:string")
_OPAQUE = _items("data:rest")

# Field order is not bit order.
_SAMPLE = {
    c.SAMPLE_IDENTIFIER: "identifier",
    c.SAMPLE_IP: "ip",
    c.SAMPLE_TID: "pid:I tid:I",
    c.SAMPLE_TIME: "time",
    c.SAMPLE_ADDR: "addr",
    c.SAMPLE_ID: "id",
    c.SAMPLE_STREAM_ID: "stream_id",
    c.SAMPLE_CPU: "cpu:I res:I",
    c.SAMPLE_PERIOD: "period",
    c.SAMPLE_READ: "values:read",
    c.SAMPLE_CALLCHAIN: "ips:callchain",
    c.SAMPLE_RAW: "raw:raw",
    c.SAMPLE_REGS_USER: "regs_user:regs",
    c.SAMPLE_STACK_USER: "stack_user:stack",
    c.SAMPLE_WEIGHT | c.SAMPLE_WEIGHT_STRUCT: "weight",
    c.SAMPLE_DATA_SRC: "data_src",
    c.SAMPLE_TRANSACTION: "transaction",
    c.SAMPLE_REGS_INTR: "regs_intr:regs",
    c.SAMPLE_PHYS_ADDR: "phys_addr",
    c.SAMPLE_CGROUP: "cgroup",
    c.SAMPLE_DATA_PAGE_SIZE: "data_page_size",
    c.SAMPLE_CODE_PAGE_SIZE: "code_page_size",
}
_TRAILER = (
    c.SAMPLE_TID,
    c.SAMPLE_TIME,
    c.SAMPLE_ID,
    c.SAMPLE_STREAM_ID,
    c.SAMPLE_CPU,
    c.SAMPLE_IDENTIFIER,
)
# Fields that repeat what another one says. Decoding adds them; encoding works them out.
DERIVED = {"ips": "nr", "namespaces": "nr_namespaces", "build_id": "build_id_size"}


def _padded(data: bytes, before: int = 0) -> bytes:
    return data + bytes(-(before + len(data)) % 8)


class _Cursor:
    def __init__(self, data: bytes, order: str) -> None:
        self.data, self.order, self.at = data, order, 0

    def take(self, form: str) -> tuple[Any, ...]:
        values = struct.unpack_from(self.order + form, self.data, self.at)
        self.at += struct.calcsize(self.order + form)
        return values

    def word(self) -> int:
        return int(self.take("Q")[0])

    def rest(self) -> bytes:
        return self.data[self.at :]


class Layout:
    """The record formats that one attr selects."""

    def __init__(
        self,
        sample_type: int,
        read_format: int,
        sample_id_all: bool,
        regs: tuple[int, int],
        order: c.ByteOrder,
    ) -> None:
        self.read_format = read_format
        self.byte_order = order
        self.order = c.STRUCT_ORDER[order]
        self.register_counts = {"regs_user": regs[0], "regs_intr": regs[1]}
        self.sample = _items(" ".join(text for bit, text in _SAMPLE.items() if sample_type & bit))
        chosen = [_SAMPLE[bit] for bit in _TRAILER if sample_id_all and sample_type & bit]
        self.trailer = _items(" ".join(chosen))
        self.trailer_size = 8 * len(chosen)
        self.lost_size = 24 + self.trailer_size
        self.time_offset = self._offset("time")
        self.period_offset = self._offset("period")
        self.word = struct.Struct(self.order + "Q")

    def _offset(self, wanted: str) -> int | None:
        """Where one of the leading, fixed-size fields lies in a sample."""
        names = [name for name, _ in self.sample]
        if wanted not in names:
            return None
        before = "".join(form for _, form in self.sample[: names.index(wanted)])
        return HEADER_BYTES + struct.calcsize("=" + before)

    def items(self, kind: int, misc: int) -> tuple[Item, ...]:
        if kind == RecordType.SAMPLE:
            return self.sample
        if kind == RecordType.MMAP2 and misc & c.MISC_MMAP_BUILD_ID:
            return _MMAP2_BUILD_ID
        return _BODIES.get(kind, _OPAQUE)  # type: ignore[call-overload,no-any-return]

    def pack_words(self, words: list[int]) -> bytes:
        return struct.pack(f"{self.order}{len(words)}Q", *words)

    def encode(self, kind: int, misc: int, fields: Fields, sample_id: Fields) -> bytes:
        """One whole record. A field that is not given is zero or empty."""
        body = self._pack(self.items(kind, misc), fields)
        if kind != RecordType.SAMPLE:
            body += self._pack(self.trailer, sample_id)
        return struct.pack(self.order + "IHH", kind, misc, HEADER_BYTES + len(body)) + body

    def _pack(self, items: tuple[Item, ...], fields: Fields) -> bytes:
        order = self.order
        return b"".join(
            [
                struct.pack(order + form, fields.get(name, 0))
                if len(form) == 1
                else self._pack_variable(name, form, fields.get(name))
                for name, form in items
            ]
        )

    def _pack_variable(self, name: str, form: str, value: Any) -> bytes:
        match form:
            case "string":
                return _padded(encode(value or "") + b"\0")
            case "callchain":
                return self.pack_words([len(value or ()), *(value or ())])
            case "read":
                return self.pack_words(readformat.to_words(self.read_format, value or {}))
            case "namespaces":
                links = [link[key] for link in value or () for key in ("dev", "inode")]
                return self.pack_words([len(links) // 2, *links])
            case "regs":
                if not value or not value["abi"]:
                    return bytes(8)
                count = self.register_counts[name]
                return struct.pack(f"{self.order}{1 + count}Q", value["abi"], *value["regs"])
            case "stack":
                data = _padded(bytes.fromhex(value["data"])) if value else b""
                if not data:
                    return bytes(8)
                return self.word.pack(len(data)) + data + self.word.pack(value["dyn_size"])
        data = bytes.fromhex(value or "")
        if form == "build_id":
            return struct.pack("B3x20s", len(data), data)
        if form == "raw":
            data = _padded(data, before=4)
            return struct.pack(self.order + "I", len(data)) + data
        return _padded(data)

    def decode(self, record: bytes) -> dict[str, Any]:
        """One whole record, as a line of `records` shows it."""
        kind, misc, size = struct.unpack_from(self.order + "IHH", record)
        end = size if kind == RecordType.SAMPLE else size - self.trailer_size
        known = kind == RecordType.SAMPLE or kind in _BODIES
        fields = {"type": RecordType(kind).name if known else kind, "misc": misc, "size": size}
        fields |= self._unpack(self.items(kind, misc), record[HEADER_BYTES:end])
        if end < size:
            fields["sample_id"] = self._unpack(self.trailer, record[end:size])
        return fields

    def _unpack(self, items: tuple[Item, ...], data: bytes) -> dict[str, Any]:
        cursor = _Cursor(data, self.order)
        fields: dict[str, Any] = {}
        for name, form in items:
            value = cursor.take(form)[0] if len(form) == 1 else self._take(name, form, cursor)
            if name in DERIVED:
                fields[DERIVED[name]] = len(value) // 2 if form == "build_id" else len(value)
            fields[name] = value
        if "identifier" in fields:
            fields.setdefault("id", fields["identifier"])  # the header calls both fields `id`
        fields.pop("res", None)
        return fields

    def _take(self, name: str, form: str, cursor: _Cursor) -> Any:
        match form:
            case "string":
                return cursor.rest().partition(b"\0")[0].decode(errors="replace")
            case "callchain":
                return list(cursor.take(f"{cursor.word()}Q"))
            case "read":
                return readformat.from_words(self.read_format, cursor.word)
            case "namespaces":
                count = cursor.word()
                return [{"dev": cursor.word(), "inode": cursor.word()} for _ in range(count)]
            case "regs":
                abi = cursor.word()
                count = self.register_counts[name] if abi else 0
                return {"abi": abi, "regs": list(cursor.take(f"{count}Q"))}
            case "stack":
                size = cursor.word()
                data, used = cursor.take(f"{size}sQ") if size else (b"", 0)
                return {"size": size, "data": data.hex(), "dyn_size": used}
            case "build_id":
                size, data = cursor.take("B3x20s")
                return data[:size].hex()
            case "raw":
                return cursor.take(f"{cursor.take('I')[0]}s")[0].hex()
        return cursor.rest().hex()


_shared_layout = lru_cache(maxsize=256)(Layout)


def layout_of(attr: Attr, order: c.ByteOrder) -> Layout:
    regs = (attr.sample_regs_user.bit_count(), attr.sample_regs_intr.bit_count())
    return _shared_layout(attr.sample_type, attr.read_format, bool(attr.sample_id_all), regs, order)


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
    # Records mostly come in runs of one size, which two strided slices confirm without a walk.
    count = len(data) // size
    run = min(
        count - len(data[at : count * size : size].lstrip(data[at : at + 1])) for at in (6, 7)
    )
    end = run * size
    while HEADER_BYTES <= (size := record_size(data, end, order)) <= len(data) - end:
        end += size
    return end
