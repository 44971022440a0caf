"""Many samples at once, with numpy. Imported on first use, since numpy is slow to load."""

import math

import numpy as np
from numpy.typing import NDArray

from perffs.core.sampler import Run
from perffs.core.samples import GOLDEN, MIX, Plan
from perffs.text import U64

Words = NDArray[np.uint64]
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
    """`start + run.delay(nth)`, exactly. The large parts stay in Python integers."""
    common = math.gcd(run.stride, run.rate)
    rate = run.rate // common
    if rate * (count + 2) >= 2**64:
        times = [start + run.delay(nth) & U64 for nth in range(first, first + count)]
        return np.array(times, dtype=_u64)
    step, step_rest = divmod(run.stride // common, rate)
    origin, rest = divmod(-(-(run.left + first * run.stride) // common) + rate - 1, rate)
    nth = np.arange(count, dtype=_u64)
    whole = nth * _u64(step & U64)
    whole += _u64(start + origin & U64)
    if step_rest:
        whole += (nth * _u64(step_rest) + _u64(rest)) // _u64(rate)
    return whole


def _picks(plan: Plan, first: int, count: int) -> tuple[list[int], NDArray[np.intp]]:
    """The choices that are needed, and for each sample which of those it has."""
    if not plan.choices.bounds:
        return [0], np.zeros(count, np.intp)
    bounds = np.array([min(bound, U64) for bound in plan.choices.bounds], dtype=_u64)
    picks = bounds.searchsorted(_splitmix(plan.key, first, count), side="right")
    if len(bounds) < _FEW_CHOICES:
        return list(range(len(bounds) + 1)), picks
    used = np.flatnonzero(np.bincount(picks))
    return used.tolist(), used.searchsorted(picks)


def build(
    plan: Plan, run: Run, first: int, count: int, start: int, room: int, *, backward: bool
) -> tuple[memoryview, int]:
    """Up to `count` samples from the run's `first`, as far as they fit. Returns how many did."""
    layout = plan.event.layout
    word = np.dtype(layout.order + "u8")
    used, picks = _picks(plan, run.index + first, count)
    templates = [plan.template(choice) for choice in used]
    table = np.frombuffer(b"".join(templates), word)
    order = slice(None, None, -1 if backward else 1)
    if plan.min_size == plan.max_size:
        count, width = min(count, room // plan.min_size), plan.min_size // 8
        words = table.reshape(-1, width).take(picks[:count][order], axis=0).reshape(-1)
        starts = None
    else:
        template_words = np.array([len(template) // 8 for template in templates])
        count = int(np.cumsum(template_words[picks]).searchsorted(room // 8, side="right"))
        picks = picks[:count][order]
        sizes = template_words[picks]
        starts = np.cumsum(sizes) - sizes
        sources = (np.cumsum(template_words) - template_words)[picks]
        words = table[np.repeat(sources - starts, sizes) + np.arange(sizes.sum())]

    def column(offset: int) -> slice | NDArray[np.intp]:
        return slice(offset // 8, None, width) if starts is None else starts + offset // 8

    if layout.time_offset:
        times = _times(run, first, count, start + plan.event.time_offset)
        words[column(layout.time_offset)] = times[order]
    if layout.period_offset:
        words[column(layout.period_offset)] = run.period
    return words.view(np.uint8).data, count
