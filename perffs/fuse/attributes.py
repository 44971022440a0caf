"""What stat says of each kind of node, and for how long the kernel may believe it."""

import contextlib
import math
import os
import stat
import time
from collections.abc import Hashable
from typing import NamedTuple

import pyfuse3

from perffs.fuse.inodes import Inode
from perffs.machine.files import is_writable
from perffs.machine.handles import render, whole
from perffs.machine.system import System
from perffs.text import NS_PER_S
from perffs.tree.nodes import Dir, File, Link, ListFile, Node, Stream

_FOREVER = 86400.0
_BRIEFLY = 0.01  # seconds, which bounds the delay of a change that a real program makes
_LIVE_SIZE = 4096  # as in sysfs: tools skip a file of size 0
_STARTED = time.time_ns()
OWNER, _GROUP = os.geteuid(), os.getegid()


class _Content(NamedTuple):
    size: int
    version: Hashable = None  # differs when the content does. None if that never changes


def _of_file(inode: Inode, node: File | ListFile, system: System) -> _Content:
    """Looking must change nothing, so a file whose reading has effects is only peeked at."""
    if isinstance(node, File) and not callable(node.show):
        return _Content(len(whole(render(node))))
    if inode.frozen is not None:
        return _Content(len(inode.frozen), inode.version)
    moment = (system.world.now, system.kernel.generation)
    if isinstance(node, File) and node.size:
        size = node.size(inode.opens > 0)  # tail and tar trust the size of an open file
        return _Content(_LIVE_SIZE if size is None else size, (size, moment))
    is_live = isinstance(node, File) and not (node.sized or node.mappable)
    if is_live and system.time.realtime:
        return _Content(_LIVE_SIZE, moment)  # a true size would be out of date by the read
    content = node.peek() if isinstance(node, File) and node.peek else render(node)
    if content is None:
        return _Content(_LIVE_SIZE, moment)
    data = whole(content)
    if isinstance(node, File) and node.dropped and inode.opens:
        return _Content(node.dropped() - inode.dropped_at_open + len(data), hash(data))
    return _Content(len(data), hash(data))


def _content(inode: Inode, node: Node, system: System) -> _Content:
    if isinstance(node, Link):
        return _Content(len(os.fsencode(node.target)))
    if isinstance(node, Dir):
        return _Content(0)
    return _Content(_LIVE_SIZE) if isinstance(node, Stream) else _of_file(inode, node, system)


def _modified(inode: Inode, version: Hashable) -> int:
    """When a stat first saw this content. Editors and rsync notice a change by it."""
    if version is None:
        return _STARTED
    if version != inode.version:
        now = time.time_ns()
        same_second = now // NS_PER_S == inode.modified // NS_PER_S  # all that rsync compares
        inode.version, inode.modified = version, now - NS_PER_S if same_second else now
    return inode.modified


def _mode(inode: Inode, node: Node) -> int:
    if isinstance(node, Dir):
        return stat.S_IFDIR | 0o755
    if isinstance(node, Link):
        return stat.S_IFLNK | 0o777
    if isinstance(node, Stream):
        # Reading it takes records away from its owner.
        return stat.S_IFREG | (0o600 if is_writable(node) else 0o400)
    return stat.S_IFREG | (0o644 if is_writable(node) or inode.scratch else 0o444)


def _needs_a_fresh_lookup(inode: Inode, node: Node) -> bool:
    if inode.scratch:
        return True
    if isinstance(node, File) and node.mappable:
        return True  # a lookup is what tells the kernel its size before it is opened
    parent = inode.parent.directory if inode.parent else None
    return parent is not None and parent.directory().volatile


class BriefSizes:
    """Lets the kernel keep a count's size until the next change, while the clock stands still.

    One `cat` would otherwise ask for it at the lookup and again at each fstat.
    """

    def __init__(self) -> None:
        self._kept: set[pyfuse3.InodeT] = set()

    def allow(self, entry: pyfuse3.EntryAttributes, node: Node, system: System) -> None:
        if isinstance(node, File) and node.peek and not system.time.realtime:
            entry.attr_timeout = _BRIEFLY
            self._kept.add(entry.st_ino)

    def revoke(self) -> None:
        while self._kept:
            with contextlib.suppress(OSError):  # the kernel has forgotten the inode
                pyfuse3.invalidate_inode(self._kept.pop(), attr_only=True)


def attributes(inode: Inode, node: Node, system: System) -> pyfuse3.EntryAttributes:
    entry = pyfuse3.EntryAttributes()
    entry.st_ino = pyfuse3.InodeT(inode.number)
    entry.st_mode = pyfuse3.ModeT(_mode(inode, node))
    entry.st_nlink = 1
    entry.st_uid, entry.st_gid = OWNER, _GROUP
    entry.st_size, version = _content(inode, node, system)
    entry.st_atime_ns = entry.st_mtime_ns = entry.st_ctime_ns = _modified(inode, version)
    entry.st_blksize = 1 << 17 if isinstance(node, Stream) else 4096
    entry.st_blocks = math.ceil(entry.st_size / 512)
    entry.attr_timeout = _FOREVER if version is None else 0
    entry.entry_timeout = 0 if _needs_a_fresh_lookup(inode, node) else _FOREVER
    return entry
