"""Handing out a PMU's counters and shared registers to events, as arithmetic on bits.

A set of counters is a number. General counter n is bit n, and the others start at `FIXED`.
"""

import itertools
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from perffs.abi.words import set_bits

FIXED = 32  # the bit of fixed counter 0
METRICS = 64  # of the first topdown metric: a field of one register, and no counter
BTS = 80  # of the branch trace store, which takes no counter either


class Setting(NamedTuple):
    """A value that an event needs in one of these registers. Equal values can share one."""

    registers: tuple[str, ...]
    value: int


class Need(NamedTuple):
    """What an event needs in order to run."""

    allowed: int  # the counters that it may use
    pair: bool = False  # it takes an even general counter and the next one
    settings: tuple[Setting, ...] = ()
    alternatives: tuple["Need", ...] = ()  # those of other codes that count the same

    @property
    def is_metric(self) -> bool:
        return METRICS < self.allowed.bit_length() <= BTS

    def first_free(self, used: int) -> int:
        """The counters that it would take: a fixed one if it may, else the lowest. 0 if none."""
        indexes = set_bits(self.allowed)
        width = 0b11 if self.pair else 0b1
        fixed = [1 << index for index in indexes if index >= FIXED]
        general = [width << index for index in indexes if index < FIXED]
        return next((bits for bits in fixed + general if not bits & used), 0)


def counter_name(index: int) -> str:
    if index >= METRICS:
        return "bts" if index == BTS else "metrics"
    return f"fixed{index - FIXED}" if index >= FIXED else str(index)


@lru_cache(maxsize=256)
def counter_names(bits: int) -> str:
    return "+".join(map(counter_name, set_bits(bits)))


def contested_setting(needs: Iterable[Need]) -> Setting | None:
    """__intel_shared_reg_get_constraints: the first setting that finds its registers taken."""
    values: dict[str, int] = {}
    for need in needs:
        for setting in need.settings:
            usable = [r for r in setting.registers if values.get(r, setting.value) == setting.value]
            if not usable:
                return setting
            values[usable[0]] = setting.value
    return None


@lru_cache(maxsize=4096)
def assign(needs: tuple[Need, ...]) -> tuple[str, ...] | None:
    """The name of each event's counter, or None if they do not all fit.

    As in power_check_constraints, every choice among alternative codes is tried.
    """
    for chosen in itertools.product(*((need, *need.alternatives) for need in needs)):
        if not contested_setting(chosen) and (names := _assign_counters(chosen)) is not None:
            return names
    return None


def _assign_counters(needs: tuple[Need, ...]) -> tuple[str, ...] | None:
    """perf_assign_events: events with the fewest choices go first, and none is moved again."""
    order = sorted(range(len(needs)), key=lambda position: needs[position].allowed.bit_count())
    taken = first_fit(tuple(needs[position] for position in order), 0)
    if taken is None:
        return None
    return tuple(counter_names(bits) for _, bits in sorted(zip(order, taken, strict=True)))


@lru_cache(maxsize=4096)
def first_fit(needs: tuple[Need, ...], used: int) -> tuple[int, ...] | None:
    """The counters that each event takes when they come in order, around those that are used."""
    counters = []
    for need in needs:
        taken = need.first_free(used)
        if not taken:
            return None
        used |= taken
        counters.append(taken)
    return tuple(counters)
