"""What it costs to follow real tasks under `perffs run`. Each program times itself."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ..figures import Figure, paired
from .run import BENCHMARKS, RUN

Measure = Callable[..., float]


def _signals(measure: Measure) -> Iterator[Figure]:
    ours, native = paired(
        partial(measure, "signals", 500, under=RUN), partial(measure, "signals", 500), rounds=3
    )
    name = "signals of a re-arming profiler at 1 ms"
    yield Figure(name, ours, "the same on Linux", native, "signals", at_least=0.9)


def _processes(measure: Measure) -> Iterator[Figure]:
    ours, native = paired(
        partial(measure, "processes", 1000, under=(*RUN, *_record("cycles"))),
        partial(measure, "processes", 1000, under=_record("cpu-clock")),
        rounds=3,
    )
    name = "1,000 short processes under perf record"
    yield Figure(name, ours, "the same on Linux", native, "s", at_most=3)


def _ten_times(work: str, few: int, measure: Measure) -> Iterator[Figure]:
    under = (*RUN, *_record("cycles"))
    large, small = paired(
        partial(measure, work, 10 * few, under=under),
        partial(measure, work, few, under=under),
        rounds=5,
    )
    name = f"{10 * few:,} {work} under perf record"
    yield Figure(name, large, f"{few:,}", small, "s", at_most=12)


def _record(event: str) -> tuple[str, ...]:
    return ("perf", "record", "-N", "--no-bpf-event", "-o", "perf.data", "-e", event)


def _with_client(row: Callable[[Measure], Iterator[Figure]]) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as directory:
        client = Path(directory, "tasks")
        subprocess.run(["cc", "-O2", "-pthread", BENCHMARKS / "tasks.c", "-o", client], check=True)

        def measure(work: str, size: int, under: tuple[str, ...] = ()) -> float:
            command = [*under, str(client), work, str(size)]
            done = subprocess.run(command, check=True, capture_output=True, cwd=directory)
            return float(done.stdout)

        yield from row(measure)


ROWS = {
    "signals": lambda: _with_client(_signals),
    "processes": lambda: _with_client(_processes),
    "mappings": lambda: _with_client(partial(_ten_times, "mappings", 1000)),
    "threads": lambda: _with_client(partial(_ten_times, "threads", 100)),
}
