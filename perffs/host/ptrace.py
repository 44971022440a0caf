"""The ptrace requests that following a thread needs. One that has just died ignores them all."""

import ctypes
import os
import signal
import struct
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perffs.host import procfs, syscalls
from perffs.host.arch import HOST

FORK, VFORK, CLONE, EXEC, EXIT, STOP = 1, 2, 3, 4, 6, 128  # PTRACE_EVENT_*
AT_CALL = signal.SIGTRAP | 0x80  # in place of a signal: it is entering or leaving a system call

# The kernel's private errnos. A signal's handler turns the first into EINTR unless it has
# SA_RESTART, the second never and the third always. With no handler, the call is made again.
ERESTARTSYS, ERESTARTNOINTR, ERESTARTNOHAND = 512, 513, 514

CONT, _SINGLESTEP, DETACH, _SYSCALL = 7, 9, 17, 24
_GETEVENTMSG, GETSIGINFO, _SETSIGINFO, GETREGSET, SETREGSET = range(0x4201, 0x4206)
_INTERRUPT, _LISTEN, _GETSIGMASK, _SETSIGMASK = 0x4207, 0x4208, 0x420A, 0x420B
_GET_SYSCALL_INFO = 0x420E
NT_PRSTATUS = 1
RESUMING = (CONT, _SINGLESTEP, _SYSCALL)
_TRACESYSGOOD, _EXITKILL = 1, 1 << 20
_OPTIONS = _TRACESYSGOOD | _EXITKILL | sum(1 << e for e in (FORK, VFORK, CLONE, EXEC, EXIT))
_WCLONE = -0x80000000  # selects every tracee, and none of our ordinary children
_ANY_REPORT = os.WEXITED | os.WSTOPPED | _WCLONE

_SYSCALL_INFO = struct.Struct("B3xI16xq6Q")  # kind of stop, ABI, number or result, arguments
_ENTRY = 1
_SIGINFO = struct.Struct("i4xi4xQ104x")  # number, code, address
_QUICK_TRIES = 20
SIGINFO_BYTES = _SIGINFO.size
_NAP_SECONDS = 0.00005

_ptrace = syscalls.libc["ptrace"]
_ptrace.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_long, ctypes.c_long)


class Report(NamedTuple):
    tid: int
    died: bool
    event: int  # 0 at a system call, and when a signal is about to be delivered
    signal: int


class SignalInfo(NamedTuple):
    number: int
    code: int  # above 0 if the kernel raised it
    address: int  # of a fault


def _request(request: int, tid: int, address: int = 0, data: int = 0) -> bool:
    return bool(_ptrace(request, tid, address, data) != -1)


# Stopping and resuming


def seize(tid: int) -> bool:
    return _request(syscalls.PTRACE_SEIZE, tid, 0, _OPTIONS)


def interrupt(tid: int) -> bool:
    """Ask for a STOP event. Any other stop that comes first cancels the request."""
    return _request(_INTERRUPT, tid)


def resume(tid: int, deliver: int = 0, *, to_next_call: bool = False) -> None:
    _request(_SYSCALL if to_next_call else CONT, tid, 0, deliver)


def stay_stopped(tid: int) -> None:
    """Leave a thread in its job-control stop, which SIGCONT can end."""
    _request(_LISTEN, tid)


def detach(tid: int, deliver: int = 0) -> None:
    _request(DETACH, tid, 0, deliver)


def _take_stop(tid: int) -> Report | None:
    stop = os.waitid(os.P_PID, tid, os.WSTOPPED | os.WNOHANG | _WCLONE)
    return Report(tid, False, stop.si_status >> 8, stop.si_status & 0xFF) if stop else None


def reports() -> Iterator[Report]:
    """A death is collected only after it has been dealt with, so the parent hears of it later."""
    try:
        while info := os.waitid(os.P_ALL, 0, _ANY_REPORT | os.WNOHANG | os.WNOWAIT):
            if info.si_code != os.CLD_TRAPPED:
                try:
                    yield Report(info.si_pid, True, 0, 0)
                finally:
                    os.waitid(os.P_PID, info.si_pid, _ANY_REPORT | os.WNOHANG)
            elif stop := _take_stop(info.si_pid):
                yield stop
    except ChildProcessError:
        return


def await_stop(tid: int, *, leads_others: bool) -> Report | None:
    """Wait for one thread. None if it is ending, which is left for `reports` to tell.

    The death of a leader is not reported while it has other threads, so that wait cannot block.
    """
    options = _ANY_REPORT | os.WNOWAIT | (os.WNOHANG if leads_others else 0)
    try:
        tries = 0
        while not (info := os.waitid(os.P_PID, tid, options)):
            if (tries := tries + 1) < _QUICK_TRIES:
                os.sched_yield()
            elif procfs.is_dead(tid):
                return None
            else:
                time.sleep(_NAP_SECONDS)
        if info.si_code != os.CLD_TRAPPED or info.si_status >> 8 in (EXIT, EXEC):
            return None
        return _take_stop(tid)
    except ChildProcessError:
        return None


# Looking at a stopped thread


def message(tid: int) -> int:
    """At a fork, the child's id. At an exec, the id that the thread had before."""
    value = ctypes.c_ulong()
    _request(_GETEVENTMSG, tid, 0, ctypes.addressof(value))
    return value.value


def user_registers(tid: int) -> list[int] | None:
    """Its user_regs_struct. None for a 32-bit thread, whose registers lie otherwise."""
    words = (ctypes.c_uint64 * HOST.register_count)()
    vector = (ctypes.c_uint64 * 2)(ctypes.addressof(words), ctypes.sizeof(words))
    found = _request(GETREGSET, tid, NT_PRSTATUS, ctypes.addressof(vector))
    return words[:] if found and vector[1] == ctypes.sizeof(words) else None


def set_user_registers(tid: int, values: Sequence[int]) -> None:
    words = (ctypes.c_uint64 * HOST.register_count)(*values)
    vector = (ctypes.c_uint64 * 2)(ctypes.addressof(words), ctypes.sizeof(words))
    _request(SETREGSET, tid, NT_PRSTATUS, ctypes.addressof(vector))


def registers(tid: int) -> dict[int, int]:
    """By their numbers in perf_regs."""
    if not (words := user_registers(tid)):
        return {}
    return {number: words[place] for number, place in enumerate(HOST.perf_registers)}


def entered_call(tid: int) -> tuple[int, list[int]] | None:
    """At a system call, its number and arguments. None on the way out; -1 for another ABI's."""
    info = ctypes.create_string_buffer(_SYSCALL_INFO.size)
    _request(_GET_SYSCALL_INFO, tid, len(info), ctypes.addressof(info))
    kind, abi, number, *arguments = _SYSCALL_INFO.unpack(info)
    if kind != _ENTRY:
        return None
    return number if abi == HOST.audit else -1, arguments


def raw_signal_info(tid: int) -> bytes:
    info = ctypes.create_string_buffer(_SIGINFO.size)
    _request(GETSIGINFO, tid, 0, ctypes.addressof(info))
    return info.raw


def signal_info(tid: int) -> SignalInfo:
    return SignalInfo(*_SIGINFO.unpack(raw_signal_info(tid)))


def set_signal_info(tid: int, values: SignalInfo) -> None:
    info = ctypes.create_string_buffer(_SIGINFO.pack(*values))
    _request(_SETSIGINFO, tid, 0, ctypes.addressof(info))


def signal_mask(tid: int) -> int:
    """Bit N - 1 is set if signal N is blocked."""
    mask = ctypes.c_uint64()
    _request(_GETSIGMASK, tid, ctypes.sizeof(mask), ctypes.addressof(mask))
    return mask.value


def set_signal_mask(tid: int, blocked: int) -> None:
    mask = ctypes.c_uint64(blocked)
    _request(_SETSIGMASK, tid, ctypes.sizeof(mask), ctypes.addressof(mask))
