"""A timerfd, for waits that are shorter than the millisecond which poll can express."""

import contextlib
import os
import struct
import time

from perffs.host.syscalls import checked, libc
from perffs.text import NS_PER_S

_TFD_TIMER_ABSTIME = 1
_ITIMERSPEC = struct.Struct("16xll")  # no interval, and then the time


class Timer:
    """`fd` is readable from the time that was set until `clear` or the next `set`."""

    def __init__(self) -> None:
        self.fd = checked(libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_NONBLOCK | os.O_CLOEXEC))

    def set(self, monotonic_ns: int) -> None:
        """0 is never."""
        when = _ITIMERSPEC.pack(*divmod(monotonic_ns, NS_PER_S))
        checked(libc.timerfd_settime(self.fd, _TFD_TIMER_ABSTIME, when, None))

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.fd, 8)
