"""The ptrace requests that following a thread needs. One that has just died ignores them all."""

import ctypes
import errno
import os
import signal
import struct
from collections.abc import Iterator
from typing import NamedTuple

from perffs.run import linux

FORK, VFORK, CLONE, EXEC, EXIT, STOP = 1, 2, 3, 4, 6, 128
AT_CALL = signal.SIGTRAP | 0x80  # in place of a signal: it is entering or leaving a system call
RESTART_UNLESS_HANDLED, RESTART = 512, 513  # ERESTARTSYS and ERESTARTNOINTR

_POKE_USER, _CONTINUE, _DETACH, _TO_NEXT_CALL = 6, 7, 17, 24
_GET_MESSAGE, _GET_REGISTERS, _INTERRUPT, _LISTEN = 0x4201, 0x4204, 0x4207, 0x4208
_MARK_CALLS, _KILL_WITH_US = 1, 1 << 20
_OPTIONS = sum(1 << event for event in (FORK, VFORK, CLONE, EXEC, EXIT)) | _KILL_WITH_US
_OPTIONS |= _MARK_CALLS
# __WCLONE selects every tracee, and none of our ordinary children.
_TRACEES = os.WEXITED | os.WSTOPPED | os.WNOHANG | -0x80000000

_X86 = linux.MACHINE == "x86_64"
# Where each register of perf_regs lies in the kernel's user_regs_struct.
_X86_PLACES = (10, 5, 11, 12, 13, 14, 4, 19, 16, 18, 17, 20, 23, 24, 25, 26, 9, 8, 7, 6, 3, 2, 1, 0)
_PLACES = _X86_PLACES if _X86 else range(33)
_X86_RESULT, _X86_CALL, _X86_ARGUMENTS = 10, 15, (14, 13, 12, 7, 9, 8)
# Numbers in perf_regs.
FRAME_POINTER, STACK_POINTER, ADDRESS = (6, 7, 8) if _X86 else (29, 31, 32)
SAMPLED_REGISTERS = 0xFF0FFF if _X86 else (1 << 33) - 1


class Report(NamedTuple):
    tid: int
    died: bool
    event: int  # 0 when a signal is about to be delivered
    signal: int


def _request(request: int, tid: int, address: int = 0, data: int = 0) -> bool:
    try:
        linux.syscall("ptrace", request, tid, address, data)
    except OSError:
        return False
    return True


def seize(tid: int) -> bool:
    return _request(linux.PTRACE_SEIZE, tid, 0, _OPTIONS)


def interrupt(tid: int) -> bool:
    return _request(_INTERRUPT, tid)


def resume(tid: int, deliver: int = 0, *, to_next_call: bool = False) -> None:
    _request(_TO_NEXT_CALL if to_next_call else _CONTINUE, tid, 0, deliver)


def stay_stopped(tid: int) -> None:
    """Leave a thread in its job-control stop, which SIGCONT can end."""
    _request(_LISTEN, tid)


def detach(tid: int, deliver: int = 0) -> None:
    _request(_DETACH, tid, 0, deliver)


def message(tid: int) -> int:
    """At a fork, the child's id. At an exec, the id that the thread had before."""
    value = ctypes.c_ulong()
    _request(_GET_MESSAGE, tid, 0, ctypes.addressof(value))
    return value.value


def _user_registers(tid: int) -> tuple[int, ...] | None:
    buffer = ctypes.create_string_buffer(8 * 34)
    vector = (ctypes.c_uint64 * 2)(ctypes.addressof(buffer), len(buffer))
    found = _request(_GET_REGISTERS, tid, 1, ctypes.addressof(vector))
    return struct.unpack("34Q", buffer) if found else None


def registers(tid: int) -> dict[int, int]:
    """A stopped thread's, by their numbers in perf_regs."""
    words = _user_registers(tid)
    return {number: words[place] for number, place in enumerate(_PLACES)} if words else {}


def interrupted_call(tid: int) -> tuple[int, int] | None:
    """The number and first argument of a call that a signal's handler could turn into EINTR."""
    words = _user_registers(tid) if _X86 else None
    if words and words[_X86_RESULT] == 2**64 - RESTART_UNLESS_HANDLED:
        return words[_X86_CALL], words[_X86_ARGUMENTS[0]]
    return None


def restart_call(tid: int) -> None:
    """Have the `interrupted_call` made again after the handler."""
    _request(_POKE_USER, tid, 8 * _X86_RESULT, -RESTART)


def entered_call(tid: int) -> tuple[int, list[int]] | None:
    """At a call, its number and arguments, unless the thread is on its way out."""
    words = _user_registers(tid) if _X86 else None
    if words and words[_X86_RESULT] == 2**64 - errno.ENOSYS:
        return words[_X86_CALL], [words[place] for place in _X86_ARGUMENTS]
    return None


def answer_call(tid: int, result: int) -> None:
    """In place of the `entered_call`."""
    _request(_POKE_USER, tid, 8 * _X86_CALL, -1)
    _request(_POKE_USER, tid, 8 * _X86_RESULT, result)


def reports() -> Iterator[Report]:
    """A death is collected only after it has been dealt with, so the parent hears of it later."""
    try:
        while info := os.waitid(os.P_ALL, 0, _TRACEES | os.WNOWAIT):
            tid = info.si_pid
            if info.si_code != os.CLD_TRAPPED:
                try:
                    yield Report(tid, True, 0, 0)
                finally:
                    os.waitid(os.P_PID, tid, _TRACEES)
            elif stop := os.waitid(os.P_PID, tid, _TRACEES & ~os.WEXITED):
                yield Report(tid, False, stop.si_status >> 8, stop.si_status & 0xFF)
    except ChildProcessError:
        return
