"""The host's system calls that Python does not wrap."""

import ctypes
import os
import select

from perffs.host.arch import HOST

PAGE = os.sysconf("SC_PAGE_SIZE")

PATH_MAX = 4096
AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW = 0x100
AT_EMPTY_PATH = 0x1000

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_NAME = 15
PR_TASK_PERF_EVENTS_DISABLE = 31
PR_TASK_PERF_EVENTS_ENABLE = 32
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38

PTRACE_TRACEME = 0
PTRACE_ATTACH = 16
PTRACE_SEIZE = 0x4206
PTRACE_ATTACHING = (PTRACE_TRACEME, PTRACE_ATTACH, PTRACE_SEIZE)

_STATX_BYTES = 256
_CPUCLOCK_SCHED = 2

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long


def checked(result: int) -> int:
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def syscall(name: str, *arguments: int | bytes | ctypes.Array[ctypes.c_char]) -> int:
    words = [ctypes.c_long(word) if isinstance(word, int) else word for word in arguments]
    return checked(libc.syscall(ctypes.c_long(HOST.calls[name]), *words))


def prctl(option: int, value: int) -> None:
    checked(libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def statx(directory: int, path: str, flags: int, mask: int) -> bytes:
    """The whole struct statx."""
    found = ctypes.create_string_buffer(_STATX_BYTES)
    syscall("statx", directory, os.fsencode(path), flags, mask, found)
    return found.raw


def cpu_clock_of(pid: int) -> int:
    """clock_getcpuclockid: the clock of all that a process's threads have used."""
    return ~pid << 3 | _CPUCLOCK_SCHED


def signal_bit(number: int) -> int:
    """Its place in a mask of signals."""
    return 1 << (number - 1)


def is_ready(fd: int, events: int) -> bool:
    """Whether poll finds one of these events now, or an error, or a hang-up."""
    poller = select.poll()
    poller.register(fd, events)
    return bool(poller.poll(0))


def reopen(fd: int, flags: int) -> int:
    """A new open file description of the same file."""
    return os.open(f"/proc/self/fd/{fd}", flags)
