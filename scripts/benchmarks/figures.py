"""A measurement beside its baseline from the same run."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple


class Figure(NamedTuple):
    work: str
    value: float
    baseline_name: str
    baseline: float
    unit: str
    at_most: float | None = None  # targets for value / baseline
    at_least: float | None = None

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


def interleaved(*measures: Callable[[], float], rounds: int = 5) -> list[float]:
    """The median of each, taken in turns so that a busy moment of the host hits all alike."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]
