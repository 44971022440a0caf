"""struct read_format: what read(2) returns, and what samples and READ records embed."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from perffs.abi import constants as c
from perffs.text import U64

_TIMES = (
    (c.FORMAT_TOTAL_TIME_ENABLED, "time_enabled"),
    (c.FORMAT_TOTAL_TIME_RUNNING, "time_running"),
)
_PER_EVENT = ((c.FORMAT_ID, "id"), (c.FORMAT_LOST, "lost"))


class Reading(NamedTuple):
    value: int
    time_enabled: int
    time_running: int
    id: int
    lost: int


def _names(read_format: int, fields: Sequence[tuple[int, str]]) -> list[str]:
    return [name for bit, name in fields if read_format & bit]


@functools.lru_cache(maxsize=256)
def read_size(read_format: int, members: int) -> int:
    times = len(_names(read_format, _TIMES))
    each = 1 + len(_names(read_format, _PER_EVENT))
    if read_format & c.FORMAT_GROUP:
        return 8 * (1 + times + members * each)  # the first word is `nr`
    return 8 * (times + each)


def to_fields(read_format: int, group: Sequence[Reading]) -> dict[str, Any]:
    """The fields by their uapi names. The first reading is the leader's, or the only one."""
    times = {name: getattr(group[0], name) for name in _names(read_format, _TIMES)}
    extras = _names(read_format, _PER_EVENT)
    if not read_format & c.FORMAT_GROUP:
        return {"value": group[0].value, **times, **{n: getattr(group[0], n) for n in extras}}
    values = [{name: getattr(one, name) for name in ("value", *extras)} for one in group]
    return {"nr": len(group), **times, "values": values}


@functools.lru_cache(maxsize=256)
def word_sources(read_format: int, members: int) -> list[tuple[int, int]]:
    """For each word, apart from a group's `nr`: which reading holds it, and at which index."""
    # Encode readings whose fields are numbered in turn, so that each word tells where it is from.
    width = len(Reading._fields)
    places = [Reading(*range(at, at + width)) for at in range(0, members * width, width)]
    words = to_words(read_format, to_fields(read_format, places))
    if read_format & c.FORMAT_GROUP:
        del words[0]
    return [divmod(word, width) for word in words]


def to_words(read_format: int, fields: Mapping[str, Any]) -> list[int]:
    """The inverse of `from_words`. Missing fields are 0."""
    times, extras = _names(read_format, _TIMES), _names(read_format, _PER_EVENT)
    if not read_format & c.FORMAT_GROUP:
        return [fields.get(name, 0) & U64 for name in ("value", *times, *extras)]
    values = fields.get("values", [])
    words = [len(values), *(fields.get(name, 0) for name in times)]
    words += [one.get(name, 0) for one in values for name in ("value", *extras)]
    return [word & U64 for word in words]


def from_words(read_format: int, word: Callable[[], int]) -> dict[str, Any]:
    """Decode from a source of 64-bit words."""
    times, extras = _names(read_format, _TIMES), _names(read_format, _PER_EVENT)
    if not read_format & c.FORMAT_GROUP:
        return {name: word() for name in ("value", *times, *extras)}
    fields: dict[str, Any] = {name: word() for name in ("nr", *times)}
    fields["values"] = [{n: word() for n in ("value", *extras)} for _ in range(fields["nr"])]
    return fields
