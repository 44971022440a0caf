"""The daemon's end of the filter: receiving trapped calls and answering them."""

import contextlib
import errno
import fcntl
import os
import select
import struct
from enum import Enum

from perffs.host import syscalls
from perffs.host.arch import HOST

_RECEIVE, _SEND, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_NOTIFICATION = struct.Struct("QI4xi12x6Q")
_RESPONSE = struct.Struct("QqiI")
_NEW_FD = struct.Struct("QIIII")
_CONTINUE = _AT_THIS_NUMBER = _SYNC_WAKE_UP = 1
_BLANK = bytes(_NOTIFICATION.size)
_NAMES = {number: name for name, number in HOST.calls.items()}


class Verdict(Enum):
    PASS = "the host's kernel makes the call"
    LATER = "the handler answers when it is ready"


PASS, LATER = Verdict
Answer = int | Verdict


class Call:
    """A thread waits in this system call until it is answered."""

    __slots__ = ("args", "data", "details", "id", "listener", "name", "tid")

    def __init__(self, listener: "Listener", id_: int, tid: int, number: int, *args: int) -> None:
        self.listener = listener
        self.id = id_
        self.tid = tid
        self.name = _NAMES[number]
        self.args = args
        self.details: dict[str, object] | None = None  # set once it proves to be a perf call
        self.data = b""  # what a read gave

    def note(self, **details: object) -> None:
        self.details = (self.details or {}) | details

    def integer(self, index: int) -> int:
        return syscalls.signed(self.args[index])

    def answer(self, result: Answer) -> None:
        """The kernel adds nothing to an answer, so a negative one is an errno."""
        if isinstance(result, int):
            response = _RESPONSE.pack(self.id, result, 0, 0)
        elif result is PASS:
            response = _RESPONSE.pack(self.id, 0, 0, _CONTINUE)
        else:
            return
        self.listener.request(_SEND, response)

    def install(self, ours: int, number: int, *, close_on_exec: bool) -> None:
        """Give the caller a descriptor, in place of whatever has that number."""
        flags = os.O_CLOEXEC if close_on_exec else 0
        request = _NEW_FD.pack(self.id, _AT_THIS_NUMBER, ours, number, flags)
        if self.listener.request(_ADD_FD, request) is None:
            raise ProcessLookupError(errno.ESRCH, "the caller has stopped waiting")


class Listener:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        os.set_inheritable(fd, False)
        # Caller and daemon take turns anyway, so spare them waking another CPU. Linux 6.6.
        with contextlib.suppress(OSError):
            fcntl.ioctl(self.fd, _SET_FLAGS, _SYNC_WAKE_UP)

    def request(self, code: int, argument: bytes) -> bytes | None:
        """None if the caller was interrupted or has died."""
        while self.fd >= 0:
            try:
                return fcntl.ioctl(self.fd, code, argument)
            except InterruptedError:
                continue
            except (FileNotFoundError, ProcessLookupError):
                break
        return None

    def receive(self) -> Call | None:
        """Blocks unless the listener has just polled as readable."""
        notification = self.request(_RECEIVE, _BLANK)
        return Call(self, *_NOTIFICATION.unpack(notification)) if notification else None

    def has_calls(self) -> bool:
        poller = select.poll()
        poller.register(self.fd, select.POLLIN)
        return bool(poller.poll(0))

    def close(self) -> None:
        os.close(self.fd)
        self.fd = -1
