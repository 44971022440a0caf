"""Reading the ring of one of the host's events."""

import mmap
import os
import struct

from perffs.abi import constants as c
from perffs.host import syscalls
from perffs.host.barrier import barrier

SMALL, LARGE = 16, 128  # pages
_FEWEST_PAGES = 2
_HEADER = struct.Struct("IHH")
_HEAD, _TAIL = c.PAGE_DATA_HEAD // 8, c.PAGE_DATA_TAIL // 8


def _map(fd: int, pages: int) -> mmap.mmap:
    """A smaller one will do when the user's locked memory runs short."""
    while True:
        try:
            return mmap.mmap(fd, (1 + pages) * syscalls.PAGE)
        except PermissionError:
            if pages == _FEWEST_PAGES:
                raise
            pages //= 2


class HostRing:
    """It takes over the event's descriptor. Raises OSError if that cannot be mapped."""

    def __init__(self, fd: int, pages: int) -> None:
        try:
            self._memory = _map(fd, pages)
        except OSError:
            os.close(fd)
            raise
        self.fd = fd
        self._size = len(self._memory) - syscalls.PAGE
        self._words = memoryview(self._memory).cast("Q")

    def close_descriptor(self) -> None:
        """The mapping has a copy, and this one is needed only to send more events here."""
        if self.fd >= 0:
            os.close(self.fd)
        self.fd = -1

    def close(self) -> None:
        self.close_descriptor()
        self._words.release()
        self._memory.close()

    @property
    def fill(self) -> float:
        """How much of it is unread."""
        return (self._words[_HEAD] - self._words[_TAIL]) / self._size

    def drain(self) -> list[tuple[int, int, bytes]]:
        """Each new record, after its type and its misc."""
        head = self._words[_HEAD]
        records = self._up_to(head)
        if records:
            barrier()
            self._words[_TAIL] = head
        return records

    def peek(self) -> list[tuple[int, int, bytes]]:
        """As `drain`, but they stay unread."""
        return self._up_to(self._words[_HEAD])

    def _up_to(self, head: int) -> list[tuple[int, int, bytes]]:
        tail = self._words[_TAIL]
        if head == tail:
            return []
        barrier()
        start = syscalls.PAGE + tail % self._size
        data = self._memory[start : start + head - tail]
        data += self._memory[syscalls.PAGE : syscalls.PAGE + head - tail - len(data)]
        records, at = [], 0
        while at < len(data):
            kind, misc, size = _HEADER.unpack_from(data, at)
            records.append((kind, misc, data[at : at + size]))
            at += size
        return records
