"""Samples that carry a branch stack, through the mount."""

import os
from collections.abc import Iterator

from ..daemons import mounted
from ..figures import Figure, interleaved, seconds

_ZEN4 = ("--machine", "amd-zen4", "--clock", "manual", "--scenario", "idle", "--rate", "cycles=1e9")
_PERIOD = 20_000
_REQUEST = (
    f"cycles pid=1 sample_period={_PERIOD} sample_type=ip,tid,time,period,branch_stack"
    " branch_sample_type=any pages=4096"
)
_SAMPLE_BYTES = 48 + 16 * 24
_SAMPLES, _AT_A_TIME = 1_000_000, 25_000


def _seconds_for_a_million() -> float:
    """In a new daemon, which has yet to load numpy. The reader empties the ring as it fills."""
    with mounted(*_ZEN4) as tree:
        tree.write("spawn", '{"pid": 1, "stacks": ["main;a 70", "main;b 30"]}')
        ring = os.open(tree.open("s", _REQUEST) / "ring", os.O_RDONLY)

        def work() -> None:
            drained = 0
            for _ in range(_SAMPLES // _AT_A_TIME):
                tree.write("clock/advance", str(_AT_A_TIME * _PERIOD))
                drained += sum(map(len, iter(lambda: os.read(ring, 1 << 20), b"")))
            assert drained == _SAMPLE_BYTES * _SAMPLES

        taken = seconds(work)
        os.close(ring)
        return taken


def _branch_stacks() -> Iterator[Figure]:
    (taken,) = interleaved(_seconds_for_a_million, rounds=3)
    work = "a million samples with 16 branches each, made and drained"
    yield Figure(work, _SAMPLES / taken, "the target", 1e6, "/s", at_least=1)


ROWS = {"branches": _branch_stacks}
