"""Refusals on demand. A fault point is a named place in the kernel or a driver that can fail."""

from __future__ import annotations

import errno
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from perffs.abi.attr import Attr
from perffs.errors import PerfError

if TYPE_CHECKING:
    from perffs.kernel.event import Event

# The kernel's own points, each with its errno when a rule gives none. They all concern an event.
EVENT_POINTS = {
    "open": errno.EINVAL,
    "read": errno.EIO,
    "mmap": errno.ENOMEM,
    "ioctl": errno.EINVAL,
    "output": errno.ENOSPC,
    "overflow": 0,  # nothing fails: the event counts, and its interrupt never comes
}

COMPARISONS: dict[str, Callable[[int, int], object]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "&": operator.and_,
}


class Condition(NamedTuple):
    """A comparison of one of the attr's fields or bits with a number."""

    field: str
    comparison: str
    value: int

    def holds(self, attr: Attr) -> bool:
        return bool(COMPARISONS[self.comparison](getattr(attr, self.field), self.value))


class Fault(msgspec.Struct):
    """A rule. `skip` and `times` count down as calls match it."""

    call: str
    code: int
    pmu: str | None = None
    skip: int = 0
    times: int | None = None  # None: every time
    conditions: tuple[Condition, ...] = ()  # all must hold
    request: str | None = None  # the name of an ioctl

    def matches(self, call: str, pmu: str | None, attr: Attr | None, request: str | None) -> bool:
        if self.call != call or self.times == 0:
            return False
        if self.pmu not in (None, pmu) or self.request not in (None, request):
            return False
        return all(attr is not None and condition.holds(attr) for condition in self.conditions)

    def refusal(self) -> PerfError:
        return PerfError(self.code, f"a rule in faults makes this {self.call} fail")


class Faults:
    """The rules in force. Change them with `Kernel.set_faults`."""

    def __init__(self, driver_points: Mapping[str, int]) -> None:
        self.points = {**EVENT_POINTS, **driver_points}
        self.rules: tuple[Fault, ...] = ()
        self.matches = 0  # of a call with a rule, so far

    def armed(self, call: str) -> bool:
        """Whether some rule for this point has not been used up."""
        return any(rule.call == call and rule.times != 0 for rule in self.rules)

    def involve(self, call: str) -> bool:
        return any(rule.call == call for rule in self.rules)

    def would_fire(self, call: str, event: Event, request: str | None = None) -> bool:
        """What `fires` would say, without counting the call."""
        if not self.rules:
            return False
        pmu, attr = event.pmu.name, event.attr
        return any(rule.matches(call, pmu, attr, request) and not rule.skip for rule in self.rules)

    def fires(
        self,
        call: str,
        pmu: str | None = None,
        attr: Attr | None = None,
        request: str | None = None,
    ) -> Fault | None:
        return self._first_due(self.rules, call, pmu, attr, request)

    def _first_due(
        self,
        rules: Iterable[Fault],
        call: str,
        pmu: str | None,
        attr: Attr | None,
        request: str | None,
    ) -> Fault | None:
        """Count the call against each rule that matches, up to the first that is due."""
        for rule in rules:
            if not rule.matches(call, pmu, attr, request):
                continue
            self.matches += 1
            if rule.skip:
                rule.skip -= 1
                continue
            if rule.times is not None:
                rule.times -= 1
            return rule
        return None

    def check(
        self,
        call: str,
        pmu: str | None = None,
        attr: Attr | None = None,
        request: str | None = None,
    ) -> None:
        if self.rules and (rule := self.fires(call, pmu, attr, request)):
            raise rule.refusal()

    def check_refused_open(self, pmu: str | None, attr: Attr) -> None:
        """A rule with conditions states a quirk, so its errno replaces the driver's own."""
        quirks = (rule for rule in self.rules if rule.conditions)
        if rule := self._first_due(quirks, "open", pmu, attr, None):
            raise rule.refusal()

    def check_event(self, call: str, event: Event) -> None:
        if self.rules:
            self.check(call, event.pmu.name, event.attr)
