"""Python's garbage collector, which rests while a daemon starts."""

import gc

# Closed events are cycles, and only a full collection frees those that have grown old. But a
# machine that only grows would be searched whole again and again, for nothing.
_FULL = 2  # the generation
_USUAL_GAP, _LONG_GAP = 10, 40  # in collections of the middle generation; Python's own is 10
_WORTH_IT = 10_000  # objects freed, after which the next full collection keeps the usual gap


def pause() -> None:
    """Nearly all that start-up makes is kept, so looking for garbage in it only costs time."""
    gc.disable()


def resume() -> None:
    """What exists now is left out of all collections, which would stop to visit every module."""
    gc.freeze()
    if _choose_next_gap not in gc.callbacks:
        gc.callbacks.append(_choose_next_gap)
    gc.enable()


def _choose_next_gap(phase: str, collection: dict[str, int]) -> None:
    if phase == "stop" and collection["generation"] == _FULL:
        young, middle, _ = gc.get_threshold()
        gap = _USUAL_GAP if collection["collected"] >= _WORTH_IT else _LONG_GAP
        gc.set_threshold(young, middle, gap)
