"""Python's garbage collector, which rests while a daemon starts and runs seldom afterwards."""

import gc

# Python's own threshold is 700, at which a growing machine is searched whole again and again.
_NEW_OBJECTS = 10_000


def pause() -> None:
    """Nearly all that start-up makes is kept, so looking for garbage in it only costs time."""
    gc.disable()


def resume() -> None:
    """What exists now is left out of all collections, which would stop to visit every module."""
    gc.freeze()
    gc.set_threshold(_NEW_OBJECTS)
    gc.enable()
