"""Refusals on demand. A fault point is a named place in the kernel or a driver that can fail."""

import errno
from collections.abc import Mapping

import msgspec

from perffs.errors import PerfError

# The kernel's own points, each with its errno when a rule gives none.
_POINTS = {
    "open": errno.EINVAL,
    "read": errno.EIO,
    "mmap": errno.ENOMEM,
    "ioctl": errno.EINVAL,
    "output": errno.ENOSPC,
}


class Fault(msgspec.Struct):
    """A rule. `skip` and `times` count down as calls match it."""

    call: str
    code: int
    pmu: str | None = None
    skip: int = 0
    times: int | None = None  # None: every time

    def matches(self, call: str, pmu: str | None) -> bool:
        return self.call == call and self.times != 0 and self.pmu in (None, pmu)


class Faults:
    """The rules in force. Change them with `Kernel.set_faults`."""

    def __init__(self, driver_points: Mapping[str, int]) -> None:
        self.points = {**_POINTS, **driver_points}
        self.rules: tuple[Fault, ...] = ()
        self.matches = 0  # of a call with a rule, so far

    def armed(self, call: str) -> bool:
        """Whether some rule for this point has not been used up."""
        return any(rule.call == call and rule.times != 0 for rule in self.rules)

    def involve(self, call: str) -> bool:
        return any(rule.call == call for rule in self.rules)

    def would_fire(self, call: str, pmu: str | None = None) -> bool:
        """What `fires` would say, without counting the call."""
        return any(rule.matches(call, pmu) and not rule.skip for rule in self.rules)

    def fires(self, call: str, pmu: str | None = None) -> Fault | None:
        """Count the call against each rule that matches, up to the first that is due."""
        for rule in self.rules:
            if not rule.matches(call, pmu):
                continue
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
