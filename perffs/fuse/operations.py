"""The FUSE requests, each translated to the tree. No read ever blocks."""

import errno
import functools
import itertools
import os
import signal
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Concatenate, NamedTuple, NoReturn, ParamSpec, TypeVar

import pyfuse3
from pyfuse3 import (
    EntryAttributes,
    FileHandleT,
    FileInfo,
    FUSEError,
    InodeT,
    ModeT,
    RequestContext,
)

from perffs import limits
from perffs.errors import PerfError
from perffs.fuse.attributes import OWNER, attributes
from perffs.fuse.inodes import Inode, Inodes
from perffs.host import procfs
from perffs.machine.daemon import Daemon
from perffs.machine.files import is_writable
from perffs.machine.handles import Handle, render, whole
from perffs.text import decode, encode
from perffs.tree.nodes import File, Link, Stream

P = ParamSpec("P")
R = TypeVar("R")


class OpenFile(NamedTuple):
    inode: Inode
    handle: Handle
    opener: int


def _answer_for(daemon: Daemon, error: Exception) -> FUSEError:
    if isinstance(error, FUSEError):
        return error
    return FUSEError((error if isinstance(error, PerfError) else daemon.crashed(error)).code)


def request(
    handler: Callable[Concatenate["Operations", P], Awaitable[R]],
) -> Callable[..., Coroutine[Any, Any, R]]:
    """One stray exception would end the mount."""

    @functools.wraps(handler)
    async def guarded(self: "Operations", /, *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            self.daemon.sync()
            return await handler(self, *args, **kwargs)
        except Exception as error:
            raise _answer_for(self.daemon, error) from None

    return guarded


def _being_killed(pid: int) -> bool:
    """pyfuse3 hides interrupts. The kernel marks any fatal signal as a pending SIGKILL."""
    status = procfs.status(pid)
    pending = int(status.get("SigPnd", "0"), 16) | int(status.get("ShdPnd", "0"), 16)
    return any(pending >> number - 1 & 1 for number in (signal.SIGKILL, signal.SIGINT))


class Operations(pyfuse3.Operations):
    supports_dot_lookup = False

    def __init__(self, daemon: Daemon, ready: Callable[[], None]) -> None:
        self.daemon = daemon
        self.files = daemon.system.files
        self._ready = ready
        self._inodes = Inodes(self.files.root)
        self._open: dict[int, OpenFile] = {}
        self._listings: dict[int, tuple[Inode, list[str]]] = {}
        self._handle_numbers = itertools.count(1)

    def init(self) -> None:
        self._ready()

    def _inode(self, number: int) -> Inode:
        return self._inodes.by_number[number]

    def _entry(self, parent: Inode, name: str) -> EntryAttributes | None:
        ref = parent.ref.child(name)
        return ref and attributes(self._inodes.hold(parent, name, ref), ref.node)

    def _refuse(self, inode: int, code: int, reason: str) -> NoReturn:
        raise self.files.refused(self._inode(inode).ref, PerfError(code, reason))

    @staticmethod
    def _require_owner(ctx: RequestContext) -> None:
        """The kernel checks modes too, but not for a user who has CAP_DAC_OVERRIDE."""
        if ctx.uid not in (OWNER, 0):
            raise FUSEError(errno.EACCES)

    # Names

    @request
    async def lookup(self, parent: InodeT, name: bytes, ctx: RequestContext) -> EntryAttributes:
        if entry := self._entry(self._inode(parent), decode(name)):
            return entry
        raise FUSEError(errno.ENOENT)

    async def forget(self, inode_list: Sequence[tuple[InodeT, int]]) -> None:
        for number, lookups in inode_list:
            self._inodes.forget(number, lookups)

    @request
    async def getattr(self, number: InodeT, ctx: RequestContext) -> EntryAttributes:
        inode = self._inode(number)
        if inode.scope.gone:  # fstat still works on a removed file
            return attributes(inode, inode.directory.node if inode.directory else File())
        return attributes(inode, inode.ref.node)

    @request
    async def setattr(
        self,
        number: InodeT,
        attr: EntryAttributes,
        fields: pyfuse3.SetattrFields,
        fh: FileHandleT | None,
        ctx: RequestContext,
    ) -> EntryAttributes:
        self._require_owner(ctx)
        inode = self._inode(number)
        if fields.update_mode or fields.update_uid or fields.update_gid:
            self._refuse(number, errno.EPERM, "modes and owners in the tree are fixed")
        if fields.update_size:
            if attr.st_size:
                self._refuse(number, errno.EINVAL, "a file here can be truncated only to 0")
            handle = self.files.open(inode.ref, os.O_WRONLY | os.O_TRUNC)
            await self.daemon.drive(handle.close())
        return attributes(inode, inode.ref.node)

    @request
    async def readlink(self, number: InodeT, ctx: RequestContext) -> bytes:
        node = self._inode(number).ref.node
        assert isinstance(node, Link)
        return encode(node.target)

    @request
    async def opendir(self, number: InodeT, ctx: RequestContext) -> int:
        inode, fh = self._inode(number), next(self._handle_numbers)
        self._listings[fh] = (inode, list(inode.ref.directory().names()))
        return fh

    @request
    async def readdir(self, fh: FileHandleT, start: int, token: pyfuse3.ReaddirToken) -> None:
        inode, names = self._listings[fh]
        for index in range(start, 0 if inode.scope.gone else len(names)):
            entry = self._entry(inode, names[index])
            if entry and not pyfuse3.readdir_reply(token, encode(names[index]), entry, index + 1):
                self._inodes.forget(entry.st_ino, 1)
                return

    async def releasedir(self, fh: FileHandleT) -> None:
        del self._listings[fh]

    @request
    async def mkdir(
        self, parent: InodeT, name: bytes, mode: ModeT, ctx: RequestContext
    ) -> EntryAttributes:
        self._require_owner(ctx)
        self.files.mkdir(self._inode(parent).ref, decode(name))
        entry = self._entry(self._inode(parent), decode(name))
        assert entry is not None
        return entry

    @request
    async def rmdir(self, parent: InodeT, name: bytes, ctx: RequestContext) -> None:
        self._require_owner(ctx)
        self.files.rmdir(self._inode(parent).ref, decode(name))

    @request
    async def unlink(self, parent: InodeT, name: bytes, ctx: RequestContext) -> None:
        self._require_owner(ctx)
        self.files.unlink(self._inode(parent).ref, decode(name))

    @request
    async def create(self, parent: InodeT, name: bytes, *_: object) -> NoReturn:
        ref = self._inode(parent).ref
        raise self.files.refused(ref, ref.missing(decode(name), errno.EACCES))

    @request
    async def _unsupported(self, *_: object) -> NoReturn:
        reason = "links, device nodes and renames have no meaning in this tree"
        raise self.files.refused(self.files.root, PerfError(errno.EPERM, reason))

    mknod = symlink = link = rename = _unsupported

    async def statfs(self, ctx: RequestContext) -> pyfuse3.StatvfsData:
        data = pyfuse3.StatvfsData()
        data.f_bsize = data.f_frsize = 4096
        data.f_namemax = limits.NAME_BYTES
        return data

    @request
    async def access(self, number: InodeT, mode: ModeT, ctx: RequestContext) -> bool:
        inode = self._inode(number)
        if inode.directory:
            return True
        return not mode & os.X_OK and (not mode & os.W_OK or is_writable(inode.ref.node))

    # Open files

    @request
    async def open(self, number: InodeT, flags: int, ctx: RequestContext) -> FileInfo:
        inode = self._inode(number)
        ref = inode.ref
        node = ref.node
        if flags & os.O_ACCMODE != os.O_RDONLY or isinstance(node, Stream):
            self._require_owner(ctx)
        handle = self.files.open(ref, flags)
        mappable = isinstance(node, File) and node.mappable
        if isinstance(node, File) and mappable and not inode.opens:
            inode.frozen = whole(render(node))  # all handles share the kernel's page cache
        inode.opens += 1
        fh = next(self._handle_numbers)
        self._open[fh] = OpenFile(inode, handle, ctx.pid)
        return FileInfo(
            FileHandleT(fh),
            direct_io=not mappable,
            keep_cache=False,
            nonseekable=isinstance(node, Stream),
        )

    async def read(self, fh: FileHandleT, offset: int, size: int) -> bytes:
        """Guarded by hand, to spare the most frequent request a second coroutine."""
        try:
            self.daemon.sync()
            inode, handle, _ = self._open[fh]
            if inode.frozen is not None:
                return inode.frozen[offset : offset + size]
            return handle.read(offset, size)
        except Exception as error:
            raise _answer_for(self.daemon, error) from None

    @request
    async def write(self, fh: FileHandleT, offset: int, data: bytes) -> int:
        _, handle, opener = self._open[fh]
        await self.daemon.drive(handle.write(data), lambda: _being_killed(opener))
        return len(data)

    @request
    async def poll(
        self, number: InodeT, fh: FileHandleT, waker: pyfuse3.PollHandle | None, ctx: RequestContext
    ) -> int:
        handle = self._open[fh].handle

        def wake() -> None:
            self.daemon.watch(handle, False)
            try:
                assert waker is not None
                waker.notify()
            except OSError:
                pass  # the file was closed, or the mount is going

        if waker and isinstance(handle.ref.node, Stream):
            self.daemon.watch(handle, True)
        return handle.poll(wake if waker else None)

    async def fsync(self, fh: FileHandleT, datasync: bool) -> None:
        pass

    @request
    async def release(self, fh: FileHandleT) -> None:
        inode, handle, _ = self._open.pop(fh)
        inode.opens -= 1
        if not inode.opens:
            inode.frozen = None
        self.daemon.watch(handle, False)
        await self.daemon.drive(handle.close())
