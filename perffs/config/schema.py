"""TOML to typed data, with one message that names the file and the key when it is wrong."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
import tomli

from perffs import limits, text
from perffs.errors import BadSetting, PerfError, StartError, invalid, quoted

T = TypeVar("T")
FORMAT = 1

# The parser's time is quadratic in the parts of a dotted key, so it must not meet a long one.
_LONG_DOTTED_KEY = re.compile(r"""\.(?:[ \t]*+(?:[\w-]++|"[^\n.]*"|'[^\n.]*')[ \t]*+\.){200}""")


class Table(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The base of every TOML table."""


def spelled(value: object) -> str:
    """A number's text, whether the file quoted it or not."""
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal | str):
        raise invalid(f"expected a number, not {quoted(str(value))}")
    if isinstance(value, int) and value.bit_length() > 4 * limits.NUMBER_CHARS:
        raise invalid(f"a number is past the limit of {limits.NUMBER_CHARS} characters")
    return str(value)


class Scalar(int):
    """An integer that a file may spell in several ways."""

    @staticmethod
    def parse(spelling: str) -> int:
        raise NotImplementedError

    @classmethod
    def load(cls, value: object) -> Self:
        return cls(cls.parse(spelled(value)))


class Number(Scalar):
    parse = staticmethod(lambda spelling: text.parse_int(spelling, "the value"))


class Size(Scalar):
    parse = staticmethod(lambda spelling: text.parse_size(spelling, "a size"))


class Rate(Scalar):
    parse = staticmethod(lambda spelling: text.parse_fixed(spelling, "a rate"))


class Share(Scalar):
    parse = staticmethod(lambda spelling: text.parse_share(spelling, "a share of time"))


class Duration(Scalar):
    parse = staticmethod(lambda spelling: text.parse_duration(spelling))

    @classmethod
    def load(cls, value: object) -> Self:
        if isinstance(value, Decimal | float) and "E" not in str(value).upper():
            raise invalid(f'{value} has no unit; write "{value}s" or "{value}ms", or whole ns')
        return super().load(value)


class Text(str):
    """What a write holds. A number or a boolean may stand for its text."""

    @classmethod
    def load(cls, value: object) -> Self:
        return cls(int(value) if isinstance(value, bool) else spelled(value))


class Lines(list[str]):
    """A list of lines, or one string that holds them."""

    @classmethod
    def load(cls, value: object) -> Self:
        parts = [value] if isinstance(value, str) else value
        if not isinstance(parts, list) or not all(isinstance(part, str) for part in parts):
            raise invalid("expected a list of strings, or one string of lines")
        return cls(text.clean_lines(text.encode("\n".join(parts))))


class Keyed(dict[str, T]):
    """A table with free keys. Unlike msgspec's own, its errors name the key."""

    @staticmethod
    def item(value: object) -> T:
        raise NotImplementedError

    @classmethod
    def load(cls, value: object) -> Self:
        if not isinstance(value, dict):
            raise invalid(f"expected a table, not {quoted(str(value))}")
        table = {}
        for key, item in value.items():
            try:
                table[key] = cls.item(item)
            except PerfError as error:
                raise invalid(f"{key}: {error.reason}") from None
        return cls(table)


class Rates(Keyed[int]):
    item = staticmethod(Rate.load)


class Numbers(Keyed[int]):
    item = staticmethod(Number.load)


class Strings(Keyed[str]):
    @staticmethod
    def item(value: object) -> str:
        if isinstance(value, dict):
            raise invalid('expected a string; quote a key that has a dot, as in "read.scale"')
        return spelled(value)


@contextmanager
def located(source: str, key: str) -> Iterator[None]:
    """Turn a refusal into the message of a bad file."""
    try:
        yield
    except PerfError as error:
        raise BadSetting(source, key, error.reason, error.code) from None


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
        if len(data) > limits.FILE_BYTES:
            raise StartError(f"{path}: the file is past the limit of {limits.FILE_BYTES} bytes")
        return data.decode(json.detect_encoding(data))  # UTF-8, -16 or -32, with a BOM or none
    except OSError as error:
        raise StartError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        encoding = error.encoding.upper()
        raise StartError(f"{path}: line {line} is not {encoding}; save the file as UTF-8") from None


def _check_nesting(value: object, depth: int = 0) -> None:
    if depth > limits.NESTING:
        raise RecursionError
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_nesting(item, depth + 1)


def parse_toml(content: str, source: str) -> dict[str, Any]:
    content = re.sub("\r+\n?", "\n", content)
    try:
        if _LONG_DOTTED_KEY.search(content):
            raise RecursionError
        data = tomli.loads(content, parse_float=Decimal)
        _check_nesting(data)
    except RecursionError:
        raise StartError(f"{source}: nesting is past the limit of {limits.NESTING}") from None
    except tomli.TOMLDecodeError as error:
        lines = content.rstrip().split("\n")
        line = lines[min(error.lineno, len(lines)) - 1]  # the end of the file is on its last line
        raise StartError(f"{source}: not valid TOML: {error}: {quoted(line.strip())}") from None
    except (ValueError, ArithmeticError):
        raise StartError(
            f"{source}: a number is past the limit of {limits.NUMBER_CHARS} characters"
        ) from None
    version = data.get("format", FORMAT)
    if str(version).strip() != str(FORMAT):
        raise BadSetting(source, "format", f"this perffs reads format {FORMAT}, not {version!r}")
    return data


def _load_custom(kind: type, value: object) -> object:
    load: Callable[[object], object] = kind.load  # type: ignore[attr-defined]
    try:
        return load(value)
    except PerfError as error:
        raise ValueError(error.reason) from error  # the kind of error that msgspec expects


def _typed(data: object, kind: type[T]) -> T:
    return msgspec.convert(data, kind, dec_hook=_load_custom, strict=False)


def convert(data: dict[str, Any], kind: type[T], source: str) -> T:
    try:
        return _typed(data, kind)
    except msgspec.ValidationError:
        from perffs.config.mistakes import first_mistake

        raise BadSetting(source, *first_mistake(data, kind, _typed)) from None


def is_file_name(name: str) -> bool:
    """Whether a directory could hold an entry of this name."""
    return (
        0 < len(text.encode(name)) <= limits.NAME_BYTES
        and name not in (".", "..")
        and not re.search(r"[/\x00-\x1f\x7f]", name)
    )
