"""Finding out where a real thread is: from a software event of the host, or with ptrace."""

import ctypes
import mmap
import os
import struct
import sys
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.host import memory, ptrace, syscalls
from perffs.host.arch import HOST
from perffs.world.workload import USER, Location

_TASK_CLOCK = 1
_FIRST_CONTEXT_MARK = 2**64 - 4095
_PAGES, _PAGES_WITH_STACKS = 16, 128
_MOST_FRAMES = 127
_REGISTERS = [bit for bit in range(64) if HOST.sampled_registers >> bit & 1]
_HEADER_AND_DEPTH = struct.Struct("IHHQ")


class Wants(NamedTuple):
    """What the events that sample a thread need to know."""

    interval: int  # of CPU time between two looks
    registers: bool
    stack_bytes: int


class ClockSensor:
    """The host's task clock, sampling one thread. Raises OSError where the host forbids it.

    Time in the host's kernel goes to the address that the thread will return to.
    """

    def __init__(self, tid: int, wants: Wants) -> None:
        self._wants = wants
        attr = Attr(
            type=c.TYPE_SOFTWARE,
            config=_TASK_CLOCK,
            sample_period=wants.interval,
            sample_type=c.SAMPLE_CALLCHAIN,
            exclude_hv=1,
            exclude_callchain_kernel=1,
        )
        if wants.registers:
            attr.sample_type |= c.SAMPLE_REGS_USER
            attr.sample_regs_user = HOST.sampled_registers
        if wants.stack_bytes:
            attr.sample_type |= c.SAMPLE_STACK_USER
            attr.sample_stack_user = wants.stack_bytes
        try:
            fd = _open(attr, tid)
        except PermissionError:
            fd = _open(attr.copy(exclude_kernel=1), tid)
        self._size = syscalls.PAGE * (_PAGES_WITH_STACKS if wants.stack_bytes else _PAGES)
        try:
            self._ring = mmap.mmap(fd, syscalls.PAGE + self._size)
        finally:
            os.close(fd)
        self._words = memoryview(self._ring).cast("Q")

    def close(self) -> None:
        self._words.release()
        self._ring.close()

    def drain(self) -> list[Location]:
        head, tail = self._words[c.PAGE_DATA_HEAD // 8], self._words[c.PAGE_DATA_TAIL // 8]
        start = syscalls.PAGE + tail % self._size
        data = self._ring[start : start + head - tail]
        data += self._ring[syscalls.PAGE : syscalls.PAGE + head - tail - len(data)]
        self._words[c.PAGE_DATA_TAIL // 8] = head
        found, at = [], 0
        while at < len(data):
            kind, _, size, depth = _HEADER_AND_DEPTH.unpack_from(data, at)
            if kind == c.RecordType.SAMPLE and (location := self._parse(data, at + 16, depth)):
                found.append(location)
            at += size
        return found

    def _parse(self, data: bytes, at: int, depth: int) -> Location | None:
        chain = struct.unpack_from(f"{depth}Q", data, at)
        frames = tuple([address for address in chain if address < _FIRST_CONTEXT_MARK])
        at += 8 * depth
        registers, stack = None, b""
        if self._wants.registers:
            at += 8
            if any(data[at - 8 : at]):
                values = struct.unpack_from(f"{len(_REGISTERS)}Q", data, at)
                registers = dict(zip(_REGISTERS, values, strict=True))
                at += 8 * len(_REGISTERS)
        if self._wants.stack_bytes and (size := struct.unpack_from("Q", data, at)[0]):
            (used,) = struct.unpack_from("Q", data, at + 8 + size)
            stack = data[at + 8 : at + 8 + used]
        return Location(USER, frames[0], (), frames, None, registers, stack) if frames else None


def _open(attr: Attr, tid: int) -> int:
    packed = ctypes.create_string_buffer(attr.pack(sys.byteorder))
    return syscalls.syscall("perf_event_open", packed, tid, -1, -1, c.FLAG_FD_CLOEXEC)


def stopped_at(tid: int, wants: Wants) -> list[Location]:
    """Where a thread in a ptrace stop is, with the callers that its frame pointers lead to."""
    if not (registers := ptrace.registers(tid)):
        return []
    frames, frame = [registers[HOST.instruction_pointer]], registers[HOST.frame_pointer]
    while len(frames) < _MOST_FRAMES and len(link := memory.read_some(tid, frame, 16)) == 16:
        outer, address = struct.unpack("QQ", link)
        frames.append(address)
        if outer <= frame:
            break
        frame = outer
    stack = memory.read_some(tid, registers[HOST.stack_pointer], wants.stack_bytes)
    return [Location(USER, frames[0], (), tuple(frames), None, registers, stack)]
