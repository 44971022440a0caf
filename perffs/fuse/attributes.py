"""What stat says of each kind of node, and for how long the kernel may believe it."""

import math
import os
import stat
import time

import pyfuse3

from perffs.fuse.inodes import Inode
from perffs.machine.files import is_writable
from perffs.machine.handles import render, whole
from perffs.tree.nodes import Dir, File, Link, Node, Stream

_FOREVER = 86400.0
_LIVE_SIZE = 4096  # as in sysfs: tools skip a file of size 0
_STARTED = time.time_ns()
OWNER, _GROUP = os.geteuid(), os.getegid()


def _size(inode: Inode, node: Node) -> tuple[int, bool]:
    """The size, and whether it will stay the same."""
    if isinstance(node, Link):
        return len(os.fsencode(node.target)), True
    if isinstance(node, Dir):
        return 0, True
    if inode.frozen is not None:
        return len(inode.frozen), False
    if isinstance(node, Stream):
        return _LIVE_SIZE, True
    if isinstance(node, File) and node.size:
        size = node.size(inode.opens > 0)  # tail and tar trust the size of an open file
        return _LIVE_SIZE if size is None else size, False
    if isinstance(node, File) and callable(node.show) and not (node.sized or node.mappable):
        return _LIVE_SIZE, True
    return len(whole(render(node))), isinstance(node, File) and not callable(node.show)


def _mode(node: Node) -> int:
    if isinstance(node, Dir):
        return stat.S_IFDIR | 0o755
    if isinstance(node, Link):
        return stat.S_IFLNK | 0o777
    if isinstance(node, Stream):
        return stat.S_IFREG | 0o400  # reading it takes records away from its owner
    return stat.S_IFREG | (0o644 if is_writable(node) else 0o444)


def _needs_a_fresh_lookup(inode: Inode, node: Node) -> bool:
    if isinstance(node, File) and node.mappable:
        return True  # a lookup is what tells the kernel its size before it is opened
    parent = inode.parent.directory if inode.parent else None
    return parent is not None and parent.directory().volatile


def attributes(inode: Inode, node: Node) -> pyfuse3.EntryAttributes:
    entry = pyfuse3.EntryAttributes()
    entry.st_ino = pyfuse3.InodeT(inode.number)
    entry.st_mode = pyfuse3.ModeT(_mode(node))
    entry.st_nlink = 1
    entry.st_uid, entry.st_gid = OWNER, _GROUP
    entry.st_atime_ns = entry.st_mtime_ns = entry.st_ctime_ns = _STARTED
    entry.st_size, steady = _size(inode, node)
    entry.st_blksize = 1 << 17 if isinstance(node, Stream) else 4096
    entry.st_blocks = math.ceil(entry.st_size / 512)
    entry.attr_timeout = _FOREVER if steady else 0
    entry.entry_timeout = 0 if _needs_a_fresh_lookup(inode, node) else _FOREVER
    return entry
