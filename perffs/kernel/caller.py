"""Whoever makes a system call: what Linux reaches through `current`.

A door subclasses `Caller` to answer questions about its own kind of user. It only says what it
found; the functions at the end of this module turn that into errnos.
"""

from __future__ import annotations

import contextlib
import errno
import mmap
import struct
from collections.abc import Mapping
from enum import IntEnum
from typing import TYPE_CHECKING, Protocol

from perffs import limits
from perffs.abi.releases import Release
from perffs.errors import PerfError
from perffs.world.memory import AddressSpace
from perffs.world.task import DEFAULT_MEMLOCK, Cpu, Task
from perffs.world.world import World

if TYPE_CHECKING:
    from perffs.kernel.event import Event
    from perffs.kernel.file import EventFile
    from perffs.kernel.hosted import Host
    from perffs.kernel.ring.wakeups import Owner

_HUGE_PAGE = 2 * limits.MIB
_MADV_HUGEPAGE = 14  # which some Pythons lack


class Capability(IntEnum):
    """Those that perf asks about, by their bits in linux/capability.h."""

    KILL = 5
    IPC_LOCK = 14
    SYS_PTRACE = 19
    SYS_ADMIN = 21
    PERFMON = 38


class NotFound(Exception):
    """A number names nothing of the kind that the call needs. The message says why."""


class OutOfReach(Exception):
    """A pid names a task that this caller may not be told about. The message says why."""


class UserMemory(Protocol):
    """The memory that a call's pointers point into."""

    def read(self, address: int, size: int) -> bytes:
        """As many of the bytes as are mapped."""

    def write(self, address: int, data: bytes) -> bool:
        """False unless all of it could be written."""


class Buffer:
    """`UserMemory` for a caller that is no real process: some bytes at address 0."""

    def __init__(self, data: bytes = b"") -> None:
        self.data = bytearray(data)

    def read(self, address: int, size: int) -> bytes:
        return bytes(self.data[address : address + size])

    def write(self, address: int, data: bytes) -> bool:
        if address + len(data) > len(self.data):
            return False
        self.data[address : address + len(data)] = data
        return True


class Caller:
    """The defaults describe root, with no task and no open descriptor."""

    def __init__(self, memory: UserMemory) -> None:
        self.memory = memory

    # Who it is

    @property
    def uid(self) -> int:
        return 0

    def capable(self, capability: Capability) -> bool:
        return self.uid == 0

    @property
    def task(self) -> Task | None:
        return None

    @property
    def cpu(self) -> Cpu | None:
        """Where it makes the call."""
        return self.task.cpu if self.task else None

    @property
    def out_of_turn(self) -> bool:
        """Whether its task is running right now, whatever the simulated run queue says."""
        return False

    @property
    def own_registers(self) -> int:
        """Those that a real program's CPU has, which it may sample whatever the machine has."""
        return 0

    @property
    def host(self) -> Host | None:
        """Only a real program has one, with --host-events."""
        return None

    # What its numbers mean

    def fget(self, fd: int, role: str) -> EventFile:
        """The event behind a descriptor. `role` is the argument's name, for the reason."""
        raise NotFound(f"{role}, descriptor {fd}, is not an open event")

    def is_open(self, fd: int) -> bool:
        """Whether the descriptor is a file of any kind."""
        return False

    def has_unused_fd(self) -> bool:
        """Whether its RLIMIT_NOFILE leaves a number for one more file."""
        return True

    def cgroup_of(self, fd: int) -> str | None:
        """The path of the cgroup whose directory the descriptor is.

        None if its hierarchy lacks the perf_event controller.
        """
        raise NotFound(f"descriptor {fd} is not an open cgroup directory")

    def global_tid(self, pid: int) -> int:
        """The world's id for the task that the caller knows by this one.

        Raises OutOfReach or NotFound.
        """
        return pid

    def finds_dumpable(self, task: Task) -> bool:
        """False for a task that has cleared PR_SET_DUMPABLE, or has changed its user."""
        return True

    @property
    def pid_namespace(self) -> Mapping[int, int] | None:
        """Its id for each task that it can see, by the world's. None if they are the same.

        Its events keep this table, so the door must add to it as tasks appear.
        """
        return None

    def find_owner(self, owner: Owner) -> Owner:
        """The same owner, by the world's id. Raises NotFound unless signals can be sent there."""
        return owner

    # Mapping a ring

    @property
    def page_size(self) -> int | None:
        """None for the machine's. A real program's pages are the host's."""
        return None

    @property
    def mm(self) -> AddressSpace:
        """The process that pays for locked pages beyond the user's allowance."""
        task = self.task
        return task.memory if task and task.memory else AddressSpace()

    @property
    def memlock(self) -> int:
        """RLIMIT_MEMLOCK, in bytes."""
        return self.task.memlock if self.task else DEFAULT_MEMLOCK

    @property
    def can_rdpmc(self) -> bool:
        """Whether its door will answer that instruction, so that a control page may offer it."""
        return False

    def allocate_ring(self, size: int) -> mmap.mmap:
        """Zeroed memory that this caller can see."""
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        if size > _HUGE_PAGE:
            # Filling a large ring page by page costs more than making its samples.
            with contextlib.suppress(OSError):
                memory.madvise(_MADV_HUGEPAGE, _HUGE_PAGE)
        return memory

    def can_map(self, memory: mmap.mmap) -> bool:
        """Whether it can see memory that another caller allocated."""
        return True


def _bad_address(what: str, address: int, verb: str) -> PerfError:
    return PerfError(errno.EFAULT, f"{what}, at {address:#x}, cannot be {verb}")


def copy_from_user(memory: UserMemory, address: int, size: int, what: str) -> bytes:
    data = memory.read(address, size)
    if len(data) < size:
        raise _bad_address(what, address, "read")
    return data


def copy_to_user(memory: UserMemory, address: int, data: bytes, what: str) -> None:
    if not memory.write(address, data):
        raise _bad_address(what, address, "written")


def get_user(memory: UserMemory, address: int, layout: str, what: str) -> tuple[int, ...]:
    """Numbers in the host's byte order, by a `struct` format."""
    return struct.unpack(layout, copy_from_user(memory, address, struct.calcsize(layout), what))


def strndup_user(memory: UserMemory, address: int, most: int, what: str) -> bytes:
    """A C string that fits in `most` bytes, with its terminator."""
    text, terminator, _ = memory.read(address, most).partition(b"\0")
    if terminator:
        return text
    if len(text) < most:
        raise _bad_address(what, address, "read")
    raise PerfError(errno.EINVAL, f"{what} is longer than {most - 1} bytes", rule="strndup_user")


def event_of_fd(caller: Caller, fd: int, role: str) -> Event:
    try:
        return caller.fget(fd, role)._event
    except NotFound as missing:
        raise PerfError(errno.EBADF, str(missing), rule="perf_fget_light") from None


def task_of_pid(world: World, caller: Caller, pid: int) -> Task:
    """find_lively_task_by_vpid: 0 is the caller."""
    if pid == 0 and caller.task:
        return caller.task
    try:
        return world.task(caller.global_tid(pid))
    except OutOfReach as hidden:
        raise PerfError(errno.EACCES, str(hidden)) from None
    except NotFound as missing:
        raise PerfError(errno.ESRCH, str(missing), rule="find_lively_task_by_vpid") from None


def perfmon_capable(caller: Caller, release: Release) -> bool:
    if release.has("permission.cap_perfmon") and caller.capable(Capability.PERFMON):
        return True
    return caller.capable(Capability.SYS_ADMIN)


def check_may_inspect(caller: Caller, task: Task, release: Release, signals: bool = False) -> None:
    """perf_check_permission, which falls back on ptrace_may_access. `signals` is for sigtrap."""
    capable = perfmon_capable(caller, release) and (not signals or caller.capable(Capability.KILL))
    own_process = caller.task is not None and caller.task.pid == task.pid
    if own_process or capable or caller.capable(Capability.SYS_PTRACE):
        return
    if caller.uid != task.uid:
        reason = f"{task} belongs to uid {task.uid}, not to {caller.uid}"
    elif not caller.finds_dumpable(task):
        reason = f"{task} is not dumpable, so only a caller with CAP_PERFMON may measure it"
    else:
        return
    raise PerfError(errno.EACCES, reason, rule="perf_check_permission")
