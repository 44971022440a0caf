"""Python values, spelled as the tree reads them, and the tree's text as Python values."""

import enum
import json
import math
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

from perffs.text import encode

Duration = str | int | timedelta
TreePath = str | os.PathLike[str]

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)|0x[0-9a-f]+")


def word(value: object) -> str:
    """True is 1, a timedelta is nanoseconds, and a collection is joined by commas."""
    if isinstance(value, bool | enum.IntEnum | enum.IntFlag):
        return str(int(value))
    if isinstance(value, timedelta):
        return str(value // timedelta(microseconds=1) * 1000)
    if isinstance(value, bytes):
        return os.fsdecode(value)
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        return ",".join(map(word, value))
    return str(value)


def seconds(timeout: float | None) -> float | None:
    if timeout is None:
        return None
    if math.isnan(float(timeout)):
        raise ValueError("a timeout cannot be NaN")
    return float(timeout)


def pairs(fields: Mapping[str, object]) -> str:
    """`key=value` words, without the keys that are None."""
    given = (f"{key}={word(value)}" for key, value in fields.items() if value is not None)
    return require_one_line(shlex.join(given))


def require_one_line(text: str) -> str:
    """A second line would be a second request."""
    if "\n" in text or "\r" in text:
        raise ValueError(f"a request is one line, and this has a line break: {text!r}")
    return text


def content(value: object) -> bytes:
    """What a write holds. A list or an iterator gives a line for each item."""
    items: Iterable[object] = value if isinstance(value, list | tuple | Iterator) else [value]
    return encode("\n".join(map(word, items)))


def json_line(fields: Mapping[str, object]) -> bytes:
    return json.dumps(fields, default=_jsonable).encode()


def _jsonable(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Fraction):
        return str(Decimal(value.numerator) / value.denominator)
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, Decimal | os.PathLike):
        return str(value)
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"the tree cannot take a {type(value).__name__}: {value!r}")


def parse_key_values(text: str) -> dict[str, int | str]:
    lines = (line.partition(" ") for line in text.splitlines())
    return {key: int(value, 0) if _NUMBER.fullmatch(value) else value for key, _, value in lines}
