"""Whether a process is dumpable, which decides who may open an event on it.

The files in /proc of one that is not belong to root. That says nothing of root's own processes, so
PR_SET_DUMPABLE is watched as well.
"""

import os

from perffs.host import syscalls
from perffs.run.calls.trap import FilterOptions, Trap
from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.listener import PASS, Answer, Call
from perffs.run.trap.observer import Observer
from perffs.run.trap.tracee import Tracee


class Dumpability(Observer):
    def __init__(self) -> None:
        self._cleared: set[int] = set()  # by process

    def is_dumpable(self, pid: int, tid: int) -> bool:
        if pid in self._cleared:
            return False
        try:
            return os.stat(f"/proc/{tid}/status").st_uid == os.stat(f"/proc/{tid}").st_uid
        except OSError:
            return True

    def note(self, pid: int, *, dumpable: bool) -> None:
        if dumpable:
            self._cleared.discard(pid)
        else:
            self._cleared.add(pid)

    def at_fork(self, parent: Tracee, child: Tracee) -> None:
        self.note(child.pid, dumpable=parent.pid not in self._cleared)

    def at_exec(self, tracee: Tracee, former_tid: int) -> bool:
        self.note(tracee.pid, dumpable=True)
        return False


def _prctl(session: Session, call: Call) -> Answer:
    if call.integer(0) == syscalls.PR_SET_DUMPABLE and call.tracee and call.args[1] in (0, 1):
        session.family.observer(Dumpability).note(call.tracee.pid, dumpable=bool(call.args[1]))
    return PASS


def traps(options: FilterOptions) -> list[Trap]:
    return [Trap("prctl", seccomp.if_among(0, syscalls.PR_SET_DUMPABLE), _prctl)]
