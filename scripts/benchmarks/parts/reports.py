"""What reports, sweeps, marked tests, `top` and `import` cost."""

import json
import os
import pty
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ..daemons import PERFFS, Tree, mounted
from ..figures import Figure, interleaved, seconds

STAT = ("perf", "stat", "true")
BUSY = ("sh", "-c", "i=0; while [ $i -lt 300000 ]; do i=$((i + 1)); done")
TESTS = 10
SUITE = f"""
import pytest
@pytest.mark.parametrize("n", range({TESTS}))
def test_nothing(n): pass
"""
TOP_CPUS, TOP_SECONDS = 272, 5
SAMPLES = 10_000
STACKS = [f"main;step{n % 7};leaf{n} {n + 1}" for n in range(50)]


def _run(*command: object, **options: object) -> bytes:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, capture_output=True, **options).stdout


def _timer(*command: object, **options: object) -> Callable[[], float]:
    return partial(seconds, partial(_run, *command, **options))


def _sweep(work: Path) -> Iterator[Figure]:
    """Also with one job, which shows the sweep's own cost whatever the host's CPUs."""
    rows = json.loads(_run(*PERFFS, "sweep", "--json", "--", *STAT))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "".join(f"{row['command']}\n" for row in rows) + "true"
    parallel, serial, one_by_one = interleaved(
        _timer(*PERFFS, "sweep", "--", *STAT),
        _timer(*PERFFS, "sweep", "-j1", "--", *STAT),
        _timer("sh", "-c", script, env=os.environ | {"PATH": path}),
        rounds=1,
    )
    name, baseline = "a sweep of perf stat true", "its runs one by one"
    yield Figure(name, parallel, baseline, one_by_one, "s", at_most=1.2)
    yield Figure(f"{name}, with one job", serial, baseline, one_by_one, "s", at_most=1.2)


def _marked(work: Path) -> Iterator[Figure]:
    (work / "test_plain.py").write_text(SUITE)
    (work / "test_marked.py").write_text(f"{SUITE}pytestmark = pytest.mark.perffs\n")
    pytest = (sys.executable, "-m", "pytest", "-q")
    marked, plain, launch = interleaved(
        _timer(*pytest, "test_marked.py", cwd=work),
        _timer(*pytest, "test_plain.py", cwd=work),
        _timer(*PERFFS, "run", "--", "true"),
        rounds=3,
    )
    added = (marked - plain) / TESTS
    yield Figure("what the mark adds to a test", added, "perffs run -- true", launch, "s", 2)


def _report(work: Path) -> Iterator[Figure]:
    record = ("perf", "record", "--no-bpf-event", "-o", work / "perf.data", *BUSY)
    without, as_json, as_html = interleaved(
        _timer(*PERFFS, "run", "--", *record),
        _timer(*PERFFS, "run", "--report", work / "report.json", "--", *record),
        _timer(*PERFFS, "run", "--report", work / "report.html", "--", *record),
    )
    for form, taken in (("JSON", as_json), ("HTML", as_html)):
        yield Figure(f"perf record with a report in {form}", taken, "none", without, "s", 1.05)


def _discard(fd: int) -> None:
    try:
        while os.read(fd, 1 << 16):
            pass
    except OSError:  # the terminal's other end has closed
        os.close(fd)


def _top(work: Path) -> Iterator[Figure]:
    """The CPU time of `top` and of the daemon that answers it, once both have started."""
    with mounted("--cpus", TOP_CPUS) as tree:
        for cpu in range(TOP_CPUS):
            for event in ("cycles", "instructions"):
                tree.open(f"{event}{cpu}", f"{event} cpu={cpu}")
        screen, terminal = pty.openpty()
        command = [*PERFFS, "top", tree.path]
        with subprocess.Popen(command, stdin=terminal, stdout=terminal) as top:
            os.close(terminal)
            os.read(screen, 1)
            threading.Thread(target=_discard, args=[screen]).start()
            time.sleep(0.5)
            both = (tree, Tree(tree.path, top.pid))
            before = sum(one.cpu_seconds() for one in both)
            passed = seconds(partial(time.sleep, TOP_SECONDS))
            used = sum(one.cpu_seconds() for one in both) - before
            top.terminate()
    name = f"CPU time of top and its daemon, with {TOP_CPUS} CPUs and {2 * TOP_CPUS} events"
    yield Figure(name, used, "the time that passed", passed, "s", at_most=0.1)


def _import(work: Path) -> Iterator[Figure]:
    """The profiles are a simulated task's, so that their sizes are exact."""
    sampling = "sample_period=1000000 sample_type=ip,tid,time,period,callchain pages=4096"
    with mounted("--clock", "manual", "--scenario", "idle", "--rate", "cycles=1e9") as tree:
        tree.write("spawn", json.dumps({"pid": 100, "stacks": STACKS}))
        event = tree.open("profile", f"cycles pid=100 {sampling}")
        for name, more in (("small", SAMPLES), ("large", 9 * SAMPLES)):
            tree.write("clock/advance", f"{more}ms")
            (work / name).write_bytes((event / "perf.data").read_bytes())
    for name, samples in (("small", SAMPLES), ("large", 10 * SAMPLES)):
        assert f"from {samples} samples".encode() in _run(*PERFFS, "import", work / name)
    small, large = interleaved(
        *(_timer(*PERFFS, "import", work / name) for name in ("small", "large")), rounds=3
    )
    yield Figure(f"importing {10 * SAMPLES:,} samples", large, f"{SAMPLES:,}", small, "s", 12)


def _in_a_directory(row: Callable[[Path], Iterator[Figure]]) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as directory:
        yield from row(Path(directory))


_ROWS = {"sweep": _sweep, "marked": _marked, "report": _report, "top": _top, "import": _import}
ROWS = {name: partial(_in_a_directory, row) for name, row in _ROWS.items()}
