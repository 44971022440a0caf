"""The FUSE requests, each translated to the tree. No read ever blocks."""

import errno
import functools
import itertools
import os
import select
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Concatenate, NamedTuple, NoReturn, ParamSpec, TypeVar

import pyfuse3
from pyfuse3 import (
    EntryAttributes,
    FileHandleT,
    FileInfo,
    FileNameT,
    FUSEError,
    InodeT,
    ModeT,
    RequestContext,
)

from perffs import limits
from perffs.errors import PerfError
from perffs.fuse import clients
from perffs.fuse.attributes import OWNER, BriefSizes, attributes
from perffs.fuse.inodes import Inode, Inodes
from perffs.fuse.saving import Saving
from perffs.fuse.scratch import ScratchHandle
from perffs.machine.daemon import Daemon
from perffs.machine.files import is_writable
from perffs.machine.handles import GrowingHandle, Handle, fills_buffers, render, whole
from perffs.text import decode, encode
from perffs.tree.nodes import File, Link, Node, Stream, Work

P = ParamSpec("P")
R = TypeVar("R")

_RESTART_SECONDS = 1  # a write that is repeated later than this is meant


class OpenFile(NamedTuple):
    inode: Inode
    handle: Handle
    opener: int
    is_moved_in: bool = False  # mv is copying a file onto it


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


class Operations(pyfuse3.Operations):
    supports_dot_lookup = False

    def __init__(
        self,
        daemon: Daemon,
        mount_point: str,
        ready: Callable[[], None],
        *,
        anyone_writes: bool = False,
    ) -> None:
        self.daemon = daemon
        self.files = daemon.system.files
        self.sizes = BriefSizes()
        self._mount_point = mount_point
        self._ready = ready
        self._anyone_writes = anyone_writes
        self._saving = Saving(self.files)
        self._pollers: dict[Handle, Callable[[], None]] = {}
        self._hung_up = False
        self._half_done = (0, b"", 0.0)  # the last interrupted advance: handle, data and time
        self._inodes = Inodes(self.files.root)
        self._open: dict[int, OpenFile] = {}
        self._listings: dict[int, tuple[Inode, list[str]]] = {}
        self._handle_numbers = itertools.count(1)

    def init(self) -> None:
        self._ready()

    def _inode(self, number: int) -> Inode:
        return self._inodes.by_number[number]

    def _entry(self, parent: Inode, name: str, pid: int = 0) -> EntryAttributes | None:
        ref = self._saving.find(parent.ref, name, pid)
        return ref and self._attributes(self._inodes.hold(parent, name, ref), ref.node)

    def _attributes(self, inode: Inode, node: Node) -> EntryAttributes:
        entry = attributes(inode, node, self.daemon.system)
        self.sizes.allow(entry, node, self.daemon.system)
        return entry

    async def _drive(self, work: Work, file: OpenFile) -> None:
        """Let other requests in meanwhile, and stop if whoever waits for this one is ended."""
        requester = clients.Requester(file.opener, f"{self._mount_point}/{file.handle.ref.path}")
        await self.daemon.drive(work, requester.has_given_up if file.handle.interruptible else None)

    def _refuse(self, inode: int, code: int, reason: str) -> NoReturn:
        raise self.files.refused(self._inode(inode).ref, PerfError(code, reason))

    def _require_owner(self, ctx: RequestContext) -> None:
        """The kernel checks modes too, but not for a user who has CAP_DAC_OVERRIDE."""
        if ctx.uid not in (OWNER, 0) and not self._anyone_writes:
            raise FUSEError(errno.EACCES)

    # Names

    @request
    async def lookup(self, parent: InodeT, name: bytes, ctx: RequestContext) -> EntryAttributes:
        if entry := self._entry(self._inode(parent), decode(name), ctx.pid):
            return entry
        raise FUSEError(errno.ENOENT)

    async def forget(self, inode_list: Sequence[tuple[InodeT, int]]) -> None:
        for number, lookups in inode_list:
            self._inodes.forget(number, lookups)

    @request
    async def getattr(self, number: InodeT, ctx: RequestContext) -> EntryAttributes:
        inode = self._inode(number)
        node = inode.node
        if inode.opens and isinstance(node, File) and node.before_size:
            await self.daemon.drive(node.before_size(), lambda: clients.is_being_ended(ctx.pid))
            node = inode.node  # it may have been removed meanwhile
        return self._attributes(inode, node)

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
        present = self._attributes(inode, inode.ref.node)
        changes_access = (
            (fields.update_mode and attr.st_mode != present.st_mode)
            or (fields.update_uid and attr.st_uid != present.st_uid)
            or (fields.update_gid and attr.st_gid != present.st_gid)
        )
        # Tools that save a file copy these onto the new one, and give up if they cannot.
        if changes_access and not (inode.scratch or clients.is_mv(ctx.pid)):
            self._refuse(number, errno.EPERM, "modes and owners in the tree are fixed")
        if fields.update_size:
            await self._truncate(inode, attr.st_size, None if fh is None else self._open[fh].handle)
        return self._attributes(inode, inode.ref.node)

    async def _truncate(self, inode: Inode, size: int, handle: Handle | None) -> None:
        if inode.scratch:
            ScratchHandle(self.files, inode.scratch).resize(size)
        elif size:
            self._refuse(inode.number, errno.EINVAL, "a file here can be truncated only to 0")
        elif handle:
            handle.truncate()  # it waits for what is written next, which may yet be refused
        else:
            await self.daemon.drive(self.files.open(inode.ref, os.O_WRONLY | os.O_TRUNC).close())

    @request
    async def readlink(self, number: InodeT, ctx: RequestContext) -> bytes:
        node = self._inode(number).ref.node
        assert isinstance(node, Link)
        return encode(node.target)

    @request
    async def opendir(self, number: InodeT, ctx: RequestContext) -> int:
        inode, fh = self._inode(number), next(self._handle_numbers)
        names = [*inode.ref.directory().names(), *self._saving.scratches.names(inode.ref)]
        self._listings[fh] = (inode, names)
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
        self.sizes.revoke()
        entry = self._entry(self._inode(parent), decode(name))
        assert entry is not None
        return entry

    @request
    async def rmdir(self, parent: InodeT, name: bytes, ctx: RequestContext) -> None:
        self._require_owner(ctx)
        directory = self._inode(parent).ref
        wait = self.files.before_rmdir(directory, decode(name))
        await self.daemon.drive(wait, lambda: clients.is_being_ended(ctx.pid))
        self.files.rmdir(directory, decode(name))
        self.sizes.revoke()

    @request
    async def unlink(self, parent: InodeT, name: bytes, ctx: RequestContext) -> None:
        self._require_owner(ctx)
        self._saving.unlink(self._inode(parent).ref, decode(name), ctx.pid)

    @request
    async def create(
        self, parent: InodeT, name: bytes, mode: ModeT, flags: int, ctx: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        self._require_owner(ctx)
        directory = self._inode(parent)
        self._saving.create(directory.ref, decode(name), ctx.pid)
        entry = self._entry(directory, decode(name))
        assert entry is not None
        inode = self._inode(entry.st_ino)
        opened = self._open_inode(inode, flags | os.O_TRUNC, ctx)
        self._open[opened.fh] = self._open[opened.fh]._replace(is_moved_in=not inode.scratch)
        return opened, entry

    @request
    async def rename(
        self,
        old_parent: InodeT,
        old_name: bytes,
        new_parent: InodeT,
        new_name: bytes,
        flags: int,
        ctx: RequestContext,
    ) -> None:
        self._require_owner(ctx)
        if flags & pyfuse3.RENAME_EXCHANGE:
            self._refuse(new_parent, errno.EINVAL, "files here cannot be exchanged")
        source, directory = self._inode(old_parent).ref, self._inode(new_parent).ref
        work = self._saving.rename(source, decode(old_name), directory, decode(new_name))
        await self.daemon.drive(work, lambda: clients.is_being_ended(ctx.pid))
        if source.child(decode(old_name)):  # it was only copied, but the kernel thinks it moved
            pyfuse3.invalidate_entry_async(new_parent, FileNameT(new_name), ignore_enoent=True)

    @request
    async def _unsupported(self, *_: object) -> NoReturn:
        reason = "links and device nodes have no meaning in this tree"
        raise self.files.refused(self.files.root, PerfError(errno.EPERM, reason))

    mknod = symlink = link = _unsupported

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
        writable = bool(inode.scratch) or is_writable(inode.ref.node)
        return not mode & os.X_OK and (writable or not mode & os.W_OK)

    # Open files

    @request
    async def open(self, number: InodeT, flags: int, ctx: RequestContext) -> FileInfo:
        return self._open_inode(self._inode(number), flags, ctx)

    def _handle_for(self, inode: Inode, flags: int) -> Handle:
        if inode.scratch:
            scratch = ScratchHandle(self.files, inode.scratch)
            if flags & os.O_TRUNC:
                scratch.resize(0)
            return scratch
        handle = self.files.open(inode.ref, flags)
        if isinstance(handle, GrowingHandle):  # all who have it open must agree with its one size
            if not inode.opens:
                inode.dropped_at_open = handle.origin
            handle.origin = inode.dropped_at_open
        return handle

    def _open_inode(self, inode: Inode, flags: int, ctx: RequestContext) -> FileInfo:
        node = inode.ref.node
        if flags & os.O_ACCMODE != os.O_RDONLY or isinstance(node, Stream):
            self._require_owner(ctx)
        handle = self._handle_for(inode, flags)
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
            file = self._open[fh]
            inode, handle = file.inode, file.handle
            if inode.frozen is not None:
                return inode.frozen[offset : offset + size]
            if wait := handle.before_read(offset):
                await self._drive(wait, file)
            return handle.read(offset, size)
        except Exception as error:
            raise _answer_for(self.daemon, error) from None

    @request
    async def write(self, fh: FileHandleT, offset: int, data: bytes) -> int:
        file = self._open[fh]
        self._refuse_a_restart(fh, data)
        try:
            await self._drive(file.handle.write_at(offset, data), file)
        except PerfError as error:
            if error.code == errno.EINTR and file.handle.is_half_done:
                self._half_done = (fh, data, time.monotonic())
            raise
        if file.is_moved_in and not fills_buffers(data):
            file.handle.end_line()  # mv would not hear of a refusal at close, and remove its source
        return len(data)

    def _refuse_a_restart(self, fh: FileHandleT, data: bytes) -> None:
        """dash and Python repeat a write after EINTR, which would begin an advance all over."""
        last_fh, last_data, when = self._half_done
        if (fh, data) == (last_fh, last_data) and time.monotonic() < when + _RESTART_SECONDS:
            reason = "a signal cut the advance short; clock/now says where it stopped"
            self._refuse(self._open[fh].inode.number, errno.ECANCELED, reason)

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
            self._pollers[handle] = wake
        return handle.poll(wake if waker else None) | (select.POLLHUP if self._hung_up else 0)

    @request
    async def fsync(self, fh: FileHandleT, datasync: bool) -> None:
        """An editor's last call that can fail."""
        self._open[fh].handle.end_line()

    @request
    async def release(self, fh: FileHandleT) -> None:
        inode, handle, *_ = self._open.pop(fh)
        inode.opens -= 1
        if not inode.opens:
            inode.frozen = None
        self.daemon.watch(handle, False)
        self._pollers.pop(handle, None)
        await self.daemon.drive(handle.close())

    # Ending

    def hang_up(self) -> None:
        """Tell those who follow a ring that this is its end, and not a crash."""
        self._hung_up = True
        for wake in list(self._pollers.values()):
            wake()

    @property
    def has_followers(self) -> bool:
        return bool(self._pollers)
