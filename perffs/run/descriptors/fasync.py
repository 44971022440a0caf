"""Overflow signals, with the si_code and si_fd that Linux gives them."""

import contextlib
import fcntl
import os
import socket
import struct
from collections.abc import Iterator

F_SETOWN_EX, F_GETOWN_EX = 15, 16
OWNER_THREAD, OWNER_PROCESS, OWNER_GROUP = range(3)
OWNER = struct.Struct("ii")


@contextlib.contextmanager
def _numbered(fd: int, number: int) -> Iterator[None]:
    """Give a descriptor this number for a moment, whoever has it."""
    try:
        saved = os.dup(number)
    except OSError:
        saved = None
    os.dup2(fd, number, inheritable=False)
    try:
        yield
    finally:
        if saved is None:
            os.close(number)
        else:
            os.dup2(saved, number, inheritable=False)
            os.close(saved)


class Fasync:
    """No process may forge a POLL_IN or POLL_HUP, so we have a socket of our own cause them."""

    def __init__(self) -> None:
        self.fd: int | None = None  # through which O_ASYNC was set
        self.owner = (OWNER_THREAD, 0)
        self.signal = 0

    def send(self, *, last: bool) -> None:
        if self.fd is None or not self.owner[1]:
            return
        near, far = socket.socketpair()
        with contextlib.suppress(OSError), far, near:  # the owner may have gone
            fcntl.fcntl(near, F_SETOWN_EX, OWNER.pack(*self.owner))
            fcntl.fcntl(near, fcntl.F_SETSIG, self.signal)
            # si_fd is the number that the descriptor has when O_ASYNC is set.
            same = near.fileno() == self.fd
            with contextlib.nullcontext() if same else _numbered(near.fileno(), self.fd):
                fcntl.fcntl(self.fd, fcntl.F_SETFL, os.O_ASYNC)
            if last:
                far.close()
            else:
                far.send(b"\0")
