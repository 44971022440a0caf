"""A short cut for a thread that reads its own counters over and over.

Most of a read's cost is in telling the kernel of the thread's latest CPU time. So while such reads
are the only requests, they are answered from the kernel's forecasts, and their time is accounted
for at the end. Nothing else runs in the daemon meanwhile, so nothing can see the delay.
"""

from dataclasses import dataclass

from perffs.errors import PerfError
from perffs.host.memory import ProcessMemory
from perffs.kernel import Forecast
from perffs.run.descriptors.table import EventTable
from perffs.run.session import Session
from perffs.run.threads.modes import MOST_IN_KERNEL
from perffs.run.threads.thread import Thread
from perffs.run.trap.listener import Call, Listener


class RecentReads:
    """The descriptors that one thread has read, since any other call was served."""

    def __init__(self) -> None:
        self._tid = 0
        self._fds: set[int] = set()

    def note(self, call: Call) -> bool:
        """`call` has been served. Returns whether it reads one of them again."""
        is_a_reading = call.name == "read" and call.data
        if not is_a_reading or call.tid != self._tid:
            self._tid = call.tid
            self._fds.clear()
        if not is_a_reading:
            return False
        is_again = call.args[0] in self._fds
        self._fds.add(call.args[0])
        return is_again


def serve_repeats(session: Session, listener: Listener, tid: int) -> Call | None:
    """Returns the next call, if it is received and cannot take the short cut."""
    thread = session.threads.by_tid.get(tid)
    if not thread or thread.runner or not thread.meter.only_times:
        return None
    streak = _Streak(thread, session.table)
    try:
        while session.dispatcher.next_is_only(listener.fd) and (call := listener.receive()):
            if not streak.serve(call):
                return call
        return None
    finally:
        streak.end()


@dataclass
class _Counter:
    forecast: Forecast
    reads: int = 0


class _Streak:
    def __init__(self, thread: Thread, table: EventTable) -> None:
        self._thread = thread
        self._tid = thread.task.tid
        self._table = table
        self._memory = ProcessMemory(self._tid)
        self._counters: dict[str, _Counter] = {}  # by what /proc shows for the descriptor
        self._cpu_time, self._turns = thread.meter.credited, 0  # as /proc last showed them
        self._working = self._waiting = 0  # CPU time that has not been credited

    def serve(self, call: Call) -> bool:
        """False if the call has to go the usual way."""
        thread = self._thread
        if call.tid != self._tid or call.name != "read":
            return False
        link = thread.files.fd_link(call.integer(0))
        if not (counter := self._counters.get(link) or self._add_counter(link)):
            return False
        cpu_time, turns = thread.files.usage()
        if (used := cpu_time - self._cpu_time) <= 0:
            return False
        self._cpu_time, self._turns = cpu_time, turns
        waited = thread.wait_cost.within(used, 1) if thread.needs.modes else 0
        self._working += used - waited
        self._waiting += waited
        data = counter.forecast.after(self._working, self._waiting)
        try:
            if call.args[2] < len(data) or not self._memory.write(call.args[1], data):
                return False
        except PerfError:
            return False
        counter.reads += 1
        call.answer(len(data))
        return True

    def _add_counter(self, link: str) -> _Counter | None:
        """No time has been credited since the streak began, so all forecasts start from there."""
        thread, descriptor = self._thread, self._table.by_link.get(link)
        if not descriptor or descriptor.file.task is not thread.task:
            return None
        if not (forecast := descriptor.file.forecast()):
            return None
        if thread.needs.modes:
            thread.meter.credit_plainly(0, 0)
            forecast.take_rates_for_work()
            thread.meter.credit_plainly(0, MOST_IN_KERNEL)
            forecast.take_rates_for_waits()
        counter = self._counters[link] = _Counter(forecast)
        return counter

    def end(self) -> None:
        for cpu_time, share in ((self._working, 0), (self._waiting, MOST_IN_KERNEL)):
            if cpu_time:
                self._thread.meter.credit_plainly(cpu_time, share, self._turns)
        for counter in self._counters.values():
            if counter.reads:
                counter.forecast.was_read(counter.reads)
