"""Keeping a real process's address space up to date, and announcing what is new in it.

A sensor reports every mapping as it is made. Without one, the mappings of code are learned from
the trapped mmap, and the rest by comparing /proc/PID/maps with what is known.
"""

from __future__ import annotations

import functools
import mmap
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from perffs.abi.words import as_int
from perffs.errors import PerfError
from perffs.host import mounts, portable, procfs, syscalls
from perffs.host.arch import HOST
from perffs.host.build_id import read_build_id
from perffs.world.memory import AddressSpace, Mapping, parse_mapping, permissions
from perffs.world.workload import Location

if TYPE_CHECKING:
    from perffs.run.threads.thread import Thread

_SEARCH_NS = 20_000_000  # between two searches for the mapping of an unknown address
_MOST_BUILD_IDS = 4096
_parse_mapping = functools.lru_cache(maxsize=4096)(parse_mapping)
_build_ids: dict[tuple[object, ...], bytes] = {}


def mappings_of(tid: int) -> list[Mapping]:
    return [_parse_mapping(line) for line in procfs.lines(f"{tid}/maps")]


class Mappings:
    """As one thread changes them."""

    def __init__(self, thread: Thread) -> None:
        self.stale = False  # it has mapped code that is not yet known
        self._thread = thread
        self._task = thread.task
        self._world = thread.world
        self._searched_at = -_SEARCH_NS

    @property
    def _memory(self) -> AddressSpace:
        assert self._task.memory is not None
        return self._task.memory

    # All of them, from /proc

    def on_host(self, tid: int) -> list[Mapping]:
        """Those that belong to the program."""
        runner, mappings = self._thread.runner, mappings_of(tid)
        return runner.mappings(mappings) if runner else mappings

    def read(self, *, lost_track: bool = False) -> bool:
        """Returns whether any was announced."""
        thread, self.stale = self._thread, False
        sensor_announces = thread.sensing.sees_mappings and not lost_track
        if sensor_announces:
            thread.credit()
        mappings = self.on_host(self._task.tid)
        if not mappings or tuple(mappings) == self._task.mappings or thread.in_exec():
            return False
        new = [] if sensor_announces else [one for one in mappings if not self._has(one)]
        self.announce(new)
        self._world.map(self._task, mappings, replace=True, quiet=True)
        return bool(new)

    def _has(self, mapping: Mapping) -> bool:
        """Whether it is known, or is what is left of one that is."""
        known = self._memory.find(mapping.start)
        if known is None or known.end < mapping.end:
            return False
        left = known.cut(mapping.start, mapping.end)
        return (left.name, left.perms, left.offset) == (mapping.name, mapping.perms, mapping.offset)

    def search_for(self, locations: Sequence[Location]) -> bool:
        """Find code that mprotect made, say. Returns whether any was announced."""
        now, realtime = self._world.now, self._thread.system.time.realtime
        if realtime and now - self._searched_at < _SEARCH_NS:
            return False
        places = map(self._memory.find, {location.ip for location in locations})
        if all(mapping and mapping.executable for mapping in places):
            return False
        self._searched_at = now
        return self.read()

    # One at a time

    def announce(self, mappings: Sequence[Mapping]) -> None:
        if not mappings:
            return
        self.note_build_ids(mappings)
        try:
            self._world.map(self._task, mappings)
        except PerfError:
            # There are too many, as nothing tells us when one is unmapped.
            self._world.map(self._task, self.on_host(self._task.tid), replace=True, quiet=True)
            self._world.map(self._task, mappings)

    def before_mmap(self) -> None:
        """The thread is about to map code."""
        thread = self._thread
        wants = thread.needs.wants
        if thread.sensing.sees_mappings and not thread.has_events:
            thread.meter.make_room()
        elif thread.tracee and (wants.code or wants.data):
            thread.tracee.after_call(self._after_mmap)
        else:
            self.stale = True

    def _after_mmap(self) -> None:
        thread = self._thread
        call = thread.tracee.last_call() if thread.tracee else None
        thread.daemon.set_time()
        thread.credit()
        if thread.sensing.sees_mappings:
            return
        if self.stale or thread.runner or call is None or call.number != HOST.calls["mmap"]:
            self.read()
        elif call.result >= 0:
            self.announce([_made_by_mmap(self._task.tid, call.result, call.args)])

    def note_build_ids(self, mappings: Sequence[Mapping]) -> None:
        if self._thread.needs.build_ids:
            for mapping in mappings:
                if mapping.is_file:
                    self._memory.build_ids[mapping.name] = _build_id(self._task.pid, mapping)


def _made_by_mmap(tid: int, start: int, args: Sequence[int]) -> Mapping:
    _, length, prot, flags, fd, offset = args
    padding = -length % syscalls.PAGE
    mapping = Mapping(start, start + length + padding, permissions(prot, flags))
    if flags & mmap.MAP_ANONYMOUS:
        return mapping
    fd = as_int(fd)
    mapping = mapping._replace(offset=offset, name=procfs.fd_link(tid, fd))
    if is_in_our_tree(mapping.name):
        return mapping
    try:
        file = procfs.access(os.stat, f"{tid}/fd/{fd}")
    except OSError:
        return mapping
    major, minor = os.major(file.st_dev), os.minor(file.st_dev)
    return mapping._replace(major=major, minor=minor, inode=file.st_ino)


@functools.lru_cache(maxsize=_MOST_BUILD_IDS)
def is_in_our_tree(path: str) -> bool:
    """Then to look at the file would be to wait for ourselves."""
    ours = [mount.path for mount in mounts.every_mount() if mount.type == mounts.FS_TYPE]
    return any(path.startswith(f"{directory}/") for directory in ours)


def _build_id(pid: int, mapping: Mapping) -> bytes:
    if is_in_our_tree(mapping.name):
        return b""
    try:
        root = procfs.access(lambda link: os.open(link, portable.O_PATH), f"{pid}/root")
    except OSError:
        return b""
    try:
        return _build_id_of_file(f"/proc/self/fd/{root}{mapping.name}")
    finally:
        os.close(root)


def _build_id_of_file(path: str) -> bytes:
    try:
        file = os.stat(path)
    except OSError:
        return b""
    version = (file.st_dev, file.st_ino, file.st_ctime_ns)
    if version not in _build_ids:
        if len(_build_ids) >= _MOST_BUILD_IDS:
            _build_ids.clear()
        _build_ids[version] = read_build_id(path)
    return _build_ids[version]
