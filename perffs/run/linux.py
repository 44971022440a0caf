"""The host's system calls that Python does not wrap."""

import ctypes
import os
from collections import namedtuple

# `foreign_open` is perf_event_open's number for the 32-bit programs that the host can also run.
Architecture = namedtuple("Architecture", ["audit", "foreign_open", "calls"])

# fmt: off
_ARCHITECTURES = {
    "x86_64": Architecture(0xC000003E, 336, {
        "read": 0, "write": 1, "poll": 7, "mmap": 9, "ioctl": 16, "readv": 19, "writev": 20,
        "select": 23, "dup": 32, "dup2": 33, "fcntl": 72, "ptrace": 101, "prctl": 157,
        "sched_setaffinity": 203, "sched_getaffinity": 204, "epoll_wait": 232, "epoll_ctl": 233,
        "pselect6": 270, "ppoll": 271, "epoll_pwait": 281, "unshare": 272, "dup3": 292,
        "perf_event_open": 298, "seccomp": 317, "preadv2": 327, "pwritev2": 328,
        "pidfd_getfd": 438, "epoll_pwait2": 441,
    }),
    "aarch64": Architecture(0xC00000B7, 364, {
        "epoll_ctl": 21, "epoll_pwait": 22, "dup": 23, "dup3": 24, "fcntl": 25, "ioctl": 29,
        "read": 63, "write": 64, "readv": 65, "writev": 66, "pselect6": 72, "ppoll": 73,
        "unshare": 97, "ptrace": 117, "sched_setaffinity": 122, "sched_getaffinity": 123,
        "prctl": 167, "mmap": 222, "perf_event_open": 241, "seccomp": 277, "pidfd_getfd": 438,
        "preadv2": 286, "pwritev2": 287, "epoll_pwait2": 441,
    }),
}
# fmt: on
MACHINE = os.uname().machine
TESTED_MACHINE = "x86_64"
KNOWN_MACHINES = tuple(_ARCHITECTURES)
HOST = _ARCHITECTURES.get(MACHINE, Architecture(0, 0, {}))
CALLS: dict[str, int] = HOST.calls
PAGE = os.sysconf("SC_PAGE_SIZE")

PR_SET_PDEATHSIG = 1
PR_SET_NAME = 15
PR_TASK_PERF_EVENTS_DISABLE = 31
PR_TASK_PERF_EVENTS_ENABLE = 32
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38

PTRACE_TRACEME = 0
PTRACE_ATTACH = 16
PTRACE_SEIZE = 0x4206

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long


def checked(result: int) -> int:
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def syscall(name: str, *arguments: int | bytes | ctypes.Array[ctypes.c_char]) -> int:
    words = [ctypes.c_long(word) if isinstance(word, int) else word for word in arguments]
    return checked(libc.syscall(ctypes.c_long(CALLS[name]), *words))


def prctl(option: int, value: int) -> None:
    syscall("prctl", option, value, 0, 0, 0)


def signed(word: int) -> int:
    """An argument of C type int."""
    return (word & 0xFFFFFFFF ^ 0x80000000) - 0x80000000


def reopen(fd: int, flags: int) -> int:
    """A new open file description of the same file."""
    return os.open(f"/proc/self/fd/{fd}", flags)
