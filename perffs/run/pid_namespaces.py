"""The ids by which a thread in a nested pid namespace knows the others.

The machine's tasks have the ids that we see. A nested thread's arguments are translated here, and
each of its events is given a table, from which the kernel takes the ids in its records.
"""

import fcntl
import os
from weakref import WeakValueDictionary

from perffs.host import procfs
from perffs.run.family import Family
from perffs.run.trap.observer import Observer
from perffs.run.trap.tracee import Tracee

_NS_GET_PARENT = 0xB702
NO_THREAD = 2**31 - 1  # above the highest pid


def _ids(tid: int) -> list[int]:
    """In our namespace, and then in each one down to its own."""
    return [int(word) for word in procfs.status(tid).get("NSpid", "").split()]


def _inode_of_ancestor(tid: int, levels_up: int) -> int:
    fd = procfs.opener(f"{tid}/ns/pid", os.O_RDONLY)
    try:
        for _ in range(levels_up):
            child, fd = fd, fcntl.ioctl(fd, _NS_GET_PARENT)
            os.close(child)
        return os.fstat(fd).st_ino
    finally:
        os.close(fd)


class _Namespace(dict[int, int]):
    """Its id for each thread that it can see, by ours."""

    def __init__(self, inode: int, level: int) -> None:
        self._inode = inode
        self._level = level

    def note(self, tid: int) -> None:
        self.pop(tid, None)
        ids = _ids(tid)
        levels_below = len(ids) - 1 - self._level
        try:
            if levels_below >= 0 and _inode_of_ancestor(tid, levels_below) == self._inode:
                self[tid] = ids[self._level]
        except OSError:
            pass  # it has exited

    def find(self, local_id: int) -> int | None:
        """An entry outlives its thread, for the sake of its last records, so check it."""
        for tid in [tid for tid, id_ in self.items() if id_ == local_id]:
            if _ids(tid)[self._level : self._level + 1] == [local_id]:
                return tid
        return None


class PidNamespaces(Observer):
    def __init__(self, family: Family) -> None:
        self._family = family
        self._ours = os.stat("/proc/self/ns/pid").st_ino
        # By inode and level. Each is kept up to date for as long as an event has it.
        self._nested: WeakValueDictionary[tuple[int, int], _Namespace] = WeakValueDictionary()

    def of(self, tid: int) -> _Namespace | None:
        """None for a thread that shares ours."""
        try:
            inode = procfs.access(os.stat, f"{tid}/ns/pid").st_ino
        except OSError:
            return None
        if inode == self._ours:
            return None
        level = len(_ids(tid)) - 1
        if (namespace := self._nested.get((inode, level))) is None:
            namespace = self._nested[inode, level] = _Namespace(inode, level)
            self._fill(namespace)
        return namespace

    def global_id(self, caller: int, pid: int) -> int:
        """find_task_by_vpid. 0 and negative numbers name no thread, and stay as they are."""
        if pid <= 0 or (namespace := self.of(caller)) is None:
            return pid
        if namespace.find(pid) is None:
            self._fill(namespace)  # we may have missed the fork of a thread that is not traced
        return namespace.find(pid) or NO_THREAD

    def _fill(self, namespace: _Namespace) -> None:
        for pid in procfs.descendants(self._family.keeper):
            for tid in procfs.threads(pid):
                namespace.note(tid)

    def at_fork(self, parent: Tracee, child: Tracee) -> None:
        for namespace in self._nested.values():
            namespace.note(child.tid)
