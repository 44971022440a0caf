"""TOML with comments and hex numbers, which a TOML writer cannot produce."""

import textwrap
from typing import Any, NamedTuple

import tomli_w

_HEX_KEYS = (
    *("mask", "codes", "leader", "bits", "becomes", "helper", "alternatives", "task_alternatives"),
    *("region_size", "authorization"),
)


class Section(NamedTuple):
    header: str  # such as [cpu] or [[pmu]]; empty for the top of the file
    table: dict[str, Any]
    notes: list[str]


def comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in textwrap.wrap(text, 96, break_on_hyphens=False))


def _pair(key: str, value: object, hexadecimal: bool = False) -> str:
    name = tomli_w.dumps({key: 0}).removesuffix(" = 0\n")
    return f"{name} = {_value(value, hexadecimal or key in _HEX_KEYS)}"


def _value(value: object, hexadecimal: bool) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(_pair(*item) for item in value.items()) + " }"
    if isinstance(value, list):
        items = [_value(item, hexadecimal) for item in value]
        if sum(map(len, items)) > 70:
            return "[\n" + "".join(f"    {item},\n" for item in items) + "]"
        return f"[{', '.join(items)}]"
    if hexadecimal and isinstance(value, int):
        return hex(value)
    return tomli_w.dumps({"v": value})[len("v = ") : -1]


def render(section: Section) -> str:
    header, table, notes = section
    lines = [header] if header else []
    lines += [_pair(key, value) for key, value in table.items() if not isinstance(value, dict)]
    for key, inner in table.items():
        if isinstance(inner, dict) and inner:
            lines += ["", f"[{header.strip('[]')}.{key}]"]
            lines += [_pair(name, value, key == "generic") for name, value in inner.items()]
    return "".join(map(comment, notes)) + "".join(f"{line}\n" for line in lines)
