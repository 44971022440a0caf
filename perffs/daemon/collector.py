"""Python's garbage collector, which rests while a daemon starts."""

import gc


def pause() -> None:
    """Nearly all that start-up makes is kept, so looking for garbage in it only costs time."""
    gc.disable()


def resume() -> None:
    """What exists now is left out of all collections, which would stop to visit every module."""
    gc.freeze()
    gc.enable()
