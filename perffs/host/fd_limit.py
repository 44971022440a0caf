"""This process's own limit on descriptors.

Each event holds one of ours, and each ring two. Serving a call opens a few more for a moment, and
failing to would lose a count or a read. So whatever holds a descriptor for long asks `has_room`
first, which keeps a reserve free.
"""

import contextlib
import os
import resource
import select

SHORTAGE = "perffs itself has run out of descriptors, so it refuses new events; raise ulimit -Hn"
_RESERVE = 16
_NR_OPEN = 1 << 20  # the kernel's usual ceiling


def raise_limit() -> tuple[int, int]:
    """As far as we may. Returns the limit as it was, for programs."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for most in (hard, max(hard, _NR_OPEN)):  # the second needs CAP_SYS_RESOURCE
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return soft, hard


def has_room() -> bool:
    return _highest_are_free() or _can_open_reserve()


def _highest_are_free() -> bool:
    """The lowest free number is always given out, so this is the usual case. It takes one poll."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    highest = range(max(0, limit - _RESERVE), limit)
    poller = select.poll()
    for fd in highest:
        poller.register(fd, 0)
    return poller.poll(0) == [(fd, select.POLLNVAL) for fd in highest]


def _can_open_reserve() -> bool:
    spare: list[int] = []
    try:
        spare.append(os.open("/", os.O_RDONLY))
        while len(spare) < _RESERVE:
            spare.append(os.dup(spare[0]))
    except OSError:
        return False
    finally:
        for fd in spare:
            os.close(fd)
    return True


def may_cache(fd: int) -> bool:
    """Whether to keep a descriptor that only saves time. Most of the room is left for events."""
    return fd < resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8
