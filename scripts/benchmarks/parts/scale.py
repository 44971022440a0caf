"""Cost against simulated time, CPUs, events and samples, through the mount."""

import os
import time
from collections.abc import Iterator
from functools import partial

from ..daemons import mounted
from ..figures import Figure, interleaved, seconds, tenfold

MANUAL = ("--clock", "manual", "--scenario", "idle", "--rate", "cycles=1e9")
FIELDS = "sample_type=ip,tid,time,period"  # 40 bytes
SAMPLES = f"sample_period=20000 {FIELDS}"  # 50,000 a second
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


def _by_frequency(rate: str) -> float:
    """Samples a second, made and drained, at perf's default frequency once numpy is loaded."""
    with mounted(*MANUAL) as tree:
        tree.write("spawn", f'{{"pid": 1, "rates": {{"cycles": "{rate}"}}}}')
        event = tree.open("s", f"cycles pid=1 sample_freq=4000 {FIELDS} pages=16384")
        with open(event / "ring", "rb", buffering=0) as ring:
            tree.write("clock/advance", "1s")
            ring.readall()
            began = time.perf_counter()
            tree.write("clock/advance", "250s")
            drained = sum(map(len, iter(lambda: ring.read(1 << 20), b"")))
            return drained / 40 / (time.perf_counter() - began)


def _frequency_mode() -> Iterator[Figure]:
    steady, wavering = interleaved(
        lambda: _by_frequency("2e9"), lambda: _by_frequency("1234567891")
    )
    for period, rate in (("settles", steady), ("never quite settles", wavering)):
        work = f"samples in frequency mode, with a period that {period}"
        yield Figure(work, rate, "Linux's ceiling", LINUX_SAMPLES_A_SECOND, "/s", at_least=10)


def _longest_wait(request: str) -> float:
    """For a read of the clock, while 64 CPUs have more to sample than real time allows."""
    with mounted("--scenario", "idle", "--cpus", 64) as tree:
        for pid in range(1, 65):
            tree.write("spawn", f'{{"pid": {pid}}}')
            tree.open(str(pid), f"cycles pid={pid} {request} disabled")
        waits = [seconds(partial(tree.write, f"events/{n}/ctl/enable", "1")) for n in range(1, 65)]
        for _ in range(100):
            waits.append(seconds((tree.path / "clock/now").read_bytes))
            time.sleep(0.02)
        return max(waits)


def _overload() -> Iterator[Figure]:
    for kind, request in (
        ("frequency mode", "sample_freq=90000"),
        ("samples with read", "sample_period=50000 sample_type=read overwrite"),
    ):
        (wait,) = interleaved(partial(_longest_wait, request), rounds=3)
        work = f"overloaded by {kind}: a client's longest wait"
        yield Figure(work, wait, "a tenth of a second", 0.1, "s", at_most=1)


def _cpus() -> Iterator[Figure]:
    return tenfold("CPUs with 6 events, for an hour", 64, lambda n: _busy_machine(n, "1h"))


def _events() -> Iterator[Figure]:
    return tenfold("events on one CPU, for an hour", 500, lambda n: _busy_machine(1, "1h", n))


ROWS = {
    "time": _simulated_time,
    "sample-rate": _sample_rate,
    "frequency": _frequency_mode,
    "overload": _overload,
    "cpus": _cpus,
    "events": _events,
    "samples": lambda: tenfold("samples", 10**6, _samples),
}
