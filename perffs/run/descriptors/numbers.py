"""Giving a program a descriptor at a number that the filter traps."""

import errno
import os

from perffs.errors import PerfError
from perffs.host import procfs
from perffs.run.trap.listener import Call


class Numbers:
    def __init__(self, first_fd: int) -> None:
        self._first_fd = first_fd
        # Where the latest search ended. Looking at every number each time would be quadratic.
        self._hint_for, self._hint = 0, first_fd

    def forget_hint(self) -> None:
        """An event has been closed, so a lower number may be free."""
        self._hint_for = 0

    def give(self, call: Call, ours: int, *, close_on_exec: bool, lowest: int = 0) -> int:
        """Closes ours."""
        floor = max(self._first_fd, lowest)
        use_hint = self._hint_for == call.tid and self._hint > floor
        try:
            for start in (self._hint, floor) if use_hint else (floor,):
                number = _first_free(call.tid, start)
                try:
                    call.install(ours, number, close_on_exec=close_on_exec)
                except OSError as error:
                    if error.errno in (errno.EBADF, errno.EMFILE):  # beyond its limit
                        continue
                    raise
                if floor == self._first_fd:
                    self._hint_for, self._hint = call.tid, number + 1
                return number
        finally:
            os.close(ours)
        reason = f"events get descriptors from {floor} up, and RLIMIT_NOFILE leaves none free"
        raise PerfError(errno.EMFILE, reason)


def _first_free(tid: int, number: int) -> int:
    while link := procfs.fd_link(tid, number):
        if link == procfs.HIDDEN:
            reason = "the caller is not dumpable, so perffs cannot see its descriptors"
            raise PerfError(errno.EPERM, reason)
        number += 1
    return number
