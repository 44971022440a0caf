"""The ptrace requests that following a thread needs. One that has just died ignores them all."""

import ctypes
import errno
import os
import signal
from collections.abc import Iterator
from typing import NamedTuple

from perffs.host import syscalls
from perffs.host.arch import HOST

FORK, VFORK, CLONE, EXEC, EXIT, STOP = 1, 2, 3, 4, 6, 128
AT_CALL = signal.SIGTRAP | 0x80  # in place of a signal: it is entering or leaving a system call
RESTART_UNLESS_HANDLED, RESTART = 512, 513  # ERESTARTSYS and ERESTARTNOINTR

_POKE_USER, _CONTINUE, _DETACH, _TO_NEXT_CALL = 6, 7, 17, 24
_GET_MESSAGE, _GET_REGISTERS, _INTERRUPT, _LISTEN = 0x4201, 0x4204, 0x4207, 0x4208
_NT_PRSTATUS = 1
_MARK_CALLS, _KILL_WITH_US = 1, 1 << 20
_OPTIONS = sum(1 << event for event in (FORK, VFORK, CLONE, EXEC, EXIT)) | _KILL_WITH_US
_OPTIONS |= _MARK_CALLS
# __WCLONE selects every tracee, and none of our ordinary children.
_TRACEES = os.WEXITED | os.WSTOPPED | os.WNOHANG | -0x80000000


class Report(NamedTuple):
    tid: int
    died: bool
    event: int  # 0 when a signal is about to be delivered
    signal: int


def _request(request: int, tid: int, address: int = 0, data: int = 0) -> bool:
    try:
        syscalls.syscall("ptrace", request, tid, address, data)
    except OSError:
        return False
    return True


def seize(tid: int) -> bool:
    return _request(syscalls.PTRACE_SEIZE, tid, 0, _OPTIONS)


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


def user_registers(tid: int) -> list[int] | None:
    """A stopped thread's user_regs_struct."""
    words = (ctypes.c_uint64 * HOST.register_count)()
    vector = (ctypes.c_uint64 * 2)(ctypes.addressof(words), ctypes.sizeof(words))
    found = _request(_GET_REGISTERS, tid, _NT_PRSTATUS, ctypes.addressof(vector))
    return words[:] if found else None


def registers(tid: int) -> dict[int, int]:
    """A stopped thread's, by their numbers in perf_regs."""
    if not (words := user_registers(tid)):
        return {}
    return {number: words[place] for number, place in enumerate(HOST.perf_registers)}


def _call_with_result(tid: int, code: int) -> tuple[int, list[int]] | None:
    words = user_registers(tid)
    if HOST.call_number is None or not words or words[HOST.call_result] != 2**64 - code:
        return None
    return words[HOST.call_number], [words[place] for place in HOST.call_arguments]


def interrupted_call(tid: int) -> tuple[int, list[int]] | None:
    """The number and arguments of a call that a signal's handler could turn into EINTR."""
    return _call_with_result(tid, RESTART_UNLESS_HANDLED)


def restart_call(tid: int) -> None:
    """Have the `interrupted_call` made again after the handler."""
    _request(_POKE_USER, tid, 8 * HOST.call_result, -RESTART)


def entered_call(tid: int) -> tuple[int, list[int]] | None:
    """At a call, its number and arguments, unless the thread is on its way out."""
    return _call_with_result(tid, errno.ENOSYS)


def answer_call(tid: int, result: int) -> None:
    """In place of the `entered_call`."""
    assert HOST.call_number is not None
    _request(_POKE_USER, tid, 8 * HOST.call_number, -1)
    _request(_POKE_USER, tid, 8 * HOST.call_result, result)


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
