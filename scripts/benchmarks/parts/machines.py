"""What a large machine adds to the start of `perffs run`."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from ..figures import Figure, interleaved, seconds

# The one with the most PMUs and files, and the one with the most CPUs.
LARGEST = ("intel-skylake", "power8")


def _start_and_end(machine: str) -> float:
    command = (sys.executable, "-m", "perffs", "run", "--machine", machine, "--", "true")
    return seconds(lambda: subprocess.run(command, check=True))


def _start() -> Iterator[Figure]:
    measures = [partial(_start_and_end, machine) for machine in ("generic", *LARGEST)]
    generic, *large = interleaved(*measures, rounds=7)
    for machine, taken in zip(LARGEST, large, strict=True):
        name = f"perffs run -- true on {machine}"
        yield Figure(name, taken, "on generic", generic, "s", at_most=1.5)


ROWS = {"start": _start}
