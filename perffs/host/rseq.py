"""The restartable-sequences area that glibc registers for each thread."""

import ctypes

from perffs.host import syscalls
from perffs.host.arch import HOST
from perffs.host.syscalls import libc

_UNREGISTER = 1
_LEAST_BYTES = 32  # what glibc registers, even where __rseq_size counts only the fields in use


def _thread_pointer() -> int:
    """glibc's struct pthread starts at the thread pointer on x86, and ends there on Arm."""
    libc.pthread_self.restype = ctypes.c_size_t
    start: int = libc.pthread_self()
    if HOST.name == "x86_64":
        return start
    return start + ctypes.c_uint32.in_dll(libc, "_thread_db_sizeof_pthread").value


def unregister() -> None:
    """Leave the calling thread as if the kernel had no rseq. glibc then registers no new thread."""
    try:
        size = ctypes.c_uint.in_dll(libc, "__rseq_size").value
    except ValueError:
        return  # musl, or a glibc before 2.35
    if size:
        area = _thread_pointer() + ctypes.c_ssize_t.in_dll(libc, "__rseq_offset").value
        syscalls.syscall("rseq", area, max(size, _LEAST_BYTES), _UNREGISTER, HOST.rseq_signature)
