"""The records that describe tasks: FORK, EXIT, COMM, MMAP, MMAP2, NAMESPACES and SWITCH."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.constants import RecordType
from perffs.text import encode
from perffs.world import memory
from perffs.world.task import NSFS_DEVICE, Task

_MAX_PATH = 4088
_STACK_BEFORE_RELOCATION = 0x7FFFFFFFF000


class Record(NamedTuple):
    kind: RecordType
    misc: int
    fields: dict[str, Any]


# The record that an event with this attr gets, if any.
Sideband = Callable[[Attr], Record | None]


def tracks_mappings(attr: Attr) -> bool:
    return bool(attr.mmap or attr.mmap2 or attr.mmap_data)


def tracks_tasks(attr: Attr) -> bool:
    """perf_event_task_match."""
    return bool(attr.task or attr.comm) or tracks_mappings(attr)


def wants_sideband(attr: Attr) -> bool:
    return tracks_tasks(attr) or bool(attr.namespaces or attr.context_switch or attr.cgroup)


def fork_or_exit(kind: RecordType, task: Task, ppid: int, ptid: int) -> Sideband:
    record = Record(kind, 0, {"pid": task.pid, "ppid": ppid, "tid": task.tid, "ptid": ptid})
    return lambda attr: record if tracks_tasks(attr) else None


def comm(pid: int, tid: int, name: str, misc: int = 0) -> Sideband:
    record = Record(RecordType.COMM, misc, {"pid": pid, "tid": tid, "comm": name})
    return lambda attr: record if attr.comm else None


def namespaces(task: Task) -> Sideband:
    def record(attr: Attr) -> Record | None:
        if not attr.namespaces:
            return None
        inodes = [task.namespaces[name] for name in c.NAMESPACES]
        links = [{"dev": NSFS_DEVICE if inode else 0, "inode": inode} for inode in inodes]
        fields = {"pid": task.pid, "tid": task.tid, "namespaces": links}
        return Record(RecordType.NAMESPACES, 0, fields)

    return record


def cgroup(cgroup_id: int, path: str) -> Sideband:
    record = Record(RecordType.CGROUP, 0, {"id": cgroup_id, "path": path})
    return lambda attr: record if attr.cgroup else None


def _name_and_offset(mapping: memory.Mapping) -> tuple[str, int]:
    """perf_event_mmap_event names a mapping otherwise than /proc/PID/maps does."""
    name = mapping.name
    if mapping.is_file:
        return ("//toolong" if len(encode(name)) >= _MAX_PATH else name), mapping.offset
    if name == "[stack]":
        return name, max(0, _STACK_BEFORE_RELOCATION - (mapping.end - mapping.start))
    if name == "[heap]":
        return name, mapping.start
    if name in ("", "//anon") or name.startswith(("[anon", "[stack:")):
        if mapping.shared:
            return "/dev/zero (deleted)", mapping.offset
        return "//anon", mapping.start
    return name[: _MAX_PATH // 4], mapping.offset


def _mmap(
    pid: int, tid: int, mapping: memory.Mapping, build_ids: Mapping[str, bytes], attr: Attr
) -> Record | None:
    """perf_event_mmap_match and perf_event_mmap_output."""
    executable = mapping.executable
    wanted = (attr.mmap or attr.mmap2) if executable else attr.mmap_data
    if not wanted or mapping.name == "[vsyscall]":
        return None
    name, pgoff = _name_and_offset(mapping)
    fields = {
        "pid": pid,
        "tid": tid,
        "addr": mapping.start,
        "len": mapping.end - mapping.start,
        "pgoff": pgoff,
        "maj": mapping.major,
        "min": mapping.minor,
        "ino": mapping.inode,
        "prot": mapping.prot,
        "flags": memory.MAP_SHARED if mapping.shared else memory.MAP_PRIVATE,
        "filename": name,
        "build_id": build_ids.get(mapping.name, b"").hex(),
    }
    misc = c.MISC_USER | (0 if executable else c.MISC_MMAP_DATA)
    if attr.mmap2 and attr.build_id and fields["build_id"]:
        misc |= c.MISC_MMAP_BUILD_ID
    return Record(RecordType.MMAP2 if attr.mmap2 else RecordType.MMAP, misc, fields)


def mmap(pid: int, tid: int, mapping: memory.Mapping, build_ids: Mapping[str, bytes]) -> Sideband:
    return partial(_mmap, pid, tid, mapping, build_ids)


def mappings_of(task: Task, mappings: tuple[memory.Mapping, ...] | None = None) -> list[Sideband]:
    build_ids = task.memory.build_ids if task.memory else {}
    chosen = task.mappings if mappings is None else mappings
    return [mmap(task.pid, task.tid, mapping, build_ids) for mapping in chosen]


def switch(other: Task, misc: int, *, cpu_wide: bool) -> Record:
    """perf_event_switch_output: only a CPU-wide event learns who the other task is."""
    kind = RecordType.SWITCH_CPU_WIDE if cpu_wide else RecordType.SWITCH
    return Record(kind, misc, {"next_prev_pid": other.pid, "next_prev_tid": other.tid})
