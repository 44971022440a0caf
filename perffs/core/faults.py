"""Refusals on demand."""

import errno
from collections.abc import Collection

import msgspec

from perffs.errors import PerfError, errno_name, invalid, unknown
from perffs.text import parse_int, parse_pairs, split_words

# Each call's errno when a rule gives none.
CALLS = {
    "open": errno.EINVAL,
    "read": errno.EIO,
    "mmap": errno.ENOMEM,
    "ioctl": errno.EINVAL,
    "output": errno.ENOSPC,
    "register": errno.ENOMEM,
    "engine": errno.EIO,
    "qctri": errno.EINVAL,
    "qsi": errno.EINVAL,
    "pfm_buffer": errno.ENOMEM,
    "pfm_desc": errno.ENOMEM,
    "pfm_vma": errno.ENOMEM,
    "pfm_area": errno.ENOMEM,
    "pfm_remap": errno.ENOMEM,
    "pfm_unmap": errno.EINVAL,
}
_ERRNOS = {name: code for name, code in vars(errno).items() if name.startswith("E")}
_KEYS = ("call", "errno", "pmu", "skip", "times")


class Fault(msgspec.Struct):
    call: str
    code: int
    pmu: str | None = None
    skip: int = 0
    times: int | None = None  # None: every time

    def __str__(self) -> str:
        words = {"call": self.call, "errno": errno_name(self.code), "pmu": self.pmu}
        counts = {"skip": self.skip or None, "times": self.times}
        return " ".join(f"{k}={v}" for k, v in (words | counts).items() if v is not None)


def parse_fault(line: str, pmus: Collection[str]) -> Fault:
    pairs = parse_pairs(split_words(line), _KEYS)
    if "call" not in pairs:
        raise invalid("a fault needs call=, as in: call=open errno=EBUSY pmu=cpu skip=2 times=1")
    if pairs["call"] not in CALLS:
        raise unknown("call", pairs["call"], CALLS)
    if "pmu" in pairs and pairs["pmu"] not in pmus:
        raise unknown("PMU", pairs["pmu"], pmus)
    name = pairs.get("errno", str(CALLS[pairs["call"]]))
    if name.isdigit():
        code = parse_int(name, "errno", 1, max(errno.errorcode))
    elif (code := _ERRNOS.get(name.upper(), 0)) == 0:
        raise unknown("errno", name, _ERRNOS)
    times = parse_int(pairs["times"], "times") if "times" in pairs else None
    skip = parse_int(pairs.get("skip", "0"), "skip")
    return Fault(pairs["call"], code, pairs.get("pmu"), skip, times)


class Faults:
    def __init__(self) -> None:
        self.rules: list[Fault] = []
        self.matches = 0

    def armed(self, call: str) -> bool:
        return any(rule.call == call and rule.times != 0 for rule in self.rules)

    def involve(self, call: str) -> bool:
        return any(rule.call == call for rule in self.rules)

    def fires(self, call: str, pmu: str | None = None) -> Fault | None:
        """Count the call against each rule that matches, up to the first that is due."""
        for rule in self.rules:
            if rule.call == call and rule.times != 0 and rule.pmu in (None, pmu):
                self.matches += 1
                if rule.skip:
                    rule.skip -= 1
                    continue
                if rule.times is not None:
                    rule.times -= 1
                return rule
        return None

    def check(self, call: str, pmu: str | None = None) -> None:
        if self.rules and (rule := self.fires(call, pmu)):
            raise PerfError(rule.code, f"a rule in faults makes this {call} fail")
