"""perf.data in file mode. It has feature sections only to describe tracepoints."""

import struct
from collections.abc import Mapping, Sequence

from perffs.abi import tracepoints as tp
from perffs.abi.attr import Attr
from perffs.abi.constants import STRUCT_ORDER, ByteOrder

_MAGIC = int.from_bytes(b"PERFILE2", "little")
_HEADER_BYTES = 104
_ATTR_BYTES = 128  # perf 6.1 rejects a larger attr; later versions take this one
_ENTRY_BYTES = _ATTR_BYTES + 16
_FINISHED_ROUND, _AUXTRACE_INFO, _AUXTRACE = 68, 70, 71
_TRACING_DATA, _HOSTNAME, _NRCPUS = 1, 3, 7

Features = Mapping[int, bytes]  # each section, by its bit in the header


def header(
    events: Sequence[tuple[int, Attr]], data_size: int, order: ByteOrder, features: Features
) -> bytes:
    """All that comes before the records, for events given as (id, attr)."""
    prefix = STRUCT_ORDER[order]
    attrs_at = _HEADER_BYTES + 8 * len(events)
    attrs_size = _ENTRY_BYTES * len(events)
    sections = (attrs_at, attrs_size, attrs_at + attrs_size, data_size)
    bits = sum(1 << bit for bit in features)
    parts = [
        struct.pack(prefix + "7Q16xQ24x", _MAGIC, _HEADER_BYTES, _ENTRY_BYTES, *sections, bits)
    ]
    parts += [struct.pack(prefix + "Q", event_id) for event_id, _ in events]
    parts += [
        attr.pack(order, _ATTR_BYTES) + struct.pack(prefix + "QQ", _HEADER_BYTES + 8 * index, 8)
        for index, (_, attr) in enumerate(events)
    ]
    return b"".join(parts)


def trailer(features: Features, start: int, order: ByteOrder) -> bytes:
    """All that comes after the records, which end at the offset `start`."""
    sections = [features[bit] for bit in sorted(features)]
    table, at = [], start + 16 * len(sections)
    for section in sections:
        table.append(struct.pack(STRUCT_ORDER[order] + "QQ", at, len(section)))
        at += len(section)
    return b"".join(table + sections)


def tracepoint_features(cpus: int, page_size: int, order: ByteOrder) -> Features:
    """perf needs the host name's bit to make out the others in a file of the other byte order."""
    prefix = STRUCT_ORDER[order]
    return {
        _TRACING_DATA: _tracing_data(page_size, order),
        _HOSTNAME: struct.pack(prefix + "I64s", 64, b"perffs"),
        _NRCPUS: struct.pack(prefix + "II", cpus, cpus),
    }


def _tracing_data(page_size: int, order: ByteOrder) -> bytes:
    """The files of tracefs, as perf's tracing_data_get lays them out."""

    def number(code: str, value: int) -> bytes:
        return struct.pack(STRUCT_ORDER[order] + code, value)

    def file(text: str) -> bytes:
        return number("Q", len(text)) + text.encode()

    parts = [
        b"\x17\x08\x44tracing0.6\0" + bytes([order == "big", 8]) + number("I", page_size),
        b"header_page\0" + file(tp.header_page(page_size)),
        b"header_event\0" + file(tp.HEADER_EVENT),
        number("I", 0),  # ftrace's own events
        number("I", 1) + tp.SYSTEM.encode() + b"\0" + number("I", len(tp.BY_ID)),
        *(file(one.format()) for one in tp.BY_ID.values()),
        number("I", 0) + number("I", 0) + file(""),  # kallsyms, printk formats, command names
    ]
    return b"".join(parts)


def auxtrace_info(kind: int, words: Sequence[int], order: ByteOrder) -> bytes:
    """Tells perf which of its decoders a trace needs, and with which settings."""
    layout = f"{STRUCT_ORDER[order]}IHHI4x{len(words)}Q"
    return struct.pack(layout, _AUXTRACE_INFO, 0, struct.calcsize(layout), kind, *words)


def auxtrace(trace: bytes, offset: int, tid: int, cpu: int, order: ByteOrder) -> bytes:
    """A piece of an AUX area, padded to whole words, after a record that describes it."""
    trace += bytes(-len(trace) % 8)
    layout = STRUCT_ORDER[order] + "IHHQQ8x4xii4x"
    size = struct.calcsize(layout)
    return struct.pack(layout, _AUXTRACE, 0, size, len(trace), offset, tid, cpu) + trace


def filler(order: ByteOrder) -> bytes:
    """A record that says nothing, since perf takes a file with none for an unfinished one."""
    return struct.pack(STRUCT_ORDER[order] + "IHH", _FINISHED_ROUND, 0, 8)
