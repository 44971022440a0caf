"""The ids of the host's cgroups, and directories for those that only simulated tasks are in.

Nothing can be added to the host's hierarchy, and covering it would hide that it is one. So such a
directory lies beside the mirror, and takes the place of the missing one when that is looked up.
"""

import contextlib
import functools
import os

from perffs.host import procfs
from perffs.world.task import cgroup_lineage
from perffs.world.world import World

_USUAL_ROOT = "/sys/fs/cgroup"


def has_perf_controller(mount: procfs.Mount) -> bool:
    """A version 1 hierarchy has it only if it was mounted with it.

    The unified one has it on the simulated machine, whatever the host has done with its own.
    """
    if mount.type == "cgroup":
        return "perf_event" in mount.options.split(",")
    return bool(mount.type == "cgroup2")


@functools.cache
def _hierarchies() -> list[procfs.Mount]:
    """Version 1 comes first, since such a hierarchy takes perf_event from the unified one."""
    found = filter(has_perf_controller, procfs.mounts(os.getpid()))
    return sorted(found, key=lambda mount: mount.type == "cgroup2")


@functools.cache
def _roots() -> list[str]:
    """Where programs look for that hierarchy, the deepest place first."""
    return sorted({_USUAL_ROOT, *(one.path for one in _hierarchies())}, key=len, reverse=True)


def id_on_host(cgroup: str) -> int | None:
    """cgroup_id: the inode of its directory, by which perf and others name a sample's cgroup."""
    for mount in _hierarchies()[:1]:
        if f"{cgroup}/".startswith(f"{mount.root.rstrip('/')}/"):
            with contextlib.suppress(OSError):
                return os.stat(f"{mount.path}/{cgroup.removeprefix(mount.root)}").st_ino
    return None


def cgroup_members(world: World) -> dict[str, set[int]]:
    """Each cgroup below the root that has a simulated task, and the processes directly in it."""
    members: dict[str, set[int]] = {}
    for task in world.tasks.values():
        if task.alive and not task.real and task.cgroup != "/":
            for cgroup in cgroup_lineage(task.cgroup):
                members.setdefault(cgroup, set())
            members[task.cgroup].add(task.pid)
    members.pop("/", None)
    return members


class SimulatedCgroups:
    def __init__(self, world: World) -> None:
        self._world = world
        self._home = ""
        self._by_inode: dict[tuple[int, int], str] = {}

    def lie_in(self, directory: int) -> None:
        """`directory` is ours to write in, and goes with the program."""
        self._home = f"/proc/self/fd/{directory}/cgroups"

    def stand_in(self, shown: str) -> str | None:
        """The path of what a program is to find at `shown`. None if that is the host's business."""
        root = next((root for root in _roots() if shown.startswith(f"{root}/")), None)
        if not root or not self._home or os.path.lexists(shown):
            return None
        path = shown.removeprefix(root)
        members = cgroup_members(self._world)
        if path.removesuffix("/cgroup.procs") not in members:
            return None
        for cgroup, pids in members.items():
            self._lay_out(cgroup, pids)
        return self._home + path

    def path_of(self, tid: int, fd: int) -> str | None:
        """The cgroup whose stand-in a descriptor is."""
        if self._by_inode and "/cgroups/" in procfs.fd_link(tid, fd):
            with contextlib.suppress(OSError):
                status = procfs.access(os.stat, f"{tid}/fd/{fd}")
                return self._by_inode.get((status.st_dev, status.st_ino))
        return None

    def _lay_out(self, cgroup: str, pids: set[int]) -> None:
        os.makedirs(directory := self._home + cgroup, exist_ok=True)
        with open(f"{directory}/cgroup.procs", "w") as file:
            file.writelines(f"{pid}\n" for pid in sorted(pids))
        status = os.stat(directory)
        self._by_inode[status.st_dev, status.st_ino] = cgroup
