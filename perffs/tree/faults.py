"""faults: refusals on demand, one rule to a line."""

import errno
import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.abi.attr import BIT_FIELDS, UNION_NAMES, WORDS
from perffs.abi.releases import MASKS
from perffs.errors import errno_name, invalid, quoted, unknown
from perffs.kernel import COMPARISONS, EVENT_POINTS, Condition, Fault, Kernel
from perffs.text import parse_bits, parse_int, parse_pairs, split_words
from perffs.tree.nodes import ListFile

_ERRNOS: dict[str, int] = {name: getattr(errno, name) for name in dir(errno) if name[0] == "E"}
_KEYS = ("call", "errno", "pmu", "skip", "times", "if")
_FIELDS = [name for name in (*WORDS, *BIT_FIELDS, *UNION_NAMES) if not name.startswith("reserved")]
_BIT_NAMES = {field: bits for field, bits in MASKS.items() if field != "flags"}
_REQUESTS = list(dict.fromkeys(c.IOCTL_NAMES.values()))
_CONDITION = re.compile(rf"(\w+)(?:\s*({'|'.join(COMPARISONS)}|=)\s*(.+))?")


class _Line(NamedTuple):
    rule: Fault

    def __str__(self) -> str:
        rule = self.rule
        conditions = [rule.request] if rule.request else []
        conditions += map(_condition_text, rule.conditions)
        code = errno_name(rule.code) if rule.code else None
        when = ",".join(conditions) or None
        values = (rule.call, code, rule.pmu, rule.skip or None, rule.times, when)
        pairs = zip(_KEYS, values, strict=True)
        return " ".join(f"{key}={value}" for key, value in pairs if value is not None)


def _condition_text(condition: Condition) -> str:
    field, comparison, value = condition
    if (comparison, value) == ("!=", 0):
        return field
    names = {name: bit for name, bit in _BIT_NAMES.get(field, {}).items() if bit & value}
    if names and sum(names.values()) == value:
        return f"{field}{comparison}{'|'.join(names)}"
    return f"{field}{comparison}{value}"


def _parse_condition(text: str) -> Condition:
    """A field by itself means that it is not 0."""
    if not (parts := _CONDITION.fullmatch(text)):
        examples = "exclude_idle, freq==0, sample_period<128 or sample_type&ip|tid"
        raise invalid(f"if: {quoted(text)} is not a condition such as {examples}")
    name, comparison, value = parts.groups()
    if name not in _FIELDS:
        raise unknown("condition", name, _FIELDS if comparison else [*_FIELDS, *_REQUESTS])
    field = UNION_NAMES.get(name, name)
    if comparison is None:
        return Condition(field, "!=", 0)
    if field in _BIT_NAMES:
        number = parse_bits(value, name, _BIT_NAMES[field])
    elif field in BIT_FIELDS:
        _, width = BIT_FIELDS[field]
        number = parse_int(value, name, high=2**width - 1)
    else:
        number = parse_int(value, name)
    return Condition(field, "==" if comparison == "=" else comparison, number)


def _add_conditions(rule: Fault, text: str) -> None:
    if rule.call not in EVENT_POINTS:
        raise invalid(f"call={rule.call} concerns no event, so it takes no if=")
    for word in text.split(","):
        if word not in _REQUESTS:
            rule.conditions += (_parse_condition(word),)
        elif rule.call != "ioctl":
            raise invalid(f"if={word} names an ioctl, and so needs call=ioctl")
        elif rule.request:
            raise invalid("if= names two ioctls; write a rule for each")
        else:
            rule.request = word


def _parse_errno(text: str) -> int:
    if text.isdigit():
        return parse_int(text, "errno", 1, max(errno.errorcode))
    if text.upper() not in _ERRNOS:
        raise unknown("errno", text, _ERRNOS)
    return _ERRNOS[text.upper()]


def _parse(kernel: Kernel, text: str) -> _Line:
    pairs = parse_pairs(split_words(text), _KEYS)
    points, pmus = kernel.faults.points, [spec.name for spec in kernel.world.machine.pmu]
    if "call" not in pairs:
        raise invalid("a fault needs call=, as in: call=open errno=EBUSY pmu=cpu skip=2 times=1")
    if pairs["call"] not in points:
        raise unknown("call", pairs["call"], points)
    if "pmu" in pairs and pairs["pmu"] not in pmus:
        raise unknown("PMU", pairs["pmu"], pmus)
    code = _parse_errno(pairs["errno"]) if "errno" in pairs else points[pairs["call"]]
    times = parse_int(pairs["times"], "times") if "times" in pairs else None
    skip = parse_int(pairs.get("skip", "0"), "skip")
    rule = Fault(pairs["call"], code, pairs.get("pmu"), skip, times)
    if rule.call == "overflow" and pairs.keys() & {"errno", "skip", "times"}:
        raise invalid("call=overflow holds while it is listed, and takes only pmu= and if=")
    if "if" in pairs:
        _add_conditions(rule, pairs["if"])
    return _Line(rule)


def faults_file(kernel: Kernel) -> ListFile:
    def apply(lines: Sequence[_Line], replace: bool) -> None:
        kept = () if replace else kernel.faults.rules
        kernel.set_faults([*kept, *(line.rule for line in lines)])

    return ListFile(lambda: map(_Line, kernel.faults.rules), partial(_parse, kernel), apply)
