"""Letting go of the program's descriptors, so that a pipe ends when the program closes it."""

import contextlib
import os
import sys
from collections.abc import Iterable

import trio

from perffs.host import portable, procfs, syscalls

_STDERR = 2
_LOOK_SECONDS = 0.25


def _replace(fd: int, ours: int) -> None:
    os.dup2(ours, fd)
    os.close(ours)


def let_go(fds: Iterable[int]) -> None:
    """Of all but the standard error. Nothing of ours may get a standard stream's number."""
    for fd in fds:
        if fd > _STDERR:
            os.close(fd)
        elif fd < _STDERR:
            _replace(fd, os.open(os.devnull, os.O_RDWR))


class StandardError:
    """We need it for warnings. If it is a pipe, we hold it only as long as the program does."""

    def __init__(self) -> None:
        self._link = procfs.fd_link(os.getpid(), _STDERR)
        self._handle: int | None = None  # while we have let go; it is no end of the pipe

    def warn(self, message: str) -> None:
        self.take_back()
        with contextlib.suppress(OSError):
            print(f"perffs: warning: {message}", file=sys.stderr, flush=True)

    async def follow(self, pid: int) -> None:
        while self._link.startswith("pipe:"):
            await trio.sleep(_LOOK_SECONDS)
            if self._handle is None and not self._is_held(pid):
                self._handle = syscalls.reopen(_STDERR, portable.O_PATH)
                _replace(_STDERR, os.open(os.devnull, os.O_WRONLY))

    def take_back(self) -> None:
        """This fails if the pipe's reader has gone, and then nobody is listening."""
        if self._handle is not None:
            with contextlib.suppress(OSError):
                _replace(_STDERR, syscalls.reopen(self._handle, os.O_WRONLY | os.O_NONBLOCK))
                os.set_blocking(_STDERR, True)
            os.close(self._handle)
            self._handle = None

    def _is_held(self, pid: int) -> bool:
        """A program that is ending counts as holding it, since we may have a last word."""
        links = (procfs.fd_link(pid, fd) for fd in (_STDERR, *procfs.fds(pid)))
        if any(link in (self._link, procfs.HIDDEN) for link in links):
            return True
        return not procfs.data(f"{pid}/cmdline")
