"""Telling the machine of the forks, execs and exits of the threads that are its tasks."""

from perffs.run.session import Session
from perffs.run.threads import tripwire
from perffs.run.threads.thread import Thread
from perffs.run.trap.observer import Observer
from perffs.run.trap.tracee import Tracee


class TaskFollower(Observer):
    """The thread is stopped meanwhile, so its records come in order and none is lost at the end."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._threads = session.threads

    def _thread(self, tid: int) -> Thread | None:
        if thread := self._threads.by_tid.get(tid):
            self._session.daemon.set_time()
            thread.meter.note_served()
        return thread

    def at_fork(self, parent: Tracee, child: Tracee) -> None:
        known = self._threads.by_tid.get(child.tid)
        if (thread := self._thread(parent.tid)) and not (known and known.tracee is child):
            self._threads.forked(thread, child.tid, shares_process=child.pid == parent.pid)

    def at_exec(self, tracee: Tracee, former_tid: int) -> bool:
        if thread := self._thread(former_tid):
            self._threads.execed(thread)
            thread.meter.note_exec()
        return False

    def at_interrupt(self, tracee: Tracee) -> None:
        if (thread := self._thread(tracee.tid)) and thread.sensing.samples_by_ptrace:
            thread.meter.note_position()

    def _only_waits(self, tracee: Tracee) -> None:
        """Resuming it notes the wait too, but it may be credited before that."""
        if thread := self._threads.by_tid.get(tracee.tid):
            thread.meter.note_served()

    def at_signal(self, tracee: Tracee, number: int) -> None:
        self._only_waits(tracee)
        if tripwire.is_ours(tracee.tid, number):
            tracee.signal = 0
            if thread := self._threads.by_tid.get(tracee.tid):
                thread.alarm.tripped()

    def at_call_exit(self, tracee: Tracee) -> None:
        self._only_waits(tracee)
        if (thread := self._threads.by_tid.get(tracee.tid)) and thread.taps.stop_at_calls:
            self._session.daemon.set_time()
            thread.credit()

    def at_exit(self, tracee: Tracee) -> None:
        if thread := self._thread(tracee.tid):
            # Its last record must come with the hang-up.
            with self._session.kernel.publishing_together(self._session.table.tended_files()):
                self._threads.exited(thread)

    def before_giving_way(self, tracee: Tracee) -> None:
        if thread := self._thread(tracee.tid):
            thread.world.log(f"{thread.task} has a debugger, so what it does is noticed late")
            thread.credit()
            thread.lose_trace()
