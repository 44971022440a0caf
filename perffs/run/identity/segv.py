"""Undoing what a trapped instruction does to a program's handling of SIGSEGV.

If the signal is blocked or ignored when an instruction faults, Linux unblocks it and resets its
action before the tracer hears of it (force_sig_info_to_task). Nothing records what was there. So
each process's action is noted when it is set, and the thread's mask is inferred.
"""

import signal
import struct

from perffs.host import memory, procfs, ptrace
from perffs.host.syscalls import signal_bit
from perffs.run.trap.tracee import Tracee

_ACTION = struct.Struct("QQ16x")  # the kernel's struct sigaction: handler and flags
_SA_RESETHAND = 0x80000000
_MASK_BYTES = 8
_SEGV = signal_bit(signal.SIGSEGV)
_OTHER_FAULTS = sum(map(signal_bit, (signal.SIGBUS, signal.SIGILL, signal.SIGFPE)))
_IGNORE = _ACTION.pack(signal.SIG_IGN, 0)


class SegvActions:
    def __init__(self) -> None:
        self._by_pid: dict[int, bytes] = {}  # unless it is the default

    def note(self, tracee: Tracee, address: int) -> None:
        """It is setting the action at this address."""
        action = memory.read_some(tracee.tid, address, _ACTION.size)
        if len(action) == _ACTION.size:
            self._by_pid[tracee.pid] = action
            if _ACTION.unpack(action)[0] == signal.SIG_DFL:
                del self._by_pid[tracee.pid]

    def forked(self, parent: int, child: int) -> None:
        if parent in self._by_pid:
            self._by_pid[child] = self._by_pid[parent]

    def execed(self, pid: int) -> None:
        if (action := self._by_pid.pop(pid, None)) and _is_ignoring(action):
            self._by_pid[pid] = _IGNORE

    def exited(self, pid: int) -> None:
        self._by_pid.pop(pid, None)

    def delivered(self, pid: int) -> None:
        """A SIGSEGV of the program's own."""
        if pid in self._by_pid and _ACTION.unpack(self._by_pid[pid])[1] & _SA_RESETHAND:
            del self._by_pid[pid]

    def restore(self, tracee: Tracee) -> None:
        """After a fault of ours has been dropped."""
        action, mask = self._by_pid.get(tracee.pid), ptrace.signal_mask(tracee.tid)
        # With no handler to tell by, a thread that blocks the other faults has blocked this too.
        was_blocked = mask & _OTHER_FAULTS == _OTHER_FAULTS
        if action:
            was_reset = _has_default_action(tracee.tid)
            if not _is_ignoring(action) and not _another_thread_is_stopped(tracee):
                was_blocked = was_reset
            if was_reset:
                address = tracee.place_on_stack(action)
                tracee.inject("rt_sigaction", signal.SIGSEGV, address, 0, _MASK_BYTES)
        if was_blocked:
            ptrace.set_signal_mask(tracee.tid, mask | _SEGV)


def _is_ignoring(action: bytes) -> bool:
    return bool(_ACTION.unpack(action)[0] == signal.SIG_IGN)


def _has_default_action(tid: int) -> bool:
    return not procfs.has_signal(procfs.status(tid), signal.SIGSEGV, "SigCgt", "SigIgn")


def _another_thread_is_stopped(tracee: Tracee) -> bool:
    """The action is shared, so that thread's fault may be the one that reset it."""
    others = (tid for tid in procfs.threads(tracee.pid) if tid != tracee.tid)
    return any(procfs.state(tid) == "t" for tid in others)
