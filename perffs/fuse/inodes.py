"""The inode numbers that the kernel holds, and the nodes that they stand for."""

import errno
import itertools
from collections.abc import Hashable

from perffs.errors import PerfError
from perffs.fuse.scratch import Scratch
from perffs.machine.files import Ref
from perffs.tree.nodes import Dir, File, Node

ROOT = 1


class Inode:
    """Only directories keep their node, so that a walk of a large tree stays small."""

    __slots__ = (
        "directory",
        "dropped_at_open",
        "frozen",
        "lookups",
        "modified",
        "name",
        "number",
        "opens",
        "parent",
        "scope",
        "version",
    )

    def __init__(self, number: int, parent: "Inode | None", name: str, ref: Ref) -> None:
        self.number = number
        self.parent = parent
        self.name = name
        self.scope = ref.scope
        self.directory = ref if isinstance(ref.node, Dir) else None
        self.lookups = 0
        self.opens = 0
        self.frozen: bytes | None = None  # a mappable file's content, while it is open
        self.dropped_at_open = 0  # offsets in a log count from here, while it is open
        self.version: Hashable = None  # of the content that the latest stat saw
        self.modified = 0  # when a stat first saw that

    @property
    def scratch(self) -> Scratch | None:
        return self.scope if isinstance(self.scope, Scratch) else None

    @property
    def ref(self) -> Ref:
        if self.scratch:
            return self.scratch.ref
        ref = self.directory or (self.parent.ref.child(self.name) if self.parent else None)
        if ref is None or ref.scope.gone:
            raise PerfError(errno.ENOENT, f"{self.name} has been removed")
        return ref

    @property
    def node(self) -> Node:
        """For fstat, which still works on a file that has been removed."""
        if self.directory:
            return self.directory.node
        return File() if self.scope.gone else self.ref.node


class Inodes:
    def __init__(self, root: Ref) -> None:
        self.by_number = {ROOT: Inode(ROOT, None, "", root)}
        self._by_name: dict[tuple[int, str], Inode] = {}
        self._numbers = itertools.count(ROOT + 1)

    def hold(self, parent: Inode, name: str, ref: Ref) -> Inode:
        """Count one lookup. A name that was removed and made again gets a new number."""
        inode = self._by_name.get((parent.number, name))
        if inode is None or inode.scope is not ref.scope:
            inode = Inode(next(self._numbers), parent, name, ref)
            self._by_name[parent.number, name] = self.by_number[inode.number] = inode
        inode.lookups += 1
        return inode

    def forget(self, number: int, lookups: int) -> None:
        inode = self.by_number.get(number)
        if inode is None or inode.parent is None:
            return
        inode.lookups -= lookups
        if inode.lookups <= 0:
            del self.by_number[number]
            key = (inode.parent.number, inode.name)
            if self._by_name.get(key) is inode:
                del self._by_name[key]
