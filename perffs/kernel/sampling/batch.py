"""Many samples at once, with numpy. Imported on first use, since numpy is slow to load.

The bytes are exactly those that `Plan.record` gives one at a time.
"""

import math

import numpy as np
from numpy.typing import NDArray

from perffs.kernel.arithmetic import ceil_div
from perffs.kernel.sampling.plan import Plan
from perffs.kernel.sampling.sampler import ListedRun, Run
from perffs.text import U64
from perffs.world.workload import GOLDEN, MIX, Choices

Words = NDArray[np.uint64]
Indexes = NDArray[np.intp]
_u64 = np.uint64
_FEW_CHOICES = 16


def _splitmix(key: int, first: int, count: int) -> Words:
    """In place, since fresh arrays of this size cost more in page faults than the sums do."""
    x = np.arange(count, dtype=_u64)
    x *= _u64(GOLDEN)
    x += _u64(key + first * GOLDEN & U64)
    shifted = np.empty_like(x)
    for shift, factor in ((30, MIX[0]), (27, MIX[1]), (31, 1)):
        x ^= np.right_shift(x, _u64(shift), out=shifted)
        x *= _u64(factor)
    return x


def _times(run: Run, first: int, count: int, start: int) -> Words:
    """`start + run.delay(first + n)` for each n, exactly, though numpy has only 64 bits.

    A delay is ceil((left + n * stride) / rate), with terms of some 200 bits. Dividing all three
    by their common factor usually leaves a small rate. Both terms above the line are then split
    into whole multiples of the rate and a remainder, so that numpy only divides the remainders:

        delay(n) = origin + n * step + (origin_rest + n * step_rest) // rate
    """
    if isinstance(run, ListedRun):
        return np.array(run.delays[first : first + count], dtype=_u64) + _u64(start & U64)
    common = math.gcd(run.stride, run.rate)
    rate = run.rate // common
    if rate * (count + 2) >= 2**64:
        times = [start + run.delay(nth) & U64 for nth in range(first, first + count)]
        return np.array(times, dtype=_u64)
    left = ceil_div(run.left + first * run.stride, common)
    origin, origin_rest = divmod(left + rate - 1, rate)  # adding rate - 1 rounds up
    step, step_rest = divmod(run.stride // common, rate)
    nth = np.arange(count, dtype=_u64)
    result = nth * _u64(step & U64)
    result += _u64(start + origin & U64)
    if step_rest:
        result += (nth * _u64(step_rest) + _u64(origin_rest)) // _u64(rate)
    return result


def _periods(run: Run, first: int, count: int) -> Words:
    if isinstance(run, ListedRun):
        return np.array(run.periods[first : first + count], dtype=_u64)
    return np.broadcast_to(_u64(run.period), count)


def _picks(choices: Choices, key: int, first: int, count: int) -> tuple[list[int], Indexes]:
    """The choices that are needed, and for each sample which of those it has."""
    if not choices.bounds:
        return [0], np.zeros(count, np.intp)
    bounds = np.array([min(bound, U64) for bound in choices.bounds], dtype=_u64)
    picks = bounds.searchsorted(_splitmix(key, first, count), side="right")
    if len(bounds) < _FEW_CHOICES:
        return list(range(len(bounds) + 1)), picks
    used = np.flatnonzero(np.bincount(picks))
    return used.tolist(), used.searchsorted(picks)


def _gather_unequal(table: Words, lengths: Indexes, picks: Indexes) -> tuple[Words, Indexes]:
    """Join templates of different lengths. Also returns the word at which each sample starts."""
    sizes = lengths[picks]
    starts = np.cumsum(sizes) - sizes
    starts_in_table = (np.cumsum(lengths) - lengths)[picks]
    # Within one sample, each word is the same distance from its place in the table.
    distances = np.repeat(starts_in_table - starts, sizes)
    return table[distances + np.arange(sizes.sum())], starts


def build(
    plan: Plan, run: Run, first: int, count: int, start: int, room: int, *, backward: bool
) -> tuple[memoryview, int]:
    """Up to `count` samples from the run's `first`, as far as they fit. Returns how many did."""
    assert plan.choices is not None
    layout = plan.event.layout
    used, picks = _picks(plan.choices, plan.key, run.index + first, count)
    templates = [plan.template(choice) for choice in used]
    table = np.frombuffer(b"".join(templates), np.dtype(layout.order + "u8"))
    order = slice(None, None, -1 if backward else 1)
    starts = None
    if plan.min_size == plan.max_size:
        count, width = min(count, room // plan.min_size), plan.min_size // 8
        words = table.reshape(-1, width).take(picks[:count][order], axis=0).reshape(-1)
    else:
        lengths = np.array([len(template) // 8 for template in templates])
        count = int(np.cumsum(lengths[picks]).searchsorted(room // 8, side="right"))
        words, starts = _gather_unequal(table, lengths, picks[:count][order])

    def column(offset: int) -> slice | Indexes:
        """The word at this byte offset of every sample."""
        return slice(offset // 8, None, width) if starts is None else starts + offset // 8

    if layout.time_offset:
        times = _times(run, first, count, start + plan.event.clock_offset)
        words[column(layout.time_offset)] = times[order]
    if layout.period_offset:
        words[column(layout.period_offset)] = _periods(run, first, count)[order]
    return words.view(np.uint8).data, count
