"""What `perffs run` costs a program."""

import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..figures import Figure, paired, seconds

BENCHMARKS = Path(__file__).parents[1]
RUN = (sys.executable, "-m", "perffs", "run", "--")
# Divisions that wait for each other take a steady time, unlike a loop over memory.
SPIN = "int main(void) { double x = 2; for (long n = ROUNDS; n--;) x = 3 / x; return x < 0; }"
TRIAL_ROUNDS = 50_000_000
SOURCE_FILES, FUNCTIONS = 10, 40
FUNCTION = (
    "int f{0}(int *a) {{ int s = 0; for (int i = 0; i < *a; i++) s += a[i] % {0}; return s; }}"
)
# The argument of calls.c, what it measures, and the target.
CALLS = (
    ("read", "a counter's read", 30),
    ("reads", "a read of one of four counters, in turn,", 30),
    ("measure", "a counter's reset, enable, disable and read", None),
    ("poll", "any poll", None),
)


class Host(NamedTuple):
    run: tuple[object, ...]
    where: str
    record: float  # the targets
    compile: float


ORDINARY = Host(RUN, "", 1.3, 1.1)
CONTAINER = Host((BENCHMARKS.parent / "as-container", *RUN), " in a default container", 1.4, 1.25)


def _output(*command: object, **options: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, capture_output=True, text=True, **options).stdout


def _cost(*command: object) -> float:
    return float(_output(*command))


def _timed(*command: object) -> float:
    return seconds(lambda: _output(*command))


def _record(work: Path, host: Host) -> Iterator[Figure]:
    def build(rounds: float) -> None:
        _output("cc", f"-DROUNDS={int(rounds)}", "-xc", "-", "-o", work / "spin", input=SPIN)

    build(TRIAL_ROUNDS)
    build(TRIAL_ROUNDS * 2 / _timed(work / "spin"))
    record = ("perf", "record", "--no-bpf-event", "-o", work / "perf.data")
    ours, native = paired(
        lambda: _timed(*host.run, *record, "-e", "cycles", work / "spin"),
        lambda: _timed(*record, "-e", "cpu-clock", work / "spin"),
        rounds=3,
    )
    name = f"perf record of a two-second program{host.where}, with launch"
    yield Figure(name, ours, "the same on Linux", native, "s", at_most=host.record, calibrated=True)


def _calls(work: Path) -> Iterator[Figure]:
    client = work / "calls"
    _output("cc", "-O2", BENCHMARKS / "calls.c", "-o", client)
    for what, name, target in CALLS:
        ours, native = paired(partial(_cost, *RUN, client, what), partial(_cost, client, what))
        yield Figure(f"{name} under perffs run", ours, "Linux", native, "µs", at_most=target)


def _asking(work: Path) -> Iterator[Figure]:
    client = work / "asking"
    _output("cc", "-O2", BENCHMARKS / "asking.c", "-o", client)
    for what in ("open", "sched_getcpu", *(["cpuid"] if platform.machine() == "x86_64" else [])):
        ours, native = paired(partial(_cost, *RUN, client, what), partial(_cost, client, what))
        yield Figure(f"any {what} under perffs run", ours, "Linux", native, "µs")


def _echo() -> Iterator[Figure]:
    client = (sys.executable, BENCHMARKS / "echo.py")
    ours, native = paired(lambda: float(_output(*RUN, *client)), lambda: float(_output(*client)))
    name = "an asyncio echo under perffs run, with no event open"
    yield Figure(name, ours, "the same on Linux", native, "µs", at_most=1.3)


def _compile(work: Path, host: Host) -> Iterator[Figure]:
    """The job times itself, which leaves the launch out."""
    for index in range(SOURCE_FILES):
        functions = "\n".join(FUNCTION.format(n + 2) for n in range(FUNCTIONS))
        (work / f"{index}.c").write_text(f"#include <stdio.h>\n{functions}\n")
    job = ("sh", "-c", 'date +%s.%N; for file in *.c; do cc -O2 -c "$file"; done; date +%s.%N')

    def duration(*command: str) -> float:
        began, ended = map(float, _output(*command, cwd=work).split())
        return ended - began

    ours, native = paired(lambda: duration(*host.run, *job), lambda: duration(*job), rounds=9)
    name = f"a compile job under perffs run{host.where}, without launch"
    yield Figure(name, ours, "the same on Linux", native, "s", at_most=host.compile)


def _in_a_directory(row: Callable[..., Iterator[Figure]], *host: Host) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as directory:
        yield from row(Path(directory), *host)


ROWS = {
    "record": lambda: _in_a_directory(_record, ORDINARY),
    "calls": lambda: _in_a_directory(_calls),
    "asking": lambda: _in_a_directory(_asking),
    "echo": _echo,
    "compile": lambda: _in_a_directory(_compile, ORDINARY),
    "container-record": lambda: _in_a_directory(_record, CONTAINER),
    "container-compile": lambda: _in_a_directory(_compile, CONTAINER),
}
