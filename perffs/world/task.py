"""Threads, and the CPUs that they run on."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

from perffs import limits
from perffs.abi.constants import NAMESPACES
from perffs.config.topology import Place
from perffs.errors import invalid, quoted
from perffs.text import ONE, decode, encode, readable
from perffs.world import workload
from perffs.world.memory import AddressSpace, Mapping
from perffs.world.s390_frames import Frames
from perffs.world.symbols import SYSCALL_STACK, Symbols
from perffs.world.workload import KERNEL_MARK, Choices, Modes, Stack, Trail

DEFAULT_MEMLOCK = 8 * limits.MIB
NSFS_DEVICE = 4
_INITIAL_NAMESPACES = (0xF0000000, 0xEFFFFFFE, 0xEFFFFFFF, 0xEFFFFFFC, 0xEFFFFFFD, 0xF0000001)
INITIAL_NAMESPACES = dict(zip(NAMESPACES, (*_INITIAL_NAMESPACES, 0xEFFFFFFB), strict=True))
_NO_MAPPING = 0x1000  # where functions lie when no mapping can hold them
_ALWAYS_NAMED = ("main", *(name + KERNEL_MARK for name in SYSCALL_STACK))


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
        self.rates: dict[str, int] = {}
        self.shares = workload.shares_of(0, 0, 0)
        self.stacks: list[Stack] = []
        self.frames: Frames | None = None
        self.wakes_at: int | None = None
        self.pinned_by = ""  # what keeps it on its CPU, if anything does
        self.migrated = False  # since it last ran
        # A real process: the bridge says when it runs and where it is.
        self.real = False
        self.trail: Trail | None = None
        self._symbols = symbols
        self._text: tuple[Mapping, ...] = ()
        self._addresses: dict[str, int] = {}
        self._choices: dict[Modes, Choices] = {}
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

    def share(self, modes: Modes) -> int:
        return sum(self.shares.get(mode, 0) for mode in modes)

    def image(self) -> Image:
        """The same object for as long as the name and the mappings stay the same."""
        image = self._image
        if not image or image.comm != self.comm or image.mappings is not self.mappings:
            build_ids = self.memory.build_ids if self.memory else {}
            image = self._image = Image(self.pid, self.tid, self.comm, self.mappings, build_ids)
        return image

    def bind(self, added: Iterable[Stack] | None = None) -> int:
        """Give addresses to the functions of the added stacks, or of all. Returns the homeless.

        This is done at each change, not at the first sample, so that addresses depend on the
        order of the changes alone.
        """
        self._choices = {}
        text = self.memory.text if self.memory else ()
        if added is None or text != self._text:
            self._text, self._addresses, added = text, {}, self.stacks
        homeless = 0
        for name in itertools.chain(*(stack.frames for stack in added), _ALWAYS_NAMED):
            if name not in self._addresses:
                address = self._address_of(name)
                homeless += address is None and name not in _ALWAYS_NAMED
                self._addresses[name] = address or _NO_MAPPING
        return homeless

    def _address_of(self, name: str) -> int | None:
        if self.memory is None or name.endswith(KERNEL_MARK):
            return self._symbols.kernel_address(name.removesuffix(KERNEL_MARK))
        return self._symbols.user_address(name, () if self.real else self._text)

    def choices(self, modes: Modes) -> Choices:
        """Where a sample limited to these modes may land."""
        if modes not in self._choices:
            stacks = self.stacks
            if self.memory is None:
                stacks = [
                    Stack(tuple(f.removesuffix(KERNEL_MARK) + KERNEL_MARK for f in frames), weight)
                    for frames, weight in stacks or workload.DEFAULT_STACKS
                ]
                names = (frame for stack in stacks for frame in stack.frames)
                self._addresses |= {name: self._address_of(name) or 0 for name in names}
            in_kernel = self.frames.locate if self.frames else None
            self._choices[modes] = workload.choices_of(
                stacks, self.shares, modes, self._addresses, in_kernel
            )
        return self._choices[modes]


class Cpu:
    def __init__(self, index: int, place: Place, symbols: Symbols) -> None:
        self.index = index
        self.socket, self.core = place
        self.online = True
        self.time = Clock()  # how far this CPU has been simulated; it may trail World.now
        self.queue: deque[Task] = deque()  # runnable tasks; the first one is running
        self.idle = Task(0, f"swapper/{index}", self, symbols)
        self.idle.ppid = self.idle.ptid = 0
        self.idle.state = TaskState.RUNNABLE
        self.idle.shares = workload.shares_of(ONE, 0, 0)
        self.current = self.idle
