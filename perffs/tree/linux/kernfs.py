"""The order in which sysfs lists a directory: by a hash of the names.

It is the same on every 64-bit Linux, so tools have come to depend on it. perf 6.1 takes the first
core PMU that it finds for the main one.
"""

import copy
from functools import lru_cache

from perffs.text import U64, encode
from perffs.tree.nodes import Dir, Node

_GOLDEN_RATIO_64 = 0x61C8864680B583EB


@lru_cache(maxsize=8192)
def _rank(name: str) -> tuple[int, str]:
    """kernfs_name_hash, and then kernfs_name_compare."""
    partial = 0
    for byte in encode(name):
        partial = ((partial + (byte << 4) + (byte >> 4)) * 11) & U64
    folded = ((partial * _GOLDEN_RATIO_64) & U64) >> 32
    return folded & 0x7FFFFFFF, name


def in_sysfs_order(directory: Dir) -> Dir:
    """A view in which it, and every directory below it, lists as sysfs would."""

    def find(name: str) -> Node | None:
        node = directory.find(name)
        return in_sysfs_order(node) if isinstance(node, Dir) else node

    view = copy.copy(directory)
    view.names = lambda: sorted(directory.names(), key=_rank)
    view.find = find
    return view
