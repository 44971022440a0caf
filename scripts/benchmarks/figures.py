"""A measurement beside its baseline from the same run."""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple


class Figure(NamedTuple):
    work: str
    value: float
    baseline_name: str
    baseline: float
    unit: str
    at_most: float | None = None  # targets for value / baseline
    at_least: float | None = None
    calibrated: bool = False  # each run sizes the work anew, so only ratios compare between runs

    def __str__(self) -> str:
        text = (
            f"{self.value:,.4g} {self.unit} against {self.baseline:,.4g}"
            f" for {self.baseline_name}: {self.ratio:.2f}x"
        )
        if self.at_most is None and self.at_least is None:
            return text
        bound = f"<= {self.at_most}" if self.at_least is None else f">= {self.at_least}"
        return f"{text}  (target {bound}: {'met' if self.met else 'MISSED'})"

    @property
    def compared(self) -> float:
        """What is held against another commit's figure."""
        return self.ratio if self.calibrated else self.value

    @property
    def is_steady(self) -> bool:
        """Memory and plain counts do not depend on the host's speed."""
        return self.unit in ("MB", "")

    @property
    def more_is_better(self) -> bool:
        return self.at_least is not None or self.unit.endswith("/s")

    @property
    def ratio(self) -> float:
        return self.value / self.baseline

    @property
    def met(self) -> bool:
        low = self.at_least is None or self.ratio >= self.at_least
        return low and (self.at_most is None or self.ratio <= self.at_most)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def rounds_to_take(usual: int) -> int:
    """`--rounds` and `--against` replace this function, so call it as `figures.rounds_to_take`."""
    return usual


def interleaved(*measures: Callable[[], float], rounds: int = 5) -> list[float]:
    """The median of each, taken in turns so that a busy moment of the host hits all alike."""
    results = [[measure() for measure in measures] for _ in range(rounds_to_take(rounds))]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def paired(
    ours: Callable[[], float], baseline: Callable[[], float], rounds: int = 5
) -> tuple[float, float]:
    """Both results of the round that has the median ratio.

    A shared host changes speed for seconds at a time. Two medians can then come from different
    speeds, while the two halves of a round seldom do.
    """
    return _of_median_ratio([(ours(), baseline()) for _ in range(rounds_to_take(rounds))])


def _of_median_ratio(pairs: list[tuple[float, float]]) -> tuple[float, float]:
    return sorted(pairs, key=lambda pair: pair[0] / pair[1])[len(pairs) // 2]


def tenfold(
    what: str, size: int, run: Callable[[int], tuple[float, float]], rounds: int = 5
) -> Iterator[Figure]:
    """`run` gives the seconds and the megabytes that a size takes."""
    pairs = [(run(size), run(10 * size)) for _ in range(rounds_to_take(rounds))]
    for at, (cost, unit) in enumerate((("time", "s"), ("added memory", "MB"))):
        large, small = _of_median_ratio([(large[at], small[at]) for small, large in pairs])
        yield Figure(f"{10 * size:,} {what}: {cost}", large, f"{size:,}", small, unit, at_most=12)
