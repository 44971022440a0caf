"""A short cut for a thread that reads one of its own counters over and over.

Most of a read's cost is in telling the kernel of the thread's latest CPU time. So while such reads
are the only requests, they are answered from the kernel's forecast, and their time is accounted for
at the end. Nothing else runs in the daemon meanwhile, so nothing can see the delay.
"""

from perffs.errors import PerfError
from perffs.host.memory import ProcessMemory
from perffs.kernel import Forecast
from perffs.run.session import Session
from perffs.run.threads.modes import MOST_IN_KERNEL
from perffs.run.threads.thread import Thread
from perffs.run.trap.listener import Call, Listener


def serve_repeats(session: Session, listener: Listener, read: Call) -> Call | None:
    """`read` has just been answered. Returns the next call, if it is received and is no repeat."""
    thread = session.threads.by_tid.get(read.tid)
    if not thread or thread.runner or not thread.meter.only_times:
        return None
    descriptor = session.table.find(read.tid, read.integer(0))
    if not descriptor or descriptor.file.task is not thread.task:
        return None
    if not (forecast := descriptor.file.forecast()):
        return None
    streak = _Streak(thread, read, descriptor.pipe.link, forecast)
    try:
        while session.dispatcher.next_is_only(listener.fd) and (call := listener.receive()):
            if not streak.serve(call):
                return call
        return None
    finally:
        streak.end()


class _Streak:
    def __init__(self, thread: Thread, first: Call, link: str, forecast: Forecast) -> None:
        self._thread = thread
        self._first = first
        self._fd = first.integer(0)
        self._link = link
        self._forecast = forecast
        self._memory = ProcessMemory(first.tid)
        self._cpu_time, self._turns = thread.meter.credited, 0  # as /proc last showed them
        self._reads = 0
        self._working = self._waiting = 0  # CPU time that has not been credited
        if thread.needs.modes:
            thread.meter.credit_plainly(0, 0)
            forecast.take_rates_for_work()
            thread.meter.credit_plainly(0, MOST_IN_KERNEL)
            forecast.take_rates_for_waits()

    def serve(self, call: Call) -> bool:
        """False if the call has to go the usual way."""
        first, thread = self._first, self._thread
        if call.tid != first.tid or call.name != "read" or call.args[0] != first.args[0]:
            return False
        if call.args[2] < len(first.data) or thread.files.fd_link(self._fd) != self._link:
            return False
        cpu_time, turns = thread.files.usage()
        if (used := cpu_time - self._cpu_time) <= 0:
            return False
        self._cpu_time, self._turns = cpu_time, turns
        waited = thread.wait_cost.within(used, 1) if thread.needs.modes else 0
        self._working += used - waited
        self._waiting += waited
        data = self._forecast.after(self._working, self._waiting)
        try:
            if not self._memory.write(call.args[1], data):
                return False
        except PerfError:
            return False
        self._reads += 1
        call.answer(len(data))
        return True

    def end(self) -> None:
        for cpu_time, share in ((self._working, 0), (self._waiting, MOST_IN_KERNEL)):
            if cpu_time:
                self._thread.meter.credit_plainly(cpu_time, share, self._turns)
        if self._reads:
            self._forecast.was_read(self._reads)
