"""Learning what a real thread does from the host's own software events, or at a ptrace stop.

The program never gets these events. What they report is told to the simulated kernel, which
decides who hears of it. Times here are the host's CLOCK_MONOTONIC.
"""

import ctypes
import errno
import fcntl
import functools
import os
import struct
import sys
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.constants import RecordType
from perffs.host import fd_limit, memory, ptrace, syscalls
from perffs.host.arch import HOST
from perffs.run.threads.host_ring import LARGE, SMALL, HostRing
from perffs.run.threads.needs import Wants
from perffs.text import decode
from perffs.world.memory import Mapping, permissions
from perffs.world.workload import KERNEL, USER, Location

TASK_CLOCK, PAGE_FAULTS, _MINOR_FAULTS, _MAJOR_FAULTS, DUMMY = 1, 2, 5, 6, 9
NEVER_NS = 2**62  # as a clock's period

_FIRST_CONTEXT_MARK = 2**64 - 4095
_MOST_FRAMES = 127
_FRAME = struct.Struct("QQ")  # the caller's frame pointer, and the return address
_STACK_PIECE_BYTES = 4096
REGISTERS = [bit for bit in range(64) if HOST.sampled_registers >> bit & 1]
CPUMODE_MASK = 7

# The records that `_attr` selects. Each other one ends with its time and its event's id.
_SAMPLE = struct.Struct("8xQQQQ")  # id, time, addr, depth of the callchain
_MMAP2 = struct.Struct("16xQQQIIQ8xII")
_COMM = struct.Struct("12xI")
_TRAILER = struct.Struct("Q8x")


class Fault(NamedTuple):
    time: int
    major: bool
    location: Location


class Sighting(NamedTuple):
    time: int
    location: Location


class Switch(NamedTuple):
    time: int
    misc: int


class Mapped(NamedTuple):
    time: int
    mapping: Mapping


class Named(NamedTuple):
    time: int
    tid: int  # a thread can name another of its process
    comm: str
    by_exec: bool


class Lost(NamedTuple):
    time: int


News = Switch | Mapped | Named | Lost
Item = Sighting | Fault | News


def open_event(attr: Attr, tid: int, cpu: int = -1) -> int:
    return _open_packed(attr.pack(sys.byteorder), tid, cpu)


def _open_packed(attr: bytes, tid: int, cpu: int = -1) -> int:
    if not fd_limit.has_room():
        raise OSError(errno.EMFILE, "perffs is short of descriptors; raise ulimit -Hn")
    writable = ctypes.create_string_buffer(attr)
    return syscalls.syscall("perf_event_open", writable, tid, cpu, -1, c.FLAG_FD_CLOEXEC)


def without_marks(callchain: Sequence[int]) -> tuple[int, ...]:
    return tuple([address for address in callchain if address < _FIRST_CONTEXT_MARK])


class Counter:
    """One of the host's software counters, which outlives its thread. Raises OSError.

    It leaves out the kernel, as any user's may. To a clock that makes no difference.
    """

    def __init__(self, tid: int, config: int) -> None:
        attr = Attr(type=c.TYPE_SOFTWARE, config=config, exclude_kernel=1, exclude_hv=1)
        self._fd = open_event(attr, tid)

    def read(self) -> int:
        return int.from_bytes(os.read(self._fd, 8), sys.byteorder)

    def close(self) -> None:
        os.close(self._fd)


def _attr(config: int, period: int, wants: Wants) -> Attr:
    attr = Attr(
        type=c.TYPE_SOFTWARE,
        config=config,
        sample_period=period,
        sample_type=c.SAMPLE_IDENTIFIER | c.SAMPLE_TIME | c.SAMPLE_ADDR | c.SAMPLE_CALLCHAIN,
        sample_id_all=1,
        use_clockid=1,
        clockid=time.CLOCK_MONOTONIC,
        exclude_hv=1,
        exclude_callchain_kernel=1,
    )
    if wants.registers:
        attr.sample_type |= c.SAMPLE_REGS_USER
        attr.sample_regs_user = HOST.sampled_registers
    if wants.stack_bytes:
        attr.sample_type |= c.SAMPLE_STACK_USER
        attr.sample_stack_user = wants.stack_bytes
    return attr


@functools.lru_cache(maxsize=64)
def _main_attr(wants: Wants, *, exclude_kernel: bool) -> bytes:
    """Of the event that has a sensor's ring. All of a program's threads tend to need the same."""
    attr = _attr(TASK_CLOCK if wants.interval else DUMMY, wants.interval, wants)
    attr.exclude_kernel = int(exclude_kernel)
    attr.context_switch, attr.mmap_data = int(wants.switches), int(wants.data)
    attr.mmap = attr.mmap2 = int(wants.code or wants.data)
    attr.comm = int(wants.names or attr.mmap)  # it also tells which mappings an exec made
    return attr.pack(sys.byteorder)


class Sensor:
    """Events of the host on one thread, with one ring. Raises OSError where that is forbidden."""

    def __init__(self, tid: int, wants: Wants) -> None:
        self.wants = wants
        self.sees_kernel = True
        self._fault_events: list[int] = []
        self._is_major: dict[int, bool] = {}  # by event id
        try:
            fd = _open_packed(_main_attr(wants, exclude_kernel=False), tid)
        except PermissionError:
            self.sees_kernel = False
            fd = _open_packed(_main_attr(wants, exclude_kernel=True), tid)
        self._ring = HostRing(fd, LARGE if wants.fills_fast else SMALL)
        if wants.faults:
            self._add_faults(tid, fd)
        self._ring.close_descriptor()

    def _add_faults(self, tid: int, output: int) -> None:
        try:
            for config in (_MINOR_FAULTS, _MAJOR_FAULTS):
                attr = _attr(config, 1, self.wants).copy(exclude_kernel=int(not self.sees_kernel))
                self._fault_events.append(fd := open_event(attr, tid))
                (event_id,) = struct.unpack("Q", fcntl.ioctl(fd, c.IOC_ID, bytes(8)))
                self._is_major[event_id] = config == _MAJOR_FAULTS
                fcntl.ioctl(fd, c.IOC_SET_OUTPUT, output)
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        for fd in self._fault_events:
            os.close(fd)
        self._ring.close()

    @property
    def fill(self) -> float:
        """How much of the ring is unread."""
        return self._ring.fill

    def has_only_samples(self, *, at_most: int) -> bool:
        """Of what is unread."""
        kinds = [kind for kind, _, _ in self._ring.peek()]
        return len(kinds) <= at_most and all(kind == RecordType.SAMPLE for kind in kinds)

    def drain(self) -> list[Item]:
        items = []
        for kind, misc, record in self._ring.drain():
            is_sample = kind == RecordType.SAMPLE
            if item := self._sample(misc, record) if is_sample else _news(kind, misc, record):
                items.append(item)
        return items

    def _sample(self, misc: int, record: bytes) -> Item | None:
        """In the kernel, a thread is at the address that it will return to."""
        event_id, when, addr, depth = _SAMPLE.unpack_from(record)
        chain = struct.unpack_from(f"{depth}Q", record, _SAMPLE.size)
        frames = without_marks(chain)
        if not frames:
            return None
        at = _SAMPLE.size + 8 * depth
        registers, stack = None, b""
        if self.wants.registers:
            at += 8
            if any(record[at - 8 : at]):
                values = struct.unpack_from(f"{len(REGISTERS)}Q", record, at)
                registers = dict(zip(REGISTERS, values, strict=True))
                at += 8 * len(REGISTERS)
        if self.wants.stack_bytes and (size := struct.unpack_from("Q", record, at)[0]):
            (used,) = struct.unpack_from("Q", record, at + 8 + size)
            stack = record[at + 8 : at + 8 + used]
        mode = KERNEL if misc & CPUMODE_MASK == KERNEL else USER
        location = Location(mode, frames[0], (), frames, None, registers, stack)
        if event_id in self._is_major:
            return Fault(when, self._is_major[event_id], location._replace(addr=addr))
        return Sighting(when, location)


def _news(kind: int, misc: int, record: bytes) -> Item | None:
    (when,) = _TRAILER.unpack_from(record, len(record) - _TRAILER.size)
    match kind:
        case RecordType.SWITCH:
            return Switch(when, misc)
        case RecordType.MMAP2:
            start, length, offset, major, minor, inode, prot, flags = _MMAP2.unpack_from(record)
            name, perms = _text(record, _MMAP2.size), permissions(prot, flags)
            if name == "//anon":
                name, offset = "", 0
            mapping = Mapping(start, start + length, perms, offset, major, minor, inode, name)
            return Mapped(when, mapping)
        case RecordType.COMM:
            (tid,) = _COMM.unpack_from(record)
            return Named(when, tid, _text(record, _COMM.size), bool(misc & c.MISC_COMM_EXEC))
        case RecordType.LOST:
            return Lost(when)
    return None


def _text(record: bytes, at: int) -> str:
    return decode(record[at : record.index(0, at)])


def stopped_at(tid: int, wants: Wants) -> list[Location]:
    """Where a thread in a ptrace stop is, with the callers that its frame pointers lead to."""
    if not (registers := ptrace.registers(tid)):
        return []
    frames = (registers[HOST.instruction_pointer], *_callers(tid, registers[HOST.frame_pointer]))
    stack = memory.read_some(tid, registers[HOST.stack_pointer], wants.stack_bytes)
    return [Location(USER, frames[0], (), frames, None, registers, stack)]


def _callers(tid: int, frame: int) -> Iterator[int]:
    """The thread stands still meanwhile, so each read takes in as many frames as a page holds."""
    if not frame:  # as at the start of a program
        return
    start, piece = frame, b""
    for _ in range(_MOST_FRAMES - 1):
        if frame - start + _FRAME.size > len(piece):
            start, piece = frame, memory.read_some(tid, frame, _STACK_PIECE_BYTES)
            if len(piece) < _FRAME.size:
                return
        outer, address = _FRAME.unpack_from(piece, frame - start)
        yield address
        if outer <= frame:
            return
        frame = outer
