"""Keeping the SIGSYS of detour.py from a thread that gdb or strace has taken over.

Only a thread's tracer can drop its signal. But we trace the debugger, and watch its waits. When
one reports that SIGSYS, we have the debugger itself fail the open and resume the thread, and then
wait again, so neither of them learns of it.

What such a thread starts may have no tracer at all, as under strace without -f. Those we take back.
"""

import errno
import signal
import struct

from perffs.abi.words import as_long
from perffs.host import memory, procfs, ptrace, syscalls
from perffs.host.arch import HOST
from perffs.run.calls.trap import FilterOptions, Trap
from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.listener import PASS, Answer, Call
from perffs.run.trap.observer import Observer
from perffs.run.trap.tracee import Tracee

_WARNING = (
    "a process under a debugger can open no event in this container, and gets EPERM; "
    "in Docker, add --cap-add PERFMON"
)
_STOPPED_BY_SIGSYS = struct.pack("i", signal.SIGSYS << 8 | 0x7F)
_STOPPED_AT_A_CALL = struct.pack("i", ptrace.AT_CALL << 8 | 0x7F)
_REGISTERS = struct.Struct(f"{HOST.register_count}Q")
_IOVEC = struct.Struct("QQ")
# One of these begins each new thread and program of glibc, musl and Go.
_FIRST_CALLS = ("set_robust_list", "set_tid_address", "sigaltstack")


class _Debugger:
    def __init__(self) -> None:
        self.call: tuple[int, list[int]] = (-1, [])  # the one that it is in
        self.resumed_by: dict[int, int] = {}  # the last request for each of its tracees


class Debuggers(Observer):
    def __init__(self, session: Session) -> None:
        self._session = session
        self._debuggers: dict[Tracee, _Debugger] = {}

    def at_call_entry(self, tracee: Tracee, number: int, args: list[int]) -> None:
        if __name__ not in tracee.call_watchers:
            return
        debugger = self._debuggers.setdefault(tracee, _Debugger())
        debugger.call = (number, args)
        if number == HOST.calls["ptrace"] and args[0] in ptrace.RESUMING:
            debugger.resumed_by[args[1]] = args[0]

    def at_call_exit(self, tracee: Tracee) -> None:
        if not (debugger := self._debuggers.get(tracee)):
            return
        number, args = debugger.call
        if number == HOST.calls["ptrace"] and args[0] == ptrace.DETACH:
            _take_back(self._session, args[1])
        elif number == HOST.calls["wait4"]:
            tid = as_long(tracee.registers()[HOST.call_result])
            status = memory.read_some(tracee.tid, args[1], len(_STOPPED_BY_SIGSYS))
            if tid > 0 and status == _STOPPED_AT_A_CALL and _is_leaving_an_open(tid):
                _fail_the_open(tracee, tid)  # now already, so that strace prints the true result
            elif tid > 0 and status == _STOPPED_BY_SIGSYS and _has_our_signal(tracee, tid):
                self._session.family.warn(_WARNING)
                _fail_the_open(tracee, tid)
                tracee.inject("ptrace", debugger.resumed_by.get(tid, ptrace.CONT), tid, 0, 0)
                tracee.repeat_call(number, args)

    def at_exit(self, tracee: Tracee) -> None:
        self._debuggers.pop(tracee, None)


def _is_leaving_an_open(tid: int) -> bool:
    if procfs.blocked_in(tid)[:1] != [HOST.calls["perf_event_open"]]:
        return False
    return procfs.has_signal(procfs.status(tid), signal.SIGSYS, "SigPnd")


def _has_our_signal(debugger: Tracee, tid: int) -> bool:
    info = debugger.place_on_stack(bytes(ptrace.SIGINFO_BYTES))
    debugger.inject("ptrace", ptrace.GETSIGINFO, tid, 0, info)
    return seccomp.raised(memory.read(debugger.tid, info, ptrace.SIGINFO_BYTES, "siginfo"))


def _fail_the_open(debugger: Tracee, tid: int) -> None:
    vector = debugger.place_on_stack(bytes(_IOVEC.size + _REGISTERS.size))
    words = vector + _IOVEC.size
    memory.write(debugger.tid, vector, _IOVEC.pack(words, _REGISTERS.size), "the stack")
    debugger.inject("ptrace", ptrace.GETREGSET, tid, ptrace.NT_PRSTATUS, vector)
    result = words + 8 * HOST.call_result
    memory.write(debugger.tid, result, struct.pack("q", -errno.EPERM), "the stack")
    debugger.inject("ptrace", ptrace.SETREGSET, tid, ptrace.NT_PRSTATUS, vector)


def _take_back(session: Session, tid: int) -> None:
    if tid not in session.tracer.tracees and (status := procfs.status(tid)):
        session.tracer.follow(tid, int(status["Tgid"]), session.family)


def _attaching(session: Session, call: Call) -> Answer:
    tid = procfs.parent(call.tid) if call.args[0] == syscalls.PTRACE_TRACEME else call.tid
    if debugger := session.tracer.tracees.get(tid):
        debugger.watch_calls(__name__)
    return PASS


def _starting(session: Session, call: Call) -> Answer:
    _take_back(session, call.tid)
    return PASS


def traps(options: FilterOptions) -> list[Trap]:
    if not options.detour:
        return []
    return [
        Trap("ptrace", seccomp.if_among(0, *syscalls.PTRACE_ATTACHING), _attaching),
        *(Trap(name, seccomp.ALWAYS, _starting) for name in _FIRST_CALLS),
    ]
