"""How long a machine takes to start: a large one, and one beside QEMU's."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..figures import Figure, interleaved, seconds

# The one with the most PMUs and files, and the one with the most CPUs.
LARGEST = ("intel-skylake", "power8")
VM = Path(__file__).parents[2] / "vm"
STAT = "perf stat -e cycles true"


def _start_and_end(machine: str) -> float:
    command = (sys.executable, "-m", "perffs", "run", "--machine", machine, "--", "true")
    return seconds(lambda: subprocess.run(command, check=True))


def _start() -> Iterator[Figure]:
    measures = [partial(_start_and_end, machine) for machine in ("generic", *LARGEST)]
    generic, *large = interleaved(*measures, rounds=7)
    for machine, taken in zip(LARGEST, large, strict=True):
        name = f"perffs run -- true on {machine}"
        yield Figure(name, taken, "on generic", generic, "s", at_most=1.5)


def _beside_qemu() -> Iterator[Figure]:
    def timed(*command: object) -> float:
        words = [str(word) for word in command]
        return seconds(lambda: subprocess.run(words, check=True, capture_output=True))

    run = (sys.executable, "-m", "perffs", "run", "--machine", "arm-neoverse", "--")
    with tempfile.TemporaryDirectory() as empty:
        booting = partial(timed, VM, "run", "--packages", "linux-perf", empty, STAT)
        booting()  # which downloads the kernel and perf
        ours, theirs = interleaved(partial(timed, *run, *STAT.split()), booting, rounds=3)
    yield Figure("perf stat on an Arm PMU, with launch", ours, "booting QEMU", theirs, "s")


ROWS = {"start": _start, "qemu": _beside_qemu}
