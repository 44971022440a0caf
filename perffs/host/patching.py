"""Changing a process's code, as a debugger does to set a breakpoint."""

import errno
import os

from perffs.host import procfs

_ENV_START = 50  # the field of /proc/PID/stat


def patch(tid: int, address: int, data: bytes) -> bool:
    """The process gets a private copy of the page. False if the host forbids that."""
    try:
        with open(f"/proc/{tid}/mem", "wb", buffering=0, opener=procfs.opener) as file:
            return os.pwrite(file.fileno(), data, address) == len(data)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EIO, errno.ENOENT, errno.ESRCH):
            return False
        raise


def environment_address(tid: int) -> int:
    """Of the variables that its exec gave it. 0 if it has gone, or hides that."""
    after_name = procfs.text_as_its_user(tid, "stat").rpartition(")")[2].split()
    return int(after_name[_ENV_START - 3]) if after_name else 0
