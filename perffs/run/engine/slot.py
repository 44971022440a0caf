"""The daemon's end of the memory that it shares with one thread. See protocol.py."""

import ctypes
import mmap
import os
import threading
from collections.abc import Iterable
from typing import NamedTuple

from perffs.host import portable
from perffs.run.engine import protocol
from perffs.run.engine.protocol import Kind

NAME = "perffs-slot"  # of the memfd, as /proc/PID/maps shows it
_SIZE = -(-ctypes.sizeof(protocol.Slot) // mmap.PAGESIZE) * mmap.PAGESIZE
_BUFFER_AT = protocol.Slot.buffer.offset
_HEAD_WORDS = ctypes.sizeof(protocol.Record) // 8
_BRANCH_WORDS = ctypes.sizeof(protocol.Branch) // 8
_COUNTS_AT = protocol.Record.counts.offset // 8
_IP_AT = protocol.Record.ip.offset // 8
_READ_ATTEMPTS = 100

Counts = list[int]  # by Kind


def bit_set(numbers: Iterable[int]) -> int:
    return sum({1 << number for number in numbers})


class Alarm(NamedTuple):
    kind: Kind
    at: int
    period: int = 0

    def in_phase(self) -> "Alarm":
        """The same before and after it has set itself again."""
        return self._replace(at=self.at % self.period) if self.period else self


class Counter(NamedTuple):
    number: int  # what rdpmc is given
    kind: Kind
    offset: int
    mask: int


class Request(NamedTuple):
    """The fields are those of `protocol.Request`."""

    counted: int = 0
    frames: int = 0
    stack_bytes: int = 0
    branch_filter: int = 0
    call_stack: bool = False
    alarms: tuple[Alarm, ...] = ()
    counters: tuple[Counter, ...] = ()


class Layout(NamedTuple):
    """Of a process's memory."""

    engines: tuple[range, ...]  # the addresses that are not the program's
    heap: int
    stack: int


class Branch(NamedTuple):
    source: int
    target: int
    kind: int
    mispredicted: int
    cycles: int


class Record:
    """One record of a batch. Most are asked for little, so nothing is unpacked in advance."""

    __slots__ = ("_at", "_words")

    def __init__(self, words: memoryview, at: int) -> None:
        self._words = words
        self._at = at

    @property
    def head(self) -> protocol.Record:
        return protocol.Record.from_buffer(self._words, 8 * self._at)

    @property
    def ip(self) -> int:
        return self._words[self._at + _IP_AT]

    def count(self, kind: Kind) -> int:
        return self._words[self._at + _COUNTS_AT + kind]

    def counts(self) -> Counts:
        start = self._at + _COUNTS_AT
        return self._words[start : start + protocol.KINDS].tolist()

    def callers(self, head: protocol.Record) -> memoryview:
        start = self._at + _HEAD_WORDS
        return self._words[start : start + head.frame_count]

    def branches(self, head: protocol.Record) -> list[Branch]:
        start = self._at + _HEAD_WORDS + head.frame_count
        end = start + head.branch_count * _BRANCH_WORDS
        places = range(start, end, _BRANCH_WORDS)
        return [Branch(*self._words[at : at + _BRANCH_WORDS]) for at in places]

    def stack(self, head: protocol.Record) -> bytes:
        start = self._at + _HEAD_WORDS + head.frame_count + head.branch_count * _BRANCH_WORDS
        return self._words[start : self._at + head.words].tobytes()[: head.stack_bytes]


class Slot:
    """The program can write to a slot as well, so nothing read from it may make us loop."""

    def __init__(self, processor: protocol.Processor) -> None:
        self.fd = portable.memfd_create(NAME)  # for the engine; `handed_over` closes it
        os.ftruncate(self.fd, _SIZE)
        self._memory = mmap.mmap(self.fd, _SIZE)
        self._shared = protocol.Slot.from_buffer(self._memory)
        self._shared.processor = processor
        self._taken = 0  # words of the buffer
        self._published = ([0] * protocol.KINDS, 0)
        self._posted = Request()

    def handed_over(self) -> None:
        os.close(self.fd)

    @property
    def layout(self) -> Layout:
        shared = self._shared
        engines = (shared.image, shared.arena)
        return Layout(
            tuple(range(one.start, one.end) for one in engines), shared.heap, shared.stack
        )

    # From the engine

    @property
    def running(self) -> bool:
        return bool(self._shared.running)

    def published(self) -> tuple[Counts, int]:
        """The counts and the address at which the thread last left the program's code.

        Ask before `take_records`: the records that these counts have passed are then all there.
        """
        shared = self._shared
        for _ in range(_READ_ATTEMPTS):
            sequence = shared.sequence
            seen = (shared.counts[:], shared.ip)
            if sequence % 2 == 0 and sequence == shared.sequence:
                self._published = seen
                break
        return self._published

    @property
    def has_records(self) -> bool:
        return bool(self._shared.used > self._taken)

    def take_records(self) -> list[Record]:
        used = min(self._shared.used, protocol.BUFFER_WORDS)
        if used <= self._taken:
            return []
        batch = bytearray(self._memory[_BUFFER_AT + 8 * self._taken : _BUFFER_AT + 8 * used])
        words, self._taken = memoryview(batch).cast("Q"), used
        records, at = [], 0
        while at + _HEAD_WORDS <= len(words):
            records.append(Record(words, at))
            at += max(words[at], _HEAD_WORDS)
        return records

    def empty(self) -> None:
        """Only while the thread waits in SYNC."""
        self._shared.used = self._taken = 0

    # To the engine

    def set_processor(self, processor: protocol.Processor) -> None:
        self._shared.processor = processor

    def hold(self) -> None:
        """Keep the thread from entering the program's code again, until the next `post`."""
        self._shared.generation |= 1
        with threading.Lock():  # a fence, so that this is seen before we look at `running`
            pass

    def post(self, request: Request) -> None:
        shared = self._shared
        gist = request._replace(alarms=tuple(alarm.in_phase() for alarm in request.alarms))
        if gist == self._posted and shared.generation % 2 == 0:
            return
        self._posted = gist
        shared.generation |= 1
        shared.request = protocol.Request(
            counted=request.counted,
            frames=request.frames,
            stack_bytes=request.stack_bytes,
            branch_filter=request.branch_filter,
            call_stack=request.call_stack,
            alarm_count=len(request.alarms),
            alarms=request.alarms,
            counter_count=len(request.counters),
            counters=request.counters,
        )
        shared.generation += 1
