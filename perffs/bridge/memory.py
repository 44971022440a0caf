"""Reading and writing another process's memory."""

import ctypes
import errno
import os

from perffs.bridge.linux import libc
from perffs.errors import PerfError

_vectors = (ctypes.c_uint64 * 4)()  # two struct iovec: ours, then theirs
_OURS, _THEIRS = ctypes.addressof(_vectors), ctypes.addressof(_vectors) + 16
_read, _write = libc.process_vm_readv, libc.process_vm_writev
for _function in (_read, _write):
    _function.restype = ctypes.c_ssize_t
    _function.argtypes = [ctypes.c_int, *[ctypes.c_uint64] * 5]
_buffer = ctypes.create_string_buffer(1 << 16)
_BUFFER_AT, _CHUNK = ctypes.addressof(_buffer), len(_buffer)
_view = memoryview(_buffer).cast("B")


def read_some(tid: int, address: int, size: int) -> bytes:
    """As much as is mapped."""
    _vectors[:] = [_BUFFER_AT, min(size, _CHUNK), address, min(size, _CHUNK)]
    data = bytes(_view[: max(0, _read(tid, _OURS, 1, _THEIRS, 1, 0))])
    more = len(data) == _CHUNK < size
    return data + read_some(tid, address + _CHUNK, size - _CHUNK) if more else data


def read(tid: int, address: int, size: int, what: str) -> bytes:
    ctypes.set_errno(0)
    data = read_some(tid, address, size)
    if len(data) < size:
        raise _fault(what, address, "read")
    return data


def read_text(tid: int, address: int, most: int, what: str) -> bytes:
    """A C string, cut at `most` bytes."""
    ctypes.set_errno(0)
    text, end, _ = read_some(tid, address, most).partition(b"\0")
    if not end and len(text) < most:
        raise _fault(what, address, "read")
    return text


def write(tid: int, address: int, data: bytes, what: str) -> None:
    """At most 64 KiB."""
    size = len(data)
    _view[:size] = data
    _vectors[:] = [_BUFFER_AT, size, address, size]
    if (written := _write(tid, _OURS, 1, _THEIRS, 1, 0)) != size:
        if written >= 0:
            ctypes.set_errno(0)
        raise _fault(what, address, "written")


def _fault(what: str, address: int, verb: str) -> PerfError:
    if ctypes.get_errno() == errno.EPERM:
        reason = f"the host keeps perffs out of the caller's memory: {os.strerror(errno.EPERM)}"
        return PerfError(errno.EPERM, f"{reason}; see kernel.yama.ptrace_scope")
    return PerfError(errno.EFAULT, f"{what}, at {address:#x}, cannot be {verb}")
