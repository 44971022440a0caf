"""Overflow signals, with the si_code and si_fd that Linux gives them."""

import contextlib
import fcntl
import os
import socket
import struct
from collections.abc import Iterator

from perffs.kernel import Band, Fasync
from perffs.world.task import Task

_F_SETOWN_EX = 15
_MOST_AT_ONCE = 1024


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


def _send(target: Fasync, band: Band) -> None:
    """No process may forge a POLL_IN or POLL_HUP, so we have a socket of our own cause them."""
    assert target.fd is not None
    near, far = socket.socketpair()
    with contextlib.suppress(OSError), far, near:  # the owner may have gone
        fcntl.fcntl(near, _F_SETOWN_EX, struct.pack("ii", *target.owner))
        fcntl.fcntl(near, fcntl.F_SETSIG, target.signal)
        # si_fd is the number that the descriptor has when O_ASYNC is set.
        same = near.fileno() == target.fd
        with contextlib.nullcontext() if same else _numbered(near.fileno(), target.fd):
            fcntl.fcntl(target.fd, fcntl.F_SETFL, os.O_ASYNC)
        if band is Band.POLL_HUP:
            far.close()
        else:
            far.send(b"\0")


class _Signaller:
    def kill_fasync(self, fasync: Fasync, band: Band, times: int) -> None:
        for _ in range(min(times, _MOST_AT_ONCE)):
            _send(fasync, band)

    def send_sig_perf(self, task: Task, addr: int, times: int) -> None:
        raise NotImplementedError("perf_event_open refuses sigtrap")


send = _Signaller()
