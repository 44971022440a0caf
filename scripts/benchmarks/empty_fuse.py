"""The baseline for a read: a pyfuse3 file system whose one file costs nothing to read."""

import signal
import stat
import sys

import pyfuse3
import trio


class Empty(pyfuse3.Operations):
    def init(self):
        print("mounted", file=sys.stderr, flush=True)

    async def getattr(self, inode, ctx):
        entry = pyfuse3.EntryAttributes()
        entry.st_ino, entry.st_size = inode, 4096
        entry.st_mode = (stat.S_IFDIR if inode == pyfuse3.ROOT_INODE else stat.S_IFREG) | 0o555
        return entry

    async def lookup(self, parent, name, ctx):
        return await self.getattr(pyfuse3.ROOT_INODE + 1, ctx)

    async def open(self, inode, flags, ctx):
        return pyfuse3.FileInfo(1, direct_io=True)

    async def read(self, fh, offset, size):
        return b"0 0 0\n"


async def main():
    with trio.open_signal_receiver(signal.SIGTERM) as signals:
        pyfuse3.init(Empty(), sys.argv[1], set())
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pyfuse3.main)
            await anext(signals)
            nursery.cancel_scope.cancel()
    pyfuse3.close()


if __name__ == "__main__":
    trio.run(main)
