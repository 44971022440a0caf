"""Cost against simulated time, CPUs, events and samples, through the mount."""

import os
import statistics
from collections.abc import Callable, Iterator

from .. import figures
from ..daemons import mounted
from ..figures import Figure, interleaved, seconds

MANUAL = ("--clock", "manual", "--scenario", "idle", "--rate", "cycles=1e9")
SAMPLES = "sample_period=20000 sample_type=ip,tid,time,period"  # 40 bytes, 50,000 a second
LINUX_SAMPLES_A_SECOND = 100_000


def _busy_machine(cpus: int, duration: str, events: int = 6) -> tuple[float, float]:
    """Seconds to advance and read one event on each CPU, and the megabytes that it all took."""
    with mounted(*MANUAL, "--cpus", cpus) as tree:
        idle = tree.megabytes()
        for cpu in range(cpus):
            tree.write("spawn", f'{{"cpu": {cpu}}}')
            for n in range(events):
                tree.open(f"{cpu}.{n}", f"cycles cpu={cpu}")

        def work() -> None:
            tree.write("clock/advance", duration)
            for cpu in range(cpus):
                (tree.path / f"events/{cpu}.0/count").read_bytes()

        return seconds(work), tree.megabytes("VmHWM") - idle


def _samples(count: int) -> tuple[float, float]:
    """Seconds to make and drain them, in a new daemon, which has yet to load numpy."""
    with mounted(*MANUAL) as tree:
        idle = tree.megabytes()
        tree.write("spawn", '{"pid": 1, "stacks": ["main;a 70", "main;b 30"]}')
        pages = 1 << (40 * count // 4096).bit_length()
        ring = os.open(
            tree.open("s", f"cycles pid=1 {SAMPLES} pages={pages}") / "ring", os.O_RDONLY
        )

        def work() -> None:
            tree.write("clock/advance", str(count * 20_000))
            drained = sum(map(len, iter(lambda: os.read(ring, 1 << 20), b"")))
            assert drained == 40 * count

        taken = seconds(work)
        os.close(ring)
        return taken, tree.megabytes("VmHWM") - idle


def _tenfold(what: str, size: int, run: Callable[[int], tuple[float, float]]) -> Iterator[Figure]:
    rounds = [(run(size), run(10 * size)) for _ in range(figures.rounds_to_take(5))]
    for at, (cost, unit) in enumerate((("time", "s"), ("added memory", "MB"))):
        small, large = (statistics.median(pair[which][at] for pair in rounds) for which in (0, 1))
        yield Figure(f"{10 * size:,} {what}: {cost}", large, f"{size:,}", small, unit, at_most=12)


def _simulated_time() -> Iterator[Figure]:
    second, hour = interleaved(
        lambda: _busy_machine(272, "1s")[0], lambda: _busy_machine(272, "1h")[0], rounds=3
    )
    busy = "272 busy CPUs, 6 events each"
    yield Figure(f"{busy}: an hour", hour, "a second", second, "s", at_most=2)
    yield Figure(f"{busy}: a second", second, "real time", 1, "s", at_most=0.5)


def _sample_rate() -> Iterator[Figure]:
    (million,) = interleaved(lambda: _samples(10**6)[0])
    made = "a million samples, made and drained"
    yield Figure(made, 1e6 / million, "Linux's ceiling", LINUX_SAMPLES_A_SECOND, "/s", at_least=30)


def _cpus() -> Iterator[Figure]:
    return _tenfold("CPUs with 6 events, for an hour", 64, lambda n: _busy_machine(n, "1h"))


def _events() -> Iterator[Figure]:
    return _tenfold("events on one CPU, for an hour", 500, lambda n: _busy_machine(1, "1h", n))


ROWS = {
    "time": _simulated_time,
    "sample-rate": _sample_rate,
    "cpus": _cpus,
    "events": _events,
    "samples": lambda: _tenfold("samples", 10**6, _samples),
}
