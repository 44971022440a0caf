"""The tree by path: what FUSE, the client and timed steps all go through."""

import contextlib
import errno
import os
import posixpath
from collections import deque
from typing import NamedTuple

from perffs import limits
from perffs.errors import PerfError, did_you_mean, quoted
from perffs.machine import handles
from perffs.machine.handles import Handle
from perffs.machine.journal import Journal
from perffs.tree.nodes import Dir, File, Link, ListFile, Node, Scope, Stream, Work, finish
from perffs.tree.tree import MOST_SUGGESTIONS, Tree

_READ_BYTES = 1 << 20


class Ref(NamedTuple):
    """A node, with the nearest directory above it that can be removed or that has an `error`."""

    path: str
    node: Node
    scope: Scope

    def check_present(self) -> None:
        if self.scope.gone:
            raise PerfError(errno.ENODEV, f"{self.path} has been removed")

    def child(self, name: str) -> "Ref | None":
        node = self.node.find(name) if isinstance(self.node, Dir) and not self.scope.gone else None
        if node is None:
            return None
        scope = node.scope if isinstance(node, Dir) else None
        return Ref(f"{self.path}/{name}" if self.path else name, node, scope or self.scope)

    def directory(self) -> Dir:
        if not isinstance(self.node, Dir):
            raise PerfError(errno.ENOTDIR, f"{self.path} is not a directory")
        return self.node

    def missing(self, name: str, code: int = errno.ENOENT) -> PerfError:
        names = list(self.directory().names())[:MOST_SUGGESTIONS]
        where = self.path or "the tree"
        return PerfError(code, f"{where} has no {quoted(name)}{did_you_mean(name, names)}")


def is_writable(node: Node) -> bool:
    return isinstance(node, ListFile) or (isinstance(node, File | Stream) and bool(node.store))


class Files:
    def __init__(self, tree: Tree, root: Dir, journal: Journal) -> None:
        self.tree = tree
        self.root = Ref("", root, tree)
        self.journal = journal
        # The newest refusals by any door: the time, the path or call, the errno and the reason.
        self.refusals: deque[tuple[int, str, int, str]] = deque(maxlen=limits.REFUSALS)

    def refused(self, ref: Ref, error: PerfError) -> PerfError:
        """Leave the reason where the user will look for it."""
        ref.scope.error = self.tree.error = f"{error}\n"
        self.refusals.append((self.tree.world.now, ref.path, error.code, error.reason))
        return error

    def resolve(self, path: str) -> Ref:
        """Follows links, all of which stay inside the tree."""
        ref = self.root
        for name in posixpath.normpath("/" + path).split("/"):
            if name:
                child = ref.child(name)
                if child is None:
                    raise ref.missing(name)
                if isinstance(child.node, Link):
                    child = self.resolve(posixpath.join(ref.path, child.node.target))
                ref = child
        return ref

    def open(self, ref: Ref, flags: int) -> Handle:
        node = ref.node
        try:
            ref.check_present()
            if isinstance(node, Dir | Link):
                raise PerfError(errno.EISDIR, f"{ref.path or 'the root'} is a directory")
            if flags & os.O_ACCMODE != os.O_RDONLY and not is_writable(node):
                raise PerfError(errno.EACCES, f"{ref.path} is read-only")
            if isinstance(node, Stream):
                return handles.StreamHandle(self, ref, node)
        except PerfError as error:
            raise self.refused(ref, error) from None
        if flags & os.O_ACCMODE == os.O_RDONLY:
            if isinstance(node, File) and node.grows:
                return handles.GrowingHandle(self, ref, node)
            return handles.SnapshotHandle(self, ref, node)
        if isinstance(node, File):
            return handles.RequestHandle(self, ref, node)
        handle = handles.ListHandle(self, ref, node)
        if flags & os.O_TRUNC:
            handle.truncate()
        return handle

    def mkdir(self, parent: Ref, name: str) -> None:
        try:
            make = parent.directory().mkdir
            if parent.child(name):
                raise PerfError(errno.EEXIST, f"{parent.path}/{name} exists")
            if make is None:
                raise PerfError(errno.EPERM, "directories can be made only in events/ and tasks/")
            make(name)
        except PerfError as error:
            raise self.refused(parent, error) from None
        self.journal.record("mkdir", f"{parent.path}/{name}")

    def before_rmdir(self, parent: Ref, name: str) -> Work:
        """`rmdir` does this all at once. If a door has done it first, nothing is left to do."""
        wait = parent.directory().before_rmdir
        if wait and parent.child(name):
            with contextlib.suppress(PerfError):  # `rmdir` will refuse, and say why
                yield from wait(name)

    def rmdir(self, parent: Ref, name: str) -> None:
        try:
            finish(self.before_rmdir(parent, name))
            directory = parent.directory()
            if not parent.child(name):
                raise parent.missing(name)
            if directory.rmdir:
                directory.rmdir(name)
        except PerfError as error:
            raise self.refused(parent, error) from None
        if directory.rmdir:
            self.journal.record("rmdir", f"{parent.path}/{name}")
        else:
            self.unlink(parent, name)

    def unlink(self, parent: Ref, name: str) -> None:
        """Inside an event or a task this does nothing, so that `rm -r` gets as far as rmdir."""
        if parent.scope is self.tree:
            reason = f"{name} is part of the machine; only events and tasks can be removed"
            raise self.refused(parent, PerfError(errno.EPERM, reason))

    # Whole files, by path

    def before_read(self, path: str) -> Work:
        """`read` does this all at once. A door that must stay awake does it, and says `waited`."""
        node = self.resolve(path).node
        if isinstance(node, File) and node.before_show:
            yield from node.before_show()

    def read(self, path: str, *, waited: bool = False) -> bytes:
        if not waited:
            finish(self.before_read(path))
        handle, data = self.open(self.resolve(path), os.O_RDONLY), bytearray()
        try:
            while piece := handle.read(len(data), _READ_BYTES):
                data += piece
        finally:
            handle.close()
        return bytes(data)

    def write(self, path: str, data: bytes, *, append: bool = False) -> Work:
        handle = self.open(self.resolve(path), os.O_WRONLY | (0 if append else os.O_TRUNC))
        yield from handle.write(data if isinstance(handle.ref.node, Stream) else data + b"\n")
        yield from handle.close()

    def parent_of(self, path: str) -> tuple[Ref, str]:
        """The arguments for `mkdir` and `rmdir`."""
        parent, name = posixpath.split(posixpath.normpath("/" + path))
        return self.resolve(parent), name
