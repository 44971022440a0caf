"""Skips overflows in closed form, where they notify nobody and their entries are overwritten.

That can be done while each counter either wraps at its own steady period, or does not wrap at
all, perhaps because one of the first kind keeps resetting it.
"""

import itertools
import math
from collections.abc import Sequence

from perffs.perfmon.counters import Counters
from perffs.perfmon.flow import PARTS, Time


class Rhythm:
    """A context whose only overflows are those of its `steady` counters."""

    def __init__(self, counters: Counters, steady: Sequence[int]) -> None:
        self.counters = counters
        self.steady = steady

    def wraps(self, number: int, until: int) -> int:
        """How often the counter wraps from its present state up to that time."""
        counters = self.counters
        beyond = counters.events(number, until) - counters.wraps_at[number]
        return max(0, beyond // counters.period(number) + 1)

    def fewest_entries(self, start: int, end: int) -> int:
        """A lower bound on the entries made between two times: the busiest counter's wraps."""
        return max((self.wraps(n, end) - self.wraps(n, start) for n in self.steady), default=0)

    def leap(self, until: int) -> int:
        """Take every overflow up to that time. Returns how many entries they would have made."""
        counters = self.counters
        wraps = {number: count for number in self.steady if (count := self.wraps(number, until))}
        instants = self._instants(list(wraps), until)
        # Only each counter's last wrap decides the registers, so only those are replayed.
        last: list[tuple[Time, int]] = []
        for number, count in wraps.items():
            counters.wraps_at[number] += (count - 1) * counters.period(number)
            last.append((counters.wrap_time(number, until) or 0, number))
        for time, number in sorted(last):
            counters.load_short(1 << number, time)
        return instants

    def _instants(self, numbers: Sequence[int], until: int) -> int:
        """At how many distinct instants these counters wrap. Each instant makes one entry."""
        counters = self.counters
        flows = {number: counters.flows[number] for number in numbers}
        # The counters advance in proportion. On a common scale, where each has counted `end` by
        # `until`, every counter's wraps are an arithmetic progression.
        totals = {number: flow.parts(until) - flow.phase for number, flow in flows.items()}
        end = math.lcm(*totals.values())
        progressions = []
        for number, total in totals.items():
            scale = end // total
            first = counters.wraps_at[number] * PARTS - flows[number].phase
            step = counters.period(number) * PARTS
            progressions.append((first * scale, step * scale))
        # The size of their union, by inclusion and exclusion.
        instants = 0
        for size in range(1, len(progressions) + 1):
            sign = 1 if size % 2 else -1
            for some in itertools.combinations(progressions, size):
                instants += sign * _common_terms(some, end)
        return instants


def _common_terms(progressions: Sequence[tuple[int, int]], end: int) -> int:
    """How many numbers up to `end` lie in all these (first, step) progressions."""
    # By the Chinese remainder theorem, they are those congruent to `term` modulo `step`.
    term, step = progressions[0]
    for other_first, other_step in progressions[1:]:
        divisor = math.gcd(step, other_step)
        gap, remainder = divmod(other_first - term, divisor)
        if remainder:
            return 0
        inverse = pow(step // divisor, -1, other_step // divisor)
        term += step * gap * inverse
        step = math.lcm(step, other_step)
    start = max(first for first, _ in progressions)
    up_to_end = (end - term) // step
    before_start = (start - 1 - term) // step
    return max(0, up_to_end - before_start)


def rhythm_of(counters: Counters, until: int) -> Rhythm | None:
    """None if this context's overflows have to be taken one by one."""
    times = {number: counters.wrap_time(number, until) for number in counters.flows}
    steady: dict[int, Time] = {}
    first_wraps = sorted((time, number) for number, time in times.items() if time is not None)
    for time, number in first_wraps:
        if not any(_holds_back(counters, one, at, number) for one, at in steady.items()):
            steady[number] = time
    # A counter that a steady one resets has no period of its own, so it must never wrap.
    for number in counters.flows:
        resetters = [one for one in steady if one != number and _resets(counters, one, number)]
        if not resetters:
            continue
        out_of_reach = times[number] is None and (
            counters.events(number, until) < counters.period(number)
        )
        held_back = any(_holds_back(counters, one, steady[one], number) for one in resetters)
        if number in steady or not (out_of_reach or held_back):
            return None
    return Rhythm(counters, list(steady)) if _in_proportion(counters, list(steady)) else None


def _resets(counters: Counters, one: int, other: int) -> bool:
    return bool(counters.pmcs[one].companions >> other & 1)


def _holds_back(counters: Counters, one: int, first_wrap: Time, other: int) -> bool:
    """Whether `one`, which first wraps at that time, always resets `other` before that can wrap."""
    if not _resets(counters, one, other):
        return False
    if counters.events(other, first_wrap) >= counters.wraps_at[other]:
        return False
    # In one period of `one`, `other` counts period * other_rate / rate, whichever task runs.
    period, most_without_wrap = counters.period(one), counters.period(other) - 1
    rates = zip(counters.flows[one].rates, counters.flows[other].rates, strict=True)
    return all(period * other_rate <= most_without_wrap * rate for rate, other_rate in rates)


def _in_proportion(counters: Counters, numbers: Sequence[int]) -> bool:
    """Whether the ratios between these counters' rates stay the same as tasks take turns."""
    if not numbers or all(turn.among == 1 for turn in counters.turns):
        return True
    reference = counters.flows[numbers[0]].rates
    reference_total = sum(reference)
    for number in numbers[1:]:
        rates = counters.flows[number].rates
        total = sum(rates)
        for rate, reference_rate in zip(rates, reference, strict=True):
            if rate * reference_total != reference_rate * total:
                return False
    return True
