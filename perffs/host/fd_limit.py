"""This process's own limit on descriptors.

Each event holds one of ours, and each ring two. Serving a call opens a few more for a moment, and
failing to would lose a count or a read. So whatever holds a descriptor for long asks `has_room`
first, which keeps a reserve free.
"""

import contextlib
import os
import resource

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
    in_use = os.stat("/proc/self/fd").st_size  # 0 before Linux 6.2, which does not count them
    if 0 < in_use <= _limit() - _RESERVE:
        return True
    return _can_open_reserve()


def _limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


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
    return fd < _limit() // 8
