"""A ring's memory, which a program maps for real."""

import fcntl
import mmap
import os
import struct

from perffs.host import portable
from perffs.host.barrier import barrier
from perffs.host.syscalls import reopen

_NAME = "perffs-ring"
LINK = f"/memfd:{_NAME} (deleted)"


def _lock(kind: int, key: int) -> bytes:
    return struct.pack("hhqqi4x", kind, os.SEEK_SET, key, 1, 0)


class SharedRing(mmap.mmap):
    """Its size is sealed, so nothing that a program does can make our own accesses fault."""

    _fd: int
    barrier = staticmethod(barrier)

    @classmethod
    def allocate(cls, size: int) -> "SharedRing":
        fd = portable.memfd_create(_NAME)
        try:
            os.ftruncate(fd, size)
            seals = portable.F_SEAL_SHRINK | portable.F_SEAL_GROW | portable.F_SEAL_SEAL
            fcntl.fcntl(fd, portable.F_ADD_SEALS, seals)
            memory = cls(fd, size)
        except OSError:
            os.close(fd)
            raise
        memory._fd = fd
        return memory

    def lend(self, key: int) -> int:
        """A descriptor to map. Its offset is `key`, and so is the byte that it locks.

        The lock lasts as long as any copy or mapping of it, whatever becomes of the process.
        """
        fd = reopen(self._fd, os.O_RDWR)
        os.lseek(fd, key, os.SEEK_SET)
        fcntl.fcntl(fd, portable.F_OFD_SETLK, _lock(fcntl.F_RDLCK, key))
        return fd

    def on_loan(self, key: int) -> bool:
        holder = fcntl.fcntl(self._fd, portable.F_OFD_GETLK, _lock(fcntl.F_WRLCK, key))
        return bool(struct.unpack_from("h", holder)[0] != fcntl.F_UNLCK)

    @property
    def inode(self) -> int:
        return os.fstat(self._fd).st_ino

    def close(self) -> None:
        super().close()
        os.close(self._fd)
