"""Giving a program its events at numbers that the filter traps, and never over another file.

A listener can install a descriptor at the lowest free number, or at a number of its choice, in
place of whatever is there. The second is safe only if no other thread can take that number
meanwhile. So a process with threads gets the lowest, and is then made to move it up with F_DUPFD.
"""

import errno
import fcntl
import os

from perffs.errors import PerfError
from perffs.host import procfs
from perffs.run.descriptors.descriptor import Descriptor
from perffs.run.descriptors.low import LowDescriptors
from perffs.run.descriptors.table import EventTable
from perffs.run.trap.listener import AtStop, Call
from perffs.run.trap.tracee import Tracee


class Numbers:
    def __init__(self, table: EventTable, low: LowDescriptors, first_fd: int) -> None:
        self._table = table
        self._low = low
        self._first_fd = first_fd
        # Where the latest search ended. Looking at every number each time would be quadratic.
        self._hint = first_fd
        self._hint_for = (0, 0)  # that thread, and the table's removals by then

    def give(
        self, call: Call, descriptor: Descriptor, ours: int, *, close_on_exec: bool
    ) -> int | AtStop:
        """Closes ours."""
        try:
            if may_choose := self._may_choose(call):
                if (number := self._install_high(call, ours, close_on_exec)) is not None:
                    return number
                if not call.tracee:
                    raise PerfError(
                        errno.EMFILE,
                        f"without ptrace, events need descriptors from {self._first_fd} up,"
                        " and RLIMIT_NOFILE leaves none free",
                    )
            lowest = call.install_lowest(ours, close_on_exec=close_on_exec)
        finally:
            os.close(ours)
        if lowest >= self._first_fd or not call.tracee:
            return lowest
        if may_choose:  # and there was no high number to be had
            self._low.watch(call.tracee.pid, descriptor)
            return lowest
        return AtStop(lambda tracee: self.move_up(tracee, descriptor, lowest, close_on_exec))

    def _may_choose(self, call: Call) -> bool:
        """Without ptrace we must choose, unless other files have come up to our numbers."""
        if procfs.is_single_threaded(call.tid):
            return True
        return not call.tracee and not procfs.fd_link(call.tid, self._first_fd - 1)

    def _install_high(self, call: Call, ours: int, close_on_exec: bool) -> int | None:
        """None if the caller's limit leaves no such number."""
        if self._hint_for != (call.tid, self._table.removals):
            self._hint, self._hint_for = self._first_fd, (call.tid, self._table.removals)
        number = self._hint = _first_free(call.tid, self._hint)
        try:
            call.install(ours, number, close_on_exec=close_on_exec)
        except OSError as error:
            if error.errno in (errno.EBADF, errno.EMFILE):
                return None
            raise
        self._hint += 1
        return number

    def duplicate(
        self, tracee: Tracee, descriptor: Descriptor, fd: int, lowest: int, close_on_exec: bool
    ) -> int:
        """F_DUPFD in a stopped thread. The copy is low only if its limit leaves no other."""
        if (copy := self._high_copy(tracee, fd, close_on_exec)) is not None:
            return copy
        copy = tracee.inject("fcntl", fd, _dupfd(close_on_exec), lowest)
        self._low.watch(tracee.pid, descriptor)
        return copy

    def move_up(self, tracee: Tracee, descriptor: Descriptor, fd: int, close_on_exec: bool) -> int:
        """Renumber a descriptor that a stopped thread has not been told of yet."""
        if fd >= self._first_fd:
            return fd
        if (copy := self._high_copy(tracee, fd, close_on_exec)) is None:
            self._low.watch(tracee.pid, descriptor)
            return fd
        tracee.inject("close", fd)
        return copy

    def _high_copy(self, tracee: Tracee, fd: int, close_on_exec: bool) -> int | None:
        try:
            return tracee.inject("fcntl", fd, _dupfd(close_on_exec), self._first_fd)
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.EMFILE):
                return None
            raise


def _dupfd(close_on_exec: bool) -> int:
    return fcntl.F_DUPFD_CLOEXEC if close_on_exec else fcntl.F_DUPFD


def _first_free(tid: int, number: int) -> int:
    while link := procfs.fd_link(tid, number):
        if link == procfs.HIDDEN:
            reason = "the caller is not dumpable, so perffs cannot see its descriptors"
            raise PerfError(errno.EPERM, reason)
        number += 1
    return number
