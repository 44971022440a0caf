"""The daemon's end of the filter: receiving trapped calls and answering them."""

import contextlib
import errno
import fcntl
import os
import select
import struct
from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from perffs.abi.words import as_int
from perffs.errors import no_unused_fd
from perffs.host import syscalls
from perffs.host.arch import HOST
from perffs.run.trap.tracee import Tracee

_RECEIVE, _SEND, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_NOTIFICATION = struct.Struct("QI4xi4xQ6Q")
_RESPONSE = struct.Struct("QqiI")
_NEW_FD = struct.Struct("QIIII")
_CONTINUE = _AT_THIS_NUMBER = _SYNC_WAKE_UP = 1


class Verdict(Enum):
    PASS = "the host's kernel makes the call"
    LATER = "the handler answers when it is ready"


class AtStop(NamedTuple):
    """An answer that is worked out with the caller stopped, so only for a call with a `tracee`."""

    finish: Callable[[Tracee], int]  # can inject; an OSError is the call's errno
    logged: bool = True  # whether the log of calls shows the result


PASS, LATER = Verdict
Answer = int | Verdict | AtStop
# struct seccomp_notif: its id, the thread, the call's number, where it returns to, six arguments
Notification = tuple[int, ...]


class Call:
    """A thread waits in this system call until it is answered."""

    tracee: Tracee | None = None  # if we trace the caller
    details: dict[str, object] | None = None  # set once it proves to be a perf call
    data = b""  # what a read gave
    path: tuple[str, bytes] | None = None  # once `paths.named_by` has read it

    def __init__(self, listener: "Listener", notification: Notification) -> None:
        self.listener = listener
        self.id, self.tid, number, self.returns_to = notification[:4]
        self.name = HOST.call_names[number]
        self.args = notification[4:]

    def note(self, **details: object) -> None:
        self.details = (self.details or {}) | details

    def integer(self, index: int) -> int:
        return as_int(self.args[index])

    def answer(self, result: int | Verdict) -> None:
        """The kernel adds nothing to an answer, so a negative one is an errno."""
        if result is PASS:
            self.listener.send(self.id, 0, _CONTINUE)
        elif isinstance(result, int):
            self.listener.send(self.id, result)

    def install(self, ours: int, number: int, *, close_on_exec: bool) -> None:
        """Give the caller a descriptor, in place of whatever has that number."""
        self._add_fd(_AT_THIS_NUMBER, ours, number, close_on_exec)

    def install_lowest(self, ours: int, *, close_on_exec: bool) -> int:
        """Give the caller a descriptor at its lowest free number, and return that."""
        try:
            return self._add_fd(0, ours, 0, close_on_exec)
        except OSError as error:
            if error.errno == errno.EMFILE:
                raise no_unused_fd() from None
            raise

    def hand_over(self, ours: int, *, close_on_exec: bool) -> int:
        """As `install_lowest`, and close ours whatever comes of it."""
        try:
            return self.install_lowest(ours, close_on_exec=close_on_exec)
        finally:
            os.close(ours)

    def _add_fd(self, how: int, ours: int, number: int, close_on_exec: bool) -> int:
        request = _NEW_FD.pack(self.id, how, ours, number, os.O_CLOEXEC if close_on_exec else 0)
        if (installed := self.listener.request(_ADD_FD, bytearray(request))) is None:
            raise ProcessLookupError(errno.ESRCH, "the caller has stopped waiting")
        return installed


class Listener:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._response = bytearray(_RESPONSE.size)
        os.set_inheritable(fd, False)
        # Caller and daemon take turns anyway, so spare them waking another CPU. Linux 6.6.
        with contextlib.suppress(OSError):
            fcntl.ioctl(self.fd, _SET_FLAGS, _SYNC_WAKE_UP)

    def request(self, code: int, argument: bytearray) -> int | None:
        """None if the caller was interrupted or has died."""
        while self.fd >= 0:
            try:
                result: int = fcntl.ioctl(self.fd, code, argument)
                return result
            except InterruptedError:
                continue
            except (FileNotFoundError, ProcessLookupError):
                break
        return None

    def receive(self) -> Notification | None:
        """Blocks unless the listener has just polled as readable.

        None if the caller has gone, or a signal came first. The next poll then says what is left.
        """
        notification = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self.fd, _RECEIVE, notification)
        except (InterruptedError, FileNotFoundError):
            return None
        return _NOTIFICATION.unpack(notification)

    def send(self, id_: int, result: int, flags: int = 0) -> None:
        _RESPONSE.pack_into(self._response, 0, id_, result, 0, flags)
        self.request(_SEND, self._response)

    def has_calls(self) -> bool:
        return syscalls.is_ready(self.fd, select.POLLIN)

    def close(self) -> None:
        os.close(self.fd)
        self.fd = -1
