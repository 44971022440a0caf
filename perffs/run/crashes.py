"""Telling the report of the processes that crash, which a shell or a test runner would hide."""

import os
import signal

from perffs.host import procfs, ptrace
from perffs.report.recorder import Recorder
from perffs.run.trap.observer import Observer
from perffs.run.trap.tracee import Stop, Tracee
from perffs.text import readable

# Those that a process brings on itself. Others, such as SIGTERM and SIGPIPE, are ways to end one.
_FAULTS = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)


class Crashes(Observer):
    """The program's first process is left out, since its status says how it ended."""

    def __init__(self, recorder: Recorder | None) -> None:
        self._recorder = recorder
        self._children: set[int] = set()

    def at_fork(self, parent: Tracee, child: Tracee) -> None:
        if child.pid != parent.pid:
            self._children.add(child.pid)

    def at_exit(self, tracee: Tracee) -> None:
        """Whichever thread faults, its leader exits with that signal."""
        if tracee.tid not in self._children:
            return
        self._children.remove(tracee.tid)
        if self._recorder and tracee.stop is not Stop.NONE:
            status = ptrace.message(tracee.tid)  # at an exit, it is the wait status
            if os.WIFSIGNALED(status) and os.WTERMSIG(status) in _FAULTS:
                self._recorder.crashed(readable(procfs.comm(tracee.tid)), os.WTERMSIG(status))
