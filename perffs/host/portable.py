"""What Python's own modules lack when they are built against an old C library, as conda's are."""

import ctypes

from perffs.host.syscalls import checked, libc

O_PATH = 0o10000000
F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW = 36, 37, 38
F_ADD_SEALS = 1033
F_SEAL_SEAL, F_SEAL_SHRINK, F_SEAL_GROW = 1, 2, 4

_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # calls this new have one number everywhere
_Limits = ctypes.c_int64 * 2  # so no limit is -1


def memfd_create(name: str) -> int:
    """It is closed on exec, and can be sealed."""
    return checked(libc.memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING))


def pidfd_open(pid: int) -> int:
    return checked(libc.syscall(*map(ctypes.c_long, (_PIDFD_OPEN, pid, 0))))


def pidfd_send_signal(pidfd: int, number: int) -> None:
    checked(libc.syscall(*map(ctypes.c_long, (_PIDFD_SEND_SIGNAL, pidfd, number, 0, 0))))


def prlimit(pid: int, which: int, limits: tuple[int, int] | None = None) -> tuple[int, int]:
    """A process's soft and hard limit, as they were before any change."""
    before = _Limits()
    checked(libc.prlimit(pid, which, limits and _Limits(*limits), before))
    return before[0], before[1]
