"""A signal as a readable descriptor, which costs far less than a handler for each."""

import contextlib
import ctypes
import os

from perffs.host.syscalls import checked, libc, signal_bit

_SignalSet = ctypes.c_uint64 * 16
_INFO_BYTES = 128


class SignalFd:
    """`fd` is readable while the signal is pending, which needs it to be blocked."""

    def __init__(self, number: int) -> None:
        wanted = _SignalSet(signal_bit(number))
        self.fd = checked(libc.signalfd(-1, wanted, os.O_NONBLOCK | os.O_CLOEXEC))

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.fd, 2 * _INFO_BYTES)  # it can be pending for the thread and the process
