"""Counters of the work that the simulation has done."""

import msgspec


class Stats(msgspec.Struct):
    """Work that was really done: skipped rotations and unbuilt samples add nothing."""

    events: int = 0
    ring_bytes: int = 0
    passes: int = 0
    visits: int = 0  # groups in the queues that the passes took up
    last_pass_visits: int = 0
    most_pass_visits: int = 0
    rotations: int = 0
    steps: int = 0
    leaps: int = 0
    records_offered: int = 0
    samples_built: int = 0
