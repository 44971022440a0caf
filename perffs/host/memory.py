"""Reading and writing another process's memory."""

import ctypes
import errno
import os
import struct

from perffs.errors import PerfError
from perffs.host.syscalls import libc
from perffs.text import U64

_CHUNK = 1 << 16
_IOVECS = struct.Struct("4Q")  # ours, then theirs
_scratch = ctypes.create_string_buffer(_IOVECS.size + _CHUNK)
_data = memoryview(_scratch).cast("B")[_IOVECS.size :]
_DATA_AT = ctypes.addressof(_scratch) + _IOVECS.size
_ONE = ctypes.c_ulong(1)
# Made once, since converting them would cost more than the call.
_ARGUMENTS = (ctypes.byref(_scratch), _ONE, ctypes.byref(_scratch, 16), _ONE, ctypes.c_ulong(0))


def read_some(tid: int, address: int, size: int) -> bytes:
    """As much as is mapped."""
    piece = min(size, _CHUNK)
    _IOVECS.pack_into(_scratch, 0, _DATA_AT, piece, address & U64, piece)
    data = bytes(_data[: max(0, libc.process_vm_readv(tid, *_ARGUMENTS))])
    more = len(data) == _CHUNK < size
    return data + read_some(tid, address + _CHUNK, size - _CHUNK) if more else data


def read(tid: int, address: int, size: int, what: str) -> bytes:
    data = ProcessMemory(tid).read(address, size)
    if len(data) < size:
        raise _fault(what, address, "read")
    return data


def read_text(tid: int, address: int, most: int, what: str) -> bytes:
    """A C string, cut at `most` bytes."""
    text, end, _ = ProcessMemory(tid).read(address, most).partition(b"\0")
    if not end and len(text) < most:
        raise _fault(what, address, "read")
    return text


def write(tid: int, address: int, data: bytes, what: str) -> None:
    if not ProcessMemory(tid).write(address, data):
        raise _fault(what, address, "written")


class ProcessMemory:
    """A thread's memory, as the simulated kernel's `UserMemory`."""

    __slots__ = ("_tid",)

    def __init__(self, tid: int) -> None:
        self._tid = tid

    def read(self, address: int, size: int) -> bytes:
        ctypes.set_errno(0)
        data = read_some(self._tid, address, size)
        if len(data) < size:
            _check_allowed()
        return data

    def write(self, address: int, data: bytes) -> bool:
        """At most 64 KiB."""
        size = len(data)
        _data[:size] = data
        _IOVECS.pack_into(_scratch, 0, _DATA_AT, size, address & U64, size)
        if (written := libc.process_vm_writev(self._tid, *_ARGUMENTS)) < 0:
            _check_allowed()
        return bool(written == size)


def _check_allowed() -> None:
    if ctypes.get_errno() == errno.EPERM:
        reason = f"the host keeps perffs out of the caller's memory: {os.strerror(errno.EPERM)}"
        raise PerfError(errno.EPERM, f"{reason}; see kernel.yama.ptrace_scope")


def _fault(what: str, address: int, verb: str) -> PerfError:
    return PerfError(errno.EFAULT, f"{what}, at {address:#x}, cannot be {verb}")
