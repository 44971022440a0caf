"""The pipe that stands for an event in a program, so that the host's kernel does the waiting."""

import contextlib
import os
import select

from perffs.host import portable, procfs
from perffs.host.syscalls import is_ready, reopen


class EventPipe:
    """The program holds the read end. We hold the other, which reports EPOLLERR once it is closed.

    To show POLLHUP we must let go of our end. Then we keep an O_PATH handle in its place, and
    `abandoned` has to be asked.
    """

    def __init__(self, epoll: select.epoll, owners: dict[int, "EventPipe"]) -> None:
        self._epoll = epoll
        self._owners = owners  # by our end
        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        os.close(reader)
        self.link = f"pipe:[{os.fstat(writer).st_ino}]"  # as /proc shows it
        self.shown = 0
        self._hold(writer)

    def _hold(self, writer: int) -> None:
        self._fd = writer
        self._owners[writer] = self
        self._epoll.register(writer, 0)

    def _let_go(self) -> None:
        self._epoll.unregister(self._fd)
        del self._owners[self._fd]
        os.close(self._fd)

    def open(self, mode: int = os.O_RDONLY) -> int:
        return reopen(self._fd, mode | os.O_NONBLOCK)

    def copy_from(self, tid: int, fd: int) -> int:
        """The thread's own read end, which its epoll sets know, or else one like it."""
        with contextlib.suppress(OSError):
            copy = procfs.copy_fd(tid, fd)
            if procfs.fd_link(os.getpid(), copy) == self.link:
                return copy
            os.close(copy)
        return self.open()

    def show(self, mask: int) -> None:
        """Make poll say POLLIN, POLLHUP or nothing. Each POLLIN is a new edge."""
        if self.shown == select.POLLIN:
            reader = self.open()
            with contextlib.suppress(BlockingIOError):
                os.read(reader, 1)
            os.close(reader)
        was_hung_up = self.shown == select.POLLHUP
        if mask == select.POLLHUP and not was_hung_up:
            handle = reopen(self._fd, portable.O_PATH)
            self._let_go()
            self._fd = handle
        elif mask != select.POLLHUP and was_hung_up:
            handle = self._fd
            self._hold(self.open(os.O_WRONLY))
            os.close(handle)
        if mask == select.POLLIN:
            with contextlib.suppress(BrokenPipeError, BlockingIOError):
                os.write(self._fd, b"\0")
        self.shown = mask

    @property
    def abandoned(self) -> bool:
        writer = self.open(os.O_WRONLY)
        has_error = is_ready(writer, 0)
        os.close(writer)
        return has_error

    def close(self) -> None:
        if self.shown == select.POLLHUP:
            os.close(self._fd)
        else:
            self._let_go()
