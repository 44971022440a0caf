"""Many samples at once, with numpy. Imported on first use, since numpy is slow to load."""

import math

import numpy as np
from numpy.typing import NDArray

from perffs.core.sampler import Run
from perffs.core.samples import GOLDEN, MIX, Plan
from perffs.text import U64

Words = NDArray[np.uint64]
_u64 = np.uint64


def _splitmix(key: int, first: int, count: int) -> Words:
    x = np.arange(count, dtype=_u64) * _u64(GOLDEN) + _u64(key + first * GOLDEN & U64)
    x = (x ^ x >> _u64(30)) * _u64(MIX[0])
    x = (x ^ x >> _u64(27)) * _u64(MIX[1])
    hashed: Words = x ^ x >> _u64(31)
    return hashed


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
    whole = nth * _u64(step & U64) + _u64(start + origin & U64)
    return whole + (nth * _u64(step_rest) + _u64(rest)) // _u64(rate)


def build(
    plan: Plan, run: Run, first: int, count: int, start: int, room: int, *, backward: bool
) -> tuple[memoryview, int]:
    """Up to `count` samples from the run's `first`, as far as they fit. Returns how many did."""
    layout = plan.event.layout
    word = np.dtype(layout.order + "u8")
    if plan.choices.bounds:
        bounds = np.array([min(bound, U64) for bound in plan.choices.bounds], dtype=_u64)
        picks = bounds.searchsorted(_splitmix(plan.key, run.index + first, count), side="right")
        used = np.flatnonzero(np.bincount(picks))
        picks = used.searchsorted(picks)
    else:
        used, picks = np.zeros(1, np.intp), np.zeros(count, np.intp)
    templates = [plan.template(choice) for choice in used.tolist()]
    table = np.frombuffer(b"".join(templates), word)
    template_words = np.array([len(template) // 8 for template in templates])
    count = int(np.cumsum(template_words[picks]).searchsorted(room // 8, side="right"))
    if not count:
        return memoryview(b""), 0
    order = slice(None, None, -1 if backward else 1)
    picks = picks[:count][order]
    sizes = template_words[picks]
    starts = np.cumsum(sizes) - sizes
    if plan.min_size == plan.max_size:
        words = table.reshape(len(templates), -1).take(picks, axis=0).reshape(-1)
    else:
        sources = (np.cumsum(template_words) - template_words)[picks]
        words = table[np.repeat(sources - starts, sizes) + np.arange(starts[-1] + sizes[-1])]
    if layout.time_offset:
        times = _times(run, first, count, start + plan.event.time_offset)
        words[starts + layout.time_offset // 8] = times[order]
    if layout.period_offset:
        words[starts + layout.period_offset // 8] = run.period
    return words.view(np.uint8).data, count
