"""Looking at a program's file without waiting for a FUSE server that may be waiting for us.

That server may be the daemon itself, or one of the program's processes, whose opens we hold.
"""

import functools
import os
import stat
import struct
from typing import NamedTuple

from perffs.host import mounts, portable, procfs, syscalls

OPEN_HOW = struct.Struct("3Q")  # openat2's flags, mode and resolve
_RESOLVE_CACHED = 0x20
_AT_STATX_DONT_SYNC, _STATX_BASIC_STATS = 0x4000, 0x7FF
_STATX = struct.Struct("=28xH2xQ72xqI12xII")  # mode, ino, mtime in s and ns, major and minor


class Version(NamedTuple):
    """The same for as long as a file is not rewritten."""

    device: str
    inode: int
    modified: tuple[int, int]


def _cached_statx(path: str) -> bytes:
    return syscalls.statx(syscalls.AT_FDCWD, path, _AT_STATX_DONT_SYNC, _STATX_BASIC_STATS)


def version_of(path: str) -> Version | None:
    """Of a path through /proc, from the kernel's cache. None unless it is a regular file."""
    found = procfs.access(_cached_statx, path)
    mode, inode, seconds, ns, major, minor = _STATX.unpack_from(found)
    return Version(f"{major}:{minor}", inode, (seconds, ns)) if stat.S_ISREG(mode) else None


def is_fifo(path: bytes) -> bool:
    """False too if it is not in the kernel's caches. One that a thread waits on is in them."""
    how = OPEN_HOW.pack(portable.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_CACHED)
    try:
        fd = syscalls.syscall("openat2", syscalls.AT_FDCWD, path, how, len(how))
    except OSError:
        return False
    try:
        found = syscalls.statx(fd, "", syscalls.AT_EMPTY_PATH | _AT_STATX_DONT_SYNC, 0)
    finally:
        os.close(fd)
    return stat.S_ISFIFO(_STATX.unpack_from(found)[0])


def may_block(tid: int, fd: int) -> bool:
    """Whether a descriptor is open without O_NONBLOCK, and it is safe to look at its file.

    For a file of perffs, that would be to wait for ourselves.
    """
    info = procfs.fd_info(tid, fd)
    if not info or int(info["flags"], 8) & os.O_NONBLOCK:
        return False
    mount = procfs.mount_of(tid, fd)
    return mount is None or mount.type != mounts.FS_TYPE


@functools.cache
def note_outside_mounts() -> frozenset[str]:
    """The devices that we take no program to be the server of. Call this before one starts.

    A number of major 0 can go to a mount of the program's after an unmount, so only disks are sure.
    That small risk is taken for FUSE mounts too, since one may be the root, as in rootless Podman.
    """
    return frozenset(
        mount.device
        for mount in procfs.mounts(os.getpid())
        if mount.type != mounts.FS_TYPE
        and (mount.type.startswith("fuse") or not mount.device.startswith("0:"))
    )


def is_safe_to_read(tid: int, file: Version) -> bool:
    if file.device in note_outside_mounts():
        return True
    return all(mount.device != file.device for mount in procfs.mounts(tid, "fuse"))
