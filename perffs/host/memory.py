"""Reading and writing another process's memory."""

import contextlib
import ctypes
import errno
import os
import struct
from collections.abc import Callable

from perffs.errors import PerfError
from perffs.host import owner, procfs
from perffs.host.syscalls import libc
from perffs.text import U64

OUT_OF_REACH = (
    "the host keeps perffs out of a process, so its perf calls fail: it is not dumpable, as after "
    "setuid with no exec, or kernel.yama.ptrace_scope is above 1; "
    "in Docker, add --cap-add SYS_PTRACE"
)
_CHUNK = 1 << 16
_SHORT = 256
_IOVECS = struct.Struct("4Q")  # ours, then theirs
_scratch = ctypes.create_string_buffer(_IOVECS.size + _CHUNK)
_data = memoryview(_scratch).cast("B")[_IOVECS.size :]
_DATA_AT = ctypes.addressof(_scratch) + _IOVECS.size
_ONE = ctypes.c_ulong(1)
# Made once, since converting them would cost more than the call.
_ARGUMENTS = (ctypes.byref(_scratch), _ONE, ctypes.byref(_scratch, 16), _ONE, ctypes.c_ulong(0))
# These keep the GIL and save no errno, which is quicker. Nearly every transfer succeeds.
_READ, _WRITE = (ctypes.PyDLL(None)[name] for name in ("process_vm_readv", "process_vm_writev"))


class OutOfReach(PerfError):
    """The host keeps us out of a process's memory."""

    def __init__(self) -> None:
        super().__init__(errno.EPERM, OUT_OF_REACH)


def _has_process_vm() -> bool:
    """Docker 20.10 refuses those calls to all, so ask about our own memory."""
    _IOVECS.pack_into(_scratch, 0, _DATA_AT, 1, _DATA_AT, 1)
    return bool(libc.process_vm_readv(os.getpid(), *_ARGUMENTS) == 1)


def _through_proc(tid: int, address: int, size: int, *, writing: bool) -> int:
    """/proc/TID/mem ignores the pages' protection, so we mind it ourselves."""
    size = procfs.accessible_bytes(tid, address, size, "w" if writing else "r")
    try:
        with open(f"/proc/{tid}/mem", "r+b", buffering=0) as file:
            transfer = os.pwritev if writing else os.preadv
            return transfer(file.fileno(), [_data[:size]], address) if size else 0
    except OSError as error:
        ctypes.set_errno(errno.EPERM if error.errno == errno.EACCES else errno.EFAULT)
        return -1


def _transfer(function: Callable[..., int], tid: int, address: int, size: int) -> int:
    """Between `_data` and the thread. Gives the bytes moved, or -1 with the C errno set."""
    _IOVECS.pack_into(_scratch, 0, _DATA_AT, size, address & U64, size)
    if (moved := function(tid, *_ARGUMENTS)) >= 0:
        return moved
    writing = function is _WRITE
    moved = _try_again(tid, address, size, writing)
    if moved < 0 and (code := ctypes.get_errno()) == errno.EPERM:
        if user := owner.other_user(tid):
            with contextlib.suppress(PermissionError), owner.acting_as(user):
                moved = _try_again(tid, address, size, writing)
                code = ctypes.get_errno()
        ctypes.set_errno(code)
    return moved


def _try_again(tid: int, address: int, size: int, writing: bool) -> int:
    """The transfer that `_transfer` has packed, this time keeping its errno."""
    if not _HAS_PROCESS_VM:
        return _through_proc(tid, address & U64, size, writing=writing)
    moved: int = (libc.process_vm_writev if writing else libc.process_vm_readv)(tid, *_ARGUMENTS)
    return moved


_HAS_PROCESS_VM = _has_process_vm()


def read_some(tid: int, address: int, size: int) -> bytes:
    """As much as is mapped."""
    data = b""
    while (piece := min(size - len(data), _CHUNK)) > 0:
        moved = _transfer(_READ, tid, address + len(data), piece)
        data += _data[: max(0, moved)]
        if moved < piece:
            break
    return data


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


def read_string(tid: int, address: int, most: int) -> bytes:
    """A C string that is usually short. Empty if it cannot be read, or has no end within `most`."""
    moved = _transfer(_READ, tid, address, _SHORT)
    text, end, _ = _data[: max(0, moved)].tobytes().partition(b"\0")
    if not end:
        text, end, _ = read_some(tid, address, most).partition(b"\0")
    return text if end else b""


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
        if (written := _transfer(_WRITE, self._tid, address, size)) < 0:
            _check_allowed()
        return written == size


def _check_allowed() -> None:
    if ctypes.get_errno() == errno.EPERM:
        raise OutOfReach


def _fault(what: str, address: int, verb: str) -> PerfError:
    return PerfError(errno.EFAULT, f"{what}, at {address:#x}, cannot be {verb}")
