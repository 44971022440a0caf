"""Records as JSON Lines, the format of `records` and `inject`."""

import struct
from typing import Any

import msgspec

from perffs.abi import constants as c
from perffs.abi.constants import RecordType
from perffs.abi.record_forms import U16, U32, U64
from perffs.abi.record_types import Item, Record
from perffs.abi.records import MAX_RECORD, Fields, Layout
from perffs.errors import invalid, unknown

_HEADER_KEYS = Record.__struct_fields__
_USER_MODE = (RecordType.SAMPLE, RecordType.MMAP, RecordType.MMAP2)
# JSON allows these in a string, but some readers of lines would split there.
_LINE_BREAKS = [(chr(code).encode(), b"\\u%04x" % code) for code in (0x85, 0x2028, 0x2029)]


def to_line(layout: Layout, record: bytes) -> bytes:
    line = msgspec.json.format(msgspec.json.encode(layout.decode(record)), indent=0)
    if not line.isascii():
        for raw, escaped in _LINE_BREAKS:
            line = line.replace(raw, escaped)
    return line + b"\n"


def from_line(layout: Layout, line: str, context: Fields) -> bytes:
    """Encode a line. `context` gives the ids, time and task that the line leaves out."""
    try:
        fields = msgspec.json.decode(line, type=dict[str, Any])
    except (msgspec.MsgspecError, RecursionError) as error:
        raise invalid(f"a record is one JSON object on a line: {error}") from None
    kind = _record_type(fields.get("type"))
    misc = fields.get("misc", c.MISC_USER if kind in _USER_MODE else 0)
    U16.check("misc", misc)
    if "build_id" in fields and kind == RecordType.MMAP2:
        misc |= c.MISC_MMAP_BUILD_ID
    trailer = fields.get("sample_id", {})
    if not isinstance(trailer, dict):
        raise invalid("sample_id must be an object")
    if trailer and kind == RecordType.SAMPLE:
        raise invalid("a SAMPLE has no sample_id trailer")
    body: Fields = {key: value for key, value in fields.items() if key not in _HEADER_KEYS}
    body = _completed(layout.items(kind, misc), body, context, "this event's record")
    trailer = _completed(layout.trailer, trailer, context, "this event's sample_id")
    try:
        record = layout.encode(kind, misc, body, trailer)
    except (struct.error, TypeError, ValueError, KeyError, AttributeError) as error:
        raise invalid(
            f"a field is malformed, or the record is past {MAX_RECORD} bytes: {error}"
        ) from None
    if fields.get("size", len(record)) != len(record):
        raise invalid(f"these fields make a record of size {len(record)}; correct or omit size")
    return record


def _record_type(name: object) -> int:
    if isinstance(name, str):
        key = name.upper().removeprefix("PERF_RECORD_")
        if key not in RecordType.__members__:
            raise unknown("record type", name, RecordType.__members__)
        return RecordType[key]
    if name is None:
        raise invalid('a record needs a type, such as "SAMPLE"')
    return U32.check("type", name)


def _completed(items: tuple[Item, ...], given: Fields, context: Fields, what: str) -> Fields:
    """Check the fields that a line gives, and fill in the others from `context`."""
    forms = {item.name: item.form for item in items}
    counts = [item.count_name for item in items if item.count_name]  # encoding works these out
    if "identifier" in forms:
        forms.setdefault("id", U64)
    for name, value in given.items():
        if name in forms:
            forms[name].check(name, value)
        elif name not in counts:
            raise unknown(f"field of {what}:", name, forms)
    same_id = {"identifier": given["id"]} if "id" in given else {}
    return {**context, **same_id, **given}
