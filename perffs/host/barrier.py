"""Ordering our accesses to memory that we share with another process, or with the host's kernel."""

import threading

from perffs.host.arch import HOST

_lock = threading.Lock()


def _release_then_acquire() -> None:
    """Arm moves no access across a release that is followed by an acquire."""
    with _lock:
        pass
    with _lock:
        pass


def _nothing() -> None:
    """x86 already keeps the orders that a ring needs: it only lets a load overtake a store."""


barrier = _nothing if HOST.name == "x86_64" else _release_then_acquire
