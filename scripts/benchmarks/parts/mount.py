"""What the daemon costs to start, to read from and to keep."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from perffs import limits

from ..daemons import PERFFS, Tree, mounted, served
from ..figures import Figure, interleaved, seconds

READS = 2000


def _read_microseconds(fd: int) -> float:
    return seconds(lambda: [os.pread(fd, 128, 0) for _ in range(READS)]) / READS * 1e6


def _reads() -> Iterator[Figure]:
    empty = [sys.executable, str(Path(__file__).parents[1] / "empty_fuse.py")]
    with mounted() as tree, served(empty) as baseline:
        count = tree.open("c", "cycles pid=4242") / "count"
        ours, theirs = (os.open(path, os.O_RDONLY) for path in (count, baseline.path / "file"))
        costs = interleaved(
            lambda: _read_microseconds(ours), lambda: _read_microseconds(theirs), rounds=15
        )
        os.close(ours)
        os.close(theirs)
    work = "reading count on a held descriptor, in real time"
    yield Figure(work, costs[0], "an empty pyfuse3 handler", costs[1], "us", at_most=1.5)


def _start() -> Iterator[Figure]:
    def first_read() -> float:
        with tempfile.TemporaryDirectory() as directory:

            def work() -> None:
                subprocess.run([*PERFFS, "mount", directory], check=True)
                Path(directory, "clock/now").read_bytes()

            taken = seconds(work)
            subprocess.run([*PERFFS, "unmount", directory], check=True)
            return taken

    def imports() -> float:
        return seconds(lambda: subprocess.run([sys.executable, "-c", "import trio, pyfuse3"]))

    ours, theirs = interleaved(first_read, imports, rounds=15)
    work = "perffs mount, from start to first read"
    yield Figure(work, ours, "importing trio and pyfuse3", theirs, "s", at_most=2)


def _churn(tree: Tree, cycles: int) -> None:
    for n in range(cycles):
        os.rmdir(tree.open(f"e{n}", "cycles pid=4242 sample_period=1e9 pages=1"))


def _growth() -> Iterator[Figure]:
    with mounted() as tree:
        _churn(tree, limits.JOURNAL_STEPS // 2)  # three steps each, so the journal fills
        memory, descriptors = tree.megabytes(), tree.descriptors()
        _churn(tree, 100_000)
        work = "after 100,000 more opens and closes"
        # Python's allocator takes memory a megabyte at a time.
        yield Figure(f"{work}: memory", tree.megabytes(), "before", memory, "MB", at_most=1.02)
        yield Figure(f"{work}: descriptors", tree.descriptors(), "before", descriptors, "", 1)


def _batches() -> Iterator[Figure]:
    """Events that live this long are old to Python's collector by the time that they close."""

    def open_and_close_all() -> float:
        for event in [tree.open(f"e{n}", f"cycles cpu={n % 4}") for n in range(1000)]:
            os.rmdir(event)
        return tree.megabytes()

    with mounted() as tree:
        first, *later = (open_and_close_all() for _ in range(30))
    work = "opening 1,000 events and closing them, 30 times: memory"
    yield Figure(work, max(later), "once", first, "MB", at_most=2)


def _idle() -> Iterator[Figure]:
    with mounted() as tree:
        used = tree.cpu_seconds()
        waited = seconds(lambda: time.sleep(10))
        share = 100 * (tree.cpu_seconds() - used) / waited
        yield Figure("an idle mount in real time", share, "the target", 1, "% of a CPU", at_most=1)
        yield Figure("an idle daemon's memory", tree.megabytes(), "the target", 80, "MB", at_most=1)


def _memory() -> Iterator[Figure]:
    with mounted() as tree:
        for n in range(10_000):
            (tree.open(f"e{n}", f"cycles cpu={n % 4}") / "count").read_bytes()
        work = "memory with 10,000 counting events"
        yield Figure(work, tree.megabytes(), "the target", 200, "MB", at_most=1)


ROWS = {
    "read": _reads,
    "start": _start,
    "idle": _idle,
    "memory": _memory,
    "growth": _growth,
    "batches": _batches,
}
