"""Looking into a process of another user, as a root that lacks CAP_SYS_PTRACE.

That is root in a default container, where a program may well run its tests through su or setpriv.
__ptrace_may_access lets in a caller whose ids are the target's, so we take them for one access.
Nothing helps if the target is not dumpable.
"""

import contextlib
import ctypes
import os
from collections.abc import Iterator

from perffs.host import syscalls

User = tuple[int, int]  # the uid and the gid
_PR_GET_PDEATHSIG, _PR_GET_DUMPABLE = 2, 3
_UNCHANGED = -1


def other_user(tid: int) -> User | None:
    """The thread's user, if that is not ours and we are root."""
    if os.geteuid() != 0:
        return None
    try:
        directory = os.stat(f"/proc/{tid}")
    except OSError:
        return None
    theirs = (directory.st_uid, directory.st_gid)
    return None if theirs == (os.getuid(), os.getgid()) else theirs


@contextlib.contextmanager
def acting_as(user: User) -> Iterator[None]:
    """Our effective ids stay. Without CAP_SETUID this raises PermissionError."""
    # commit_creds resets these two.
    death_signal = ctypes.c_int()
    syscalls.prctl(_PR_GET_PDEATHSIG, ctypes.addressof(death_signal))
    was_dumpable = syscalls.syscall("prctl", _PR_GET_DUMPABLE, 0, 0, 0, 0) == 1
    ours = (os.getuid(), os.getgid())
    try:
        _set_ids(real=user, for_files=user)
        yield
    finally:
        _set_ids(real=ours, for_files=(os.geteuid(), os.getegid()))
        syscalls.prctl(syscalls.PR_SET_PDEATHSIG, death_signal.value)
        syscalls.prctl(syscalls.PR_SET_DUMPABLE, was_dumpable)


def _set_ids(*, real: User, for_files: User) -> None:
    """For this thread alone, where libc's setresuid would signal and change every thread."""
    syscalls.syscall("setresgid", real[1], _UNCHANGED, _UNCHANGED)
    syscalls.syscall("setresuid", real[0], _UNCHANGED, _UNCHANGED)
    syscalls.libc.setfsgid(for_files[1])
    syscalls.libc.setfsuid(for_files[0])
