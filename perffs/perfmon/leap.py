"""Passing over overflows in closed form, where nothing of them would remain to be seen.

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
        counters = self.counters
        beyond = counters.events(number, until) - counters.wraps_at[number]
        return max(0, beyond // counters.period(number) + 1)

    def fewest_entries(self, start: int, end: int) -> int:
        return max((self.wraps(n, end) - self.wraps(n, start) for n in self.steady), default=0)

    def leap(self, until: int) -> int:
        """Take every overflow up to that time. Returns how many entries they would have made."""
        counters = self.counters
        wraps = {number: count for number in self.steady if (count := self.wraps(number, until))}
        instants = self._instants(list(wraps), until)
        last: list[tuple[Time, int]] = []
        for number, count in wraps.items():
            counters.wraps_at[number] += (count - 1) * counters.period(number)
            last.append((counters.wrap_time(number, until) or 0, number))
        for time, number in sorted(last):
            counters.load_short(1 << number, time)
        return instants

    def _instants(self, numbers: Sequence[int], until: int) -> int:
        """Counters that wrap together make one entry, so count by inclusion and exclusion."""
        counters = self.counters
        flows = {number: counters.flows[number] for number in numbers}
        # They count in proportion, so one scale from 0 to `end` measures them all.
        totals = {number: flow.parts(until) - flow.phase for number, flow in flows.items()}
        end = math.lcm(*totals.values())
        series = [
            (
                (counters.wraps_at[number] * PARTS - flows[number].phase) * (end // total),
                counters.period(number) * PARTS * (end // total),
            )
            for number, total in totals.items()
        ]
        return sum(
            (-1) ** (size + 1) * _common_terms(some, end)
            for size in range(1, len(series) + 1)
            for some in itertools.combinations(series, size)
        )


def _common_terms(series: Sequence[tuple[int, int]], end: int) -> int:
    """How many numbers up to `end` lie in all these (first, step) progressions."""
    term, step = series[0]
    for first, other in series[1:]:
        shared = math.gcd(step, other)
        if (first - term) % shared:
            return 0
        term += step * ((first - term) // shared * pow(step // shared, -1, other // shared))
        step = math.lcm(step, other)
    start = max(first for first, _ in series)
    return max(0, (end - term) // step - (start - 1 - term) // step)


def rhythm_of(counters: Counters, until: int) -> Rhythm | None:
    """None if this context's overflows have to be taken one by one."""
    times = {number: counters.wrap_time(number, until) for number in counters.flows}
    steady: dict[int, Time] = {}
    for time, number in sorted((time, n) for n, time in times.items() if time is not None):
        if not any(_holds_back(counters, one, at, number) for one, at in steady.items()):
            steady[number] = time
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
    """Whether `one` always resets `other` before that can wrap."""
    rates = zip(counters.flows[one].rates, counters.flows[other].rates, strict=True)
    return (
        _resets(counters, one, other)
        and counters.events(other, first_wrap) < counters.wraps_at[other]
        and all(
            counters.period(one) * its <= (counters.period(other) - 1) * own for own, its in rates
        )
    )


def _in_proportion(counters: Counters, numbers: Sequence[int]) -> bool:
    if all(turn.among == 1 for turn in counters.turns):
        return True
    rates = [counters.flows[number].rates for number in numbers]
    sums = [sum(each) for each in rates]
    return all(
        own * sums[0] == first * total
        for each, total in zip(rates, sums, strict=True)
        for own, first in zip(each, rates[0], strict=True)
    )
