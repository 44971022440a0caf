"""Looking at a program's file without waiting for a FUSE server that may be waiting for us.

That server may be the daemon itself, or one of the program's processes, whose opens we hold.
"""

import ctypes
import functools
import os
import stat
import struct
from typing import NamedTuple

from perffs.host import procfs, syscalls

_AT_FDCWD, _AT_STATX_DONT_SYNC, _STATX_BASIC_STATS = -100, 0x4000, 0x7FF
_STATX_BYTES = 256
_STATX = struct.Struct("=28xH2xQ72xqI12xII")  # mode, ino, mtime in s and ns, major and minor


class Version(NamedTuple):
    """The same for as long as a file is not rewritten."""

    device: str
    inode: int
    modified: tuple[int, int]


def version_of(path: str) -> Version | None:
    """Of a path through /proc, from the kernel's cache. None unless it is a regular file."""
    found = ctypes.create_string_buffer(_STATX_BYTES)
    flags, wanted = _AT_STATX_DONT_SYNC, _STATX_BASIC_STATS

    def statx(whole: str) -> None:
        syscalls.syscall("statx", _AT_FDCWD, os.fsencode(whole), flags, wanted, found)

    procfs.access(statx, path)
    mode, inode, seconds, ns, major, minor = _STATX.unpack_from(found)
    return Version(f"{major}:{minor}", inode, (seconds, ns)) if stat.S_ISREG(mode) else None


def _fuse_mounts(tid: int) -> dict[str, str]:
    """The type of each, by its device."""
    lines = (line.partition(" - ") for line in procfs.text(f"{tid}/mountinfo").splitlines())
    types = {left.split()[2]: right.split()[0] for left, _, right in lines}
    return {device: type_ for device, type_ in types.items() if type_.startswith("fuse")}


@functools.cache
def note_outside_mounts() -> frozenset[str]:
    """Call this before a program starts. Its servers cannot be these, as for rootless Podman."""
    mounts = _fuse_mounts(os.getpid()).items()
    return frozenset(device for device, type_ in mounts if type_ != "fuse.perffs")


def is_safe_to_read(tid: int, file: Version) -> bool:
    return file.device in note_outside_mounts() or file.device not in _fuse_mounts(tid)
