"""Overflow signals, with the siginfo that Linux gives them, and one for each overflow."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import socket
import struct
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from perffs.abi.owners import F_OWNER_PID, F_OWNER_TID, F_SETOWN_EX
from perffs.host import memory, procfs, ptrace
from perffs.host.arch import HOST
from perffs.host.procfs import has_signal
from perffs.host.syscalls import signal_bit
from perffs.kernel import Band, EventFile, Fasync, Owner
from perffs.run.engine.protocol import wrap_perf_trap
from perffs.run.trap.tracee import Stop, Tracee
from perffs.world.task import Task

if TYPE_CHECKING:
    from perffs.run.family import Family
    from perffs.run.threads.registry import ThreadRegistry
    from perffs.run.threads.thread import Thread

_FIRST_QUEUED_SIGNAL = 32  # below it, a signal that is pending absorbs the next
_FEW = 32  # queued signals, for which there is surely room
_MOST_WAITING = 64
_RETRY_NS = 150_000

_PERF_SIGINFO = struct.Struct("i4xi4xQQII88x")  # number, code, addr, sig_data, type, flags
_TRAP_PERF, _TRAP_PERF_FLAG_ASYNC = 6, 1
_BELOW_RED_ZONE = 256


class Signals:
    """One event's `Signaller`.

    Overflows that are found together were apart when they happened, and on Linux the handler
    would have run in between. So in real time, signals that would absorb one another wait here
    until the one before has been handled.
    """

    def __init__(self, file: EventFile, threads: ThreadRegistry, family: Family) -> None:
        self._file = file
        self._threads = threads
        self._family = family
        self._closed = False
        # By thread or process, and by the signal's number.
        self._waiting: dict[tuple[int, int], deque[Callable[[], None]]] = {}
        self._trapping: set[int] = set()  # threads that have yet to stop for a SIGTRAP
        self._spent = False  # the last of those says that the event has turned itself off

    @property
    def _is_enabled(self) -> bool:
        return self._file.enabled_since is not None

    def close(self) -> None:
        """The program may no longer have a handler, so what is found from now on is not sent."""
        self._closed = True
        self._threads.alarms.cancel(self._send_waiting)

    def kill_fasync(self, fasync: Fasync, band: Band, times: int) -> None:
        if self._closed:
            return
        number, owner = fasync.signal or signal.SIGIO, fasync.owner.id
        if number >= _FIRST_QUEUED_SIGNAL:
            self._to_owner(fasync, band, self._room_for(times, owner))
        else:
            self._spent = band is Band.POLL_HUP
            self._one_by_one(partial(self._to_owner, fasync, band, 1), times, owner, number)

    def send_sig_perf(self, task: Task, addr: int, times: int) -> None:
        if (thread := self._threads.by_tid.get(task.tid)) and not self._closed:
            self._spent = False
            trap = partial(self._trap, thread, thread.execs, addr)
            self._one_by_one(trap, times, task.tid, signal.SIGTRAP)

    # How many, and when

    def _room_for(self, times: int, tid: int) -> int:
        """When the queue is full Linux sends SIGIO, which would end a program that did no wrong."""
        if times <= _FEW or not (status := procfs.status(tid)):
            return min(times, _FEW)
        queued, most = map(int, status["SigQ"].split("/"))
        room = max(0, most - queued) // 2
        if times > room:
            self._family.warn("some overflows were not signalled, for want of room: see ulimit -i")
        return min(times, room)

    def _one_by_one(self, send: Callable[[], None], times: int, tid: int, number: int) -> None:
        if len(self._waiting.get((tid, number), ())) + times > _MOST_WAITING:
            # The handler cannot keep up. Signals with no pause would keep the thread from all
            # else, since each restarts a fork, say.
            self._waiting.pop((tid, number), None)
            times = 1
        if (tid, number) not in self._waiting:
            # A program that blocks the signal gets only one on Linux too.
            realtime = self._threads.system.time.realtime
            spaced = times > 1 and realtime and not has_signal(procfs.status(tid), number, "SigBlk")
            send()
            times = times - 1 if spaced else 0
        if times:
            self._waiting.setdefault((tid, number), deque()).extend([send] * times)
            self._threads.alarms.set(self._send_waiting, _RETRY_NS, keep_earlier=True)

    def _send_waiting(self) -> None:
        if not self._is_enabled and not self._spent:
            self._waiting.clear()  # the program has turned the event off, and expects no more
        pauses = [self._send_next(tid, number) for tid, number in list(self._waiting)]
        if self._waiting:
            self._threads.alarms.set(self._send_waiting, min(pauses))

    def _send_next(self, tid: int, number: int) -> int:
        """If the one before has been handled. Returns how soon to try again."""
        if tid in self._trapping and tid in self._threads.by_tid:
            return _RETRY_NS
        status, queue, pause = procfs.status(tid), self._waiting[tid, number], _RETRY_NS
        if not has_signal(status, number, "SigCgt"):
            queue.clear()
        elif not has_signal(status, number, "SigBlk", "SigPnd", "ShdPnd"):
            queue.popleft()()
        elif status["State"][0] == "S":
            pause *= 10  # it may stay so for long
        if not queue:
            del self._waiting[tid, number]
        return pause

    # Sending

    def _to_owner(self, fasync: Fasync, band: Band, times: int) -> None:
        kind, owner = fasync.owner
        thread = self._threads.by_tid.get(owner)
        if kind == F_OWNER_PID and thread and thread.tracee and thread.tracee.stop != Stop.NONE:
            # Linux gives a process's signal to this thread if it can, and would now pass it over.
            blocked = ptrace.signal_mask(owner) & signal_bit(fasync.signal or signal.SIGIO)
            if not blocked:
                fasync = fasync._replace(owner=Owner(F_OWNER_TID, owner))
        _send_sigio(fasync, band, times)

    def _trap(self, thread: Thread, execs: int, addr: int) -> None:
        """`execs` is the thread's number of them at the overflow."""
        if not thread.task.alive:
            return
        if not (tracee := thread.tracee):
            self._family.warn("sigtrap sends nothing to a thread that perffs cannot trace")
            return
        attr, tid = self._file.attr, tracee.tid
        if tid in self._trapping and tracee.actions:
            return  # that signal would absorb this one
        self._trapping.add(tid)

        def queue() -> None:
            self._trapping.discard(tid)
            if thread.execs == execs:  # a new program has no handler for it
                _queue_perf_trap(tracee, addr, attr.sig_data, attr.type, bool(thread.runner))

        tracee.when_stopped(queue)


def _queue_perf_trap(tracee: Tracee, addr: int, sig_data: int, type_: int, in_engine: bool) -> None:
    """send_sig_perf. Only the thread itself may queue a signal with the kernel's si_code."""
    tid, status = tracee.tid, procfs.status(tracee.tid)
    if not status:
        return
    own_ids = [int(status[field].split()[-1]) for field in ("NStgid", "NSpid")]
    flags = _TRAP_PERF_FLAG_ASYNC if has_signal(status, signal.SIGTRAP, "SigBlk") else 0
    info = _PERF_SIGINFO.pack(signal.SIGTRAP, _TRAP_PERF, addr, sig_data, type_, flags)
    if in_engine:
        info = wrap_perf_trap(info)
    at = ptrace.registers(tid).get(HOST.stack_pointer, 0) - _BELOW_RED_ZONE
    saved = memory.read(tid, at, len(info), "the stack")
    memory.write(tid, at, info, "the stack")
    tracee.inject("rt_tgsigqueueinfo", *own_ids, signal.SIGTRAP, at)
    memory.write(tid, at, saved, "the stack")


@contextlib.contextmanager
def _numbered(fd: int, number: int) -> Iterator[None]:
    """Give a descriptor this number for a moment, whoever has it."""
    try:
        saved = os.dup(number)
    except OSError:
        saved = None
    os.dup2(fd, number, inheritable=False)
    try:
        yield
    finally:
        if saved is None:
            os.close(number)
        else:
            os.dup2(saved, number, inheritable=False)
            os.close(saved)


def _send_sigio(target: Fasync, band: Band, times: int) -> None:
    """No process may forge a POLL_IN or POLL_HUP, so we have a socket of our own cause them."""
    assert target.fd is not None
    near, far = socket.socketpair()
    with contextlib.suppress(OSError), far, near:  # the owner may have gone
        fcntl.fcntl(near, F_SETOWN_EX, struct.pack("ii", *target.owner))
        fcntl.fcntl(near, fcntl.F_SETSIG, target.signal)
        # si_fd is the number that the descriptor has when O_ASYNC is set.
        same = near.fileno() == target.fd
        with contextlib.nullcontext() if same else _numbered(near.fileno(), target.fd):
            fcntl.fcntl(target.fd, fcntl.F_SETFL, os.O_ASYNC)
        if band is Band.POLL_HUP:
            far.close()
            return
        for _ in range(times):
            far.send(b"\0")
            near.recv(1)
