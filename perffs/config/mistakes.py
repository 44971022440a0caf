"""Where data departs from its schema, in a user's words.

msgspec tells that the data is wrong, but gives the place and the cause only as English. So once it
has refused, we walk the data beside its type to find them. A good file never comes here.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, get_args, get_origin

import msgspec
from msgspec import inspect

from perffs.errors import PerfError, did_you_mean, quoted, unknown

Convert = Callable[[object, Any], object]

_WORDS = {dict: "table", list: "array", str: "str", bool: "bool", int: "int"}
_EXPECTED = {
    inspect.StructType: "table",
    inspect.DictType: "table",
    inspect.ListType: "array",
    inspect.StrType: "str",
    inspect.BoolType: "bool",
}


class Mistake(NamedTuple):
    key: str  # as in task[0].threads[1]; empty for the top of the file
    reason: str


def first_mistake(data: object, kind: Any, convert: Convert) -> Mistake:
    """`convert` has refused `data` as a `kind`."""
    return next(_Walk(convert).mistakes(data, kind, ""))


def _alternatives(kind: Any) -> list[Any]:
    """The members of a union, or else the one type."""
    if isinstance(inspect.type_info(kind), inspect.UnionType):
        return [one for one in get_args(kind) if one is not type(None)]
    return [kind]


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def _joined(key: str, name: str) -> str:
    return f"{key}.{name}" if key else name


class _Walk:
    def __init__(self, convert: Convert) -> None:
        self._convert = convert

    def mistakes(self, value: object, kind: Any, key: str) -> Iterator[Mistake]:
        """Yields at least one if the value is refused, the most exact first."""
        try:
            self._convert(value, kind)
            return
        except msgspec.ValidationError:
            pass
        alternatives = _alternatives(kind)
        structs = list(filter(_is_struct, alternatives))
        if isinstance(value, dict) and structs:
            yield from self._in_table(value, structs, key)
        for alternative in alternatives:
            if isinstance(value, list) and get_origin(alternative) is list:
                for index, item in enumerate(value):
                    yield from self.mistakes(item, get_args(alternative)[0], f"{key}[{index}]")
        yield Mistake(key, _own_reason(value, alternatives) or _expectation(value, alternatives))

    def _in_table(self, table: dict[str, Any], structs: list[Any], key: str) -> Iterator[Mistake]:
        struct, tag_field = structs[0], structs[0].__struct_config__.tag_field
        if tag_field and tag_field not in table:
            yield Mistake(key, f"the key {tag_field!r} is missing")
        elif tag_field:
            by_tag = {one.__struct_config__.tag: one for one in structs}
            tag = str(table[tag_field])
            if tag not in by_tag:
                yield Mistake(_joined(key, tag_field), unknown(tag_field, tag, by_tag).reason)
            struct = by_tag.get(tag, struct)
        fields = {field.encode_name: field for field in msgspec.structs.fields(struct)}
        for name, value in table.items():
            if name in fields:
                yield from self.mistakes(value, fields[name].type, _joined(key, name))
            elif name != tag_field:
                yield Mistake(key, f"unknown key {quoted(name)}{did_you_mean(name, fields)}")
        for name, field in fields.items():
            if field.required and name not in table:
                yield Mistake(key, f"the key {name!r} is missing")


def _own_reason(value: object, alternatives: list[Any]) -> str | None:
    """One of our own types, such as a duration, says for itself what is wrong."""
    for kind in alternatives:
        try:
            if hasattr(kind, "load"):
                kind.load(value)
        except PerfError as error:
            return error.reason
    return None


def _expectation(value: object, alternatives: list[Any]) -> str:
    infos = [inspect.type_info(kind) for kind in alternatives]
    for info in infos:
        if isinstance(info, inspect.LiteralType):
            choices = ", ".join(map(repr, info.values))
            nearest = did_you_mean(str(value), map(str, info.values))
            hint = nearest if nearest.endswith("?") else ""
            return f"expected one of {choices}, got {value!r}{hint}"
        if isinstance(info, inspect.ListType) and value == []:
            return "expected an array that is not empty"
        if isinstance(info, inspect.IntType) and _is_whole(value):
            return f"expected int{_bounds(info)}, got {value}"
    names = ("int" if isinstance(i, inspect.IntType) else _EXPECTED.get(type(i)) for i in infos)
    wanted = " or ".join(dict.fromkeys(name or "another kind of value" for name in names))
    return f"expected {wanted}, got {_WORDS.get(type(value), type(value).__name__.lower())}"


def _is_whole(value: object) -> bool:
    """Whether only its size can be wrong with it as an int. A huge one is not worth quoting."""
    try:
        return msgspec.convert(value, int, strict=False).bit_length() <= 128
    except msgspec.ValidationError:
        return False


def _bounds(info: inspect.IntType) -> str:
    high = info.le if info.lt is None else info.lt - 1
    if high is None:
        return "" if info.ge is None else f" >= {info.ge}"
    return f" <= {high}" if info.ge is None else f" from {info.ge} to {high}"
