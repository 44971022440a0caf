"""Records as JSON Lines, the format of `records` and `inject`."""

import struct
from typing import Any

import msgspec

from perffs.abi import constants as c
from perffs.abi.constants import RecordType
from perffs.abi.records import DERIVED, MAX_RECORD, Fields, Item, Layout
from perffs.errors import invalid, quoted, unknown

_HEADER_KEYS = ("type", "misc", "size", "sample_id")
_USER_MODE = (RecordType.SAMPLE, RecordType.MMAP, RecordType.MMAP2)
# JSON allows these in a string, but some readers of lines would split there.
_LINE_BREAKS = [(chr(code).encode(), b"\\u%04x" % code) for code in (0x85, 0x2028, 0x2029)]
_JSON_TYPES: dict[str, type] = {
    "string": str,
    "raw": str,
    "rest": str,
    "build_id": str,
    "callchain": list,
    "namespaces": list,
    "read": dict,
    "regs": dict,
    "stack": dict,
}


def to_line(layout: Layout, record: bytes) -> bytes:
    line = msgspec.json.format(msgspec.json.encode(layout.decode(record)), indent=0)
    for raw, escaped in () if line.isascii() else _LINE_BREAKS:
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
    _check_value("misc", "H", misc)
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
    return int(_check_value("type", "I", name))


def _check_value(name: str, form: str, value: Any) -> Any:
    if form in _JSON_TYPES:
        if not isinstance(value, _JSON_TYPES[form]):
            raise invalid(f"{name} must be a {_JSON_TYPES[form].__name__}")
        if form == "build_id" and len(str(value)) > 40:
            raise invalid("a build_id has at most 20 bytes")
    elif type(value) is not int or not 0 <= value < 1 << 8 * struct.calcsize(form):
        bits = 8 * struct.calcsize(form)
        raise invalid(f"{name} must be an unsigned {bits}-bit number, not {quoted(str(value))}")
    return value


def _completed(items: tuple[Item, ...], given: Fields, context: Fields, what: str) -> Fields:
    forms = dict(items)
    derived = [DERIVED[name] for name in forms if name in DERIVED]
    if "identifier" in forms:
        forms.setdefault("id", "Q")
    for name, value in given.items():
        if name in forms:
            _check_value(name, forms[name], value)
        elif name not in derived:
            raise unknown(f"field of {what}:", name, forms)
    same_id = {"identifier": given["id"]} if "id" in given else {}
    return {**context, **same_id, **given}
