"""What `--counts executed` costs, beside Valgrind's own tools."""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from ..figures import Figure, interleaved, paired

BENCHMARKS = Path(__file__).parents[1]
RUN = (sys.executable, "-m", "perffs", "run")
EXECUTED = (*RUN, "--counts", "executed")
NO_TOOL = ("valgrind", "-q", "--tool=none")
CACHEGRIND = (
    *("valgrind", "-q", "--tool=cachegrind", "--cachegrind-out-file=/dev/null"),
    *("--cache-sim=yes", "--branch-sim=yes"),
)
PYTHON_JOB = "names = {}\nfor n in range(500_000): names[n % 5000] = str(n) + 'x'"
SPIN = "int main(void) { for (volatile long n = 50000000; n--;); }"
SAMPLE_PERIOD = 1000
NO_THROTTLE = ("--set", "proc/sys/kernel/perf_event_max_sample_rate=100000000")
# The shell times the job, which leaves the launch of perffs and perf out.
TIMED = ("bash", "-c", 'TIMEFORMAT=%R; { time "$@" >/dev/null 2>&1; } 2>&1', "bash")


def _output(*command: object, **options: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, capture_output=True, text=True, **options).stdout


def _counted(events: str, job: Sequence[object]) -> float:
    only_the_job = ("--executed-in", job[0])
    return float(
        _output(*EXECUTED, *only_the_job, "--", "perf", "stat", "-e", events, *TIMED, *job)
    )


def _under(tool: Sequence[str], job: Sequence[object]) -> float:
    return float(_output(*TIMED, *tool, *job))


def _jobs(work: Path) -> dict[str, Sequence[object]]:
    text = work / "text"
    text.write_bytes(Path(shutil.which("bash") or "").read_bytes() * 3)
    return {"gzip": ("gzip", "-c", text), "a Python job": (sys.executable, "-Sc", PYTHON_JOB)}


def _counts(work: Path) -> Iterator[Figure]:
    for name, job in _jobs(work).items():
        ours, theirs = paired(
            partial(_counted, "instructions,branches", job), partial(_under, NO_TOOL, job), rounds=7
        )
        yield Figure(f"exact counts of {name}", ours, "--tool=none", theirs, "s", at_most=1.3)


def _models(work: Path) -> Iterator[Figure]:
    events = "instructions,cache-misses,branch-misses"
    for name, job in _jobs(work).items():
        ours, theirs = paired(
            partial(_counted, events, job), partial(_under, CACHEGRIND, job), rounds=7
        )
        yield Figure(f"both models of {name}", ours, "cachegrind", theirs, "s", at_most=0.6)


def _start(work: Path) -> Iterator[Figure]:
    job = (work / "empty",)
    _output("cc", "-xc", "-", "-o", *job, input="int main(void) {}")
    ours, theirs = paired(partial(_counted, "instructions", job), partial(_under, NO_TOOL, job))
    yield Figure("a C program's start in the engine", ours, "--tool=none", theirs, "s", at_most=1)


def _samples(work: Path) -> Iterator[Figure]:
    spin, data = work / "spin", work / "perf.data"
    _output("cc", "-O1", "-xc", "-", "-o", spin, input=SPIN)
    record = ("perf", "record", "-N", "-m", "16M", "-o", data, "-e", "instructions")

    def rate() -> float:
        flags = (*NO_THROTTLE, "--executed-in", spin)
        taken = float(_output(*EXECUTED, *flags, "--", *record, "-c", SAMPLE_PERIOD, *TIMED, spin))
        totals = _output("perf", "report", "--stats", "-i", data)
        return int(re.findall(r"SAMPLE events: *(\d+)", totals)[0]) / taken

    (ours,) = interleaved(rate, rounds=3)
    yield Figure("exact samples into perf record", ours, "the target", 50_000, "/s", at_least=1)


def _rdpmc(work: Path) -> Iterator[Figure]:
    for name in ("rdpmc", "calls"):
        _output("cc", "-O2", BENCHMARKS / f"{name}.c", "-o", work / name)
    ours, theirs = paired(
        lambda: float(_output(*EXECUTED, "--machine", "intel-skylake", "--", work / "rdpmc")),
        lambda: float(_output(work / "calls", "read")),
    )
    yield Figure("rdpmc in the engine", ours, "Linux's read", theirs, "µs", at_most=1)


def _in_a_directory(row: Callable[[Path], Iterator[Figure]]) -> Iterator[Figure]:
    _output(*EXECUTED, "--", "true")  # the first use builds the engine
    with tempfile.TemporaryDirectory() as directory:
        yield from row(Path(directory))


ROWS = {
    "counts": partial(_in_a_directory, _counts),
    "models": partial(_in_a_directory, _models),
    "start": partial(_in_a_directory, _start),
    "samples": partial(_in_a_directory, _samples),
    "rdpmc": partial(_in_a_directory, _rdpmc),
}
