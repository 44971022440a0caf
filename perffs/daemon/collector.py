"""Python's garbage collector, which rests while a daemon starts."""

import gc

# Young objects are collected as usual, since each closed event leaves cycles. But at Python's own
# 10 collections of the middle generation, a growing machine is searched whole again and again.
_BETWEEN_FULL_COLLECTIONS = 100


def pause() -> None:
    """Nearly all that start-up makes is kept, so looking for garbage in it only costs time."""
    gc.disable()


def resume() -> None:
    """What exists now is left out of all collections, which would stop to visit every module."""
    gc.freeze()
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _BETWEEN_FULL_COLLECTIONS)
    gc.enable()
