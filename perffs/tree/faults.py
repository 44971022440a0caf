"""faults: refusals on demand, one rule to a line."""

import errno
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from perffs.errors import errno_name, invalid, unknown
from perffs.kernel import Fault, Kernel
from perffs.text import parse_int, parse_pairs, split_words
from perffs.tree.nodes import ListFile

_ERRNOS: dict[str, int] = {name: getattr(errno, name) for name in dir(errno) if name[0] == "E"}
_KEYS = ("call", "errno", "pmu", "skip", "times")


class _Line(NamedTuple):
    rule: Fault

    def __str__(self) -> str:
        rule = self.rule
        values = (rule.call, errno_name(rule.code), rule.pmu, rule.skip or None, rule.times)
        pairs = zip(_KEYS, values, strict=True)
        return " ".join(f"{key}={value}" for key, value in pairs if value is not None)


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
    return _Line(Fault(pairs["call"], code, pairs.get("pmu"), skip, times))


def faults_file(kernel: Kernel) -> ListFile:
    def apply(lines: Sequence[_Line], replace: bool) -> None:
        kept = () if replace else kernel.faults.rules
        kernel.set_faults([*kept, *(line.rule for line in lines)])

    return ListFile(lambda: map(_Line, kernel.faults.rules), partial(_parse, kernel), apply)
