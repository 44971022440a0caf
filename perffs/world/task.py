"""Threads, and the CPUs that they run on."""

from __future__ import annotations

from collections import deque
from enum import Enum
from typing import NamedTuple

from perffs import limits
from perffs.abi.constants import NAMESPACES
from perffs.config.topology import Place
from perffs.errors import invalid, quoted
from perffs.text import ONE, decode, encode, readable
from perffs.world.memory import AddressSpace, Mapping
from perffs.world.rates import RateWorkload
from perffs.world.symbols import Symbols
from perffs.world.workload import Workload, shares_of

DEFAULT_MEMLOCK = 8 * limits.MIB
NSFS_DEVICE = 4
_INITIAL_NAMESPACES = (0xF0000000, 0xEFFFFFFE, 0xEFFFFFFF, 0xEFFFFFFC, 0xEFFFFFFD, 0xF0000001)
INITIAL_NAMESPACES = dict(zip(NAMESPACES, (*_INITIAL_NAMESPACES, 0xEFFFFFFB), strict=True))


class Clock:
    """Nanoseconds that pass only under some condition."""

    __slots__ = ("ns",)

    def __init__(self) -> None:
        self.ns = 0


class TaskState(Enum):
    RUNNABLE = "runnable"
    SLEEPING = "sleeping"
    ZOMBIE = "zombie"
    REAPED = "reaped"


class Image(NamedTuple):
    """What names a task's samples."""

    pid: int
    tid: int
    comm: str
    mappings: tuple[Mapping, ...]
    build_ids: dict[str, bytes]


def short_comm(name: str) -> str:
    return decode(encode(name.partition("\0")[0])[:15])


def cgroup_path(text: str) -> str:
    parts = [part for part in text.strip().removeprefix("0::").split("/") if part]
    if ".." in parts or "." in parts or len(parts) > 64 or not text.strip().isprintable():
        raise invalid(f"{quoted(text)} is not a cgroup path, such as /system.slice/web.service")
    return "/" + "/".join(parts)


def cgroup_lineage(path: str) -> list[str]:
    """A cgroup and its ancestors."""
    parts = path.strip("/").split("/") if path != "/" else []
    return ["/" + "/".join(parts[:depth]) for depth in range(len(parts) + 1)]


class Task:
    """One thread. Change it through World, which tells the observers."""

    def __init__(self, tid: int, comm: str, cpu: Cpu, symbols: Symbols) -> None:
        self.tid = self.pid = tid
        self.ppid = self.ptid = 1
        self.comm = short_comm(comm)
        self.cpu = cpu
        self.state = TaskState.SLEEPING
        self.runtime = Clock()
        self.uid = 0
        self.cgroup = "/"
        self.memlock = DEFAULT_MEMLOCK
        self.namespaces = INITIAL_NAMESPACES
        self.memory: AddressSpace | None = None
        self.threads: dict[int, Task] = {tid: self}  # the process's live threads; shared
        # What the scenario and the tree say that it does. For a simulated task that is all; a
        # real one's workload adds what the thread is seen to do.
        self.model = RateWorkload(self, symbols)
        self.workload: Workload = self.model
        self.wakes_at: int | None = None
        self.pinned_by = ""  # what keeps it on its CPU, if anything does
        self.tid_before_exec = tid  # a thread that execs takes its leader's
        self.migrated = False  # since it last ran
        self.real = False  # a thread of a program under `perffs run`
        self._image: Image | None = None

    def __repr__(self) -> str:
        return f"task {self.tid} ({readable(self.comm)})"

    @property
    def alive(self) -> bool:
        return self.state in (TaskState.RUNNABLE, TaskState.SLEEPING)

    @property
    def idle(self) -> bool:
        return self.tid == 0

    @property
    def running(self) -> bool:
        return self.cpu.current is self

    @property
    def mappings(self) -> tuple[Mapping, ...]:
        return self.memory.mappings if self.memory else ()

    def image(self) -> Image:
        """The same object for as long as the name and the mappings stay the same."""
        image = self._image
        if not image or image.comm != self.comm or image.mappings is not self.mappings:
            build_ids = self.memory.build_ids if self.memory else {}
            image = self._image = Image(self.pid, self.tid, self.comm, self.mappings, build_ids)
        return image


class Cpu:
    def __init__(self, index: int, place: Place, symbols: Symbols) -> None:
        self.index = index
        self.socket, self.core = place
        self.online = True
        self.time = Clock()  # how far this CPU has been simulated; it may lag behind World.now
        # Work that real tasks have done here while `time` stood still: all, and the latest piece.
        self.overtime = 0
        self.latest_overtime = range(0)  # in `drawn_time`
        self.queue: deque[Task] = deque()  # runnable tasks; the first one is running
        self.idle = Task(0, f"swapper/{index}", self, symbols)
        self.idle.ppid = self.idle.ptid = 0
        self.idle.state = TaskState.RUNNABLE
        self.idle.model.shares = shares_of(ONE, 0, 0)
        self.current = self.idle

    @property
    def drawn_time(self) -> int:
        """The axis of timelines, on which all work takes time. Nothing else depends on it."""
        return self.time.ns + self.overtime

    def work_overtime(self, ns: int) -> None:
        self.latest_overtime = range(self.drawn_time, self.drawn_time + ns)
        self.overtime += ns
