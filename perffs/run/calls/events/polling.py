"""A short cut for a thread that reads its own counters over and over.

Most of a read's cost is in telling the kernel of the thread's latest CPU time. So while such reads
are the only requests, they are answered from the kernel's forecasts, and their time is accounted
for at the end. Nothing else runs in the daemon meanwhile, so nothing can see the delay.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial

from perffs.host import syscalls
from perffs.host.arch import HOST
from perffs.host.memory import ProcessMemory
from perffs.kernel import Forecast
from perffs.run.descriptors.table import EventTable
from perffs.run.session import Session
from perffs.run.threads.modes import MOST_IN_KERNEL
from perffs.run.threads.thread import Thread
from perffs.run.trap.listener import Call, Listener, Notification

_READ = HOST.calls["read"]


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
    if thread.meter.has_uncredited_calls:  # their waits would count as the thread's own work
        return None
    streak = _Streak(thread, session.table, listener)
    try:
        for _ in session.dispatcher.while_only(listener.fd):
            if (notification := listener.receive()) and not streak.serve(notification):
                return Call(listener, notification)
        return None
    finally:
        streak.end()


@dataclass
class _Counter:
    forecast: Forecast
    link: str  # what /proc shows for its descriptor
    read_link: Callable[[], str]  # what it shows now, since a close is not trapped
    reads: int = 0


class _Streak:
    def __init__(self, thread: Thread, table: EventTable, listener: Listener) -> None:
        self._thread = thread
        self._tid = thread.task.tid
        self._table = table
        self._listener = listener
        self._tells_modes = thread.needs.modes
        self._memory = ProcessMemory(self._tid)
        self._counters: dict[int, _Counter] = {}  # by descriptor
        self._links = ExitStack()
        self._cpu_time = thread.meter.credited  # as the host last showed it
        self._working = self._waiting = 0  # CPU time that has not been credited

    def serve(self, notification: Notification) -> bool:
        """False if the call has to go the usual way, which also finds the errno of a bad one."""
        id_, tid, number, _, fd, address, room, _, _, _ = notification
        if tid != self._tid or number != _READ:
            return False
        try:
            counter = self._counters.get(fd) or self._add_counter(fd)
            if not counter or counter.read_link() != counter.link:
                return False
            cpu_time = self._read_clock()
            if (used := cpu_time - self._cpu_time) <= 0:
                return False
            self._cpu_time = cpu_time
            waited = self._thread.wait_cost.within(used, 1) if self._tells_modes else 0
            self._working += used - waited
            self._waiting += waited
            data = counter.forecast.after(self._working, self._waiting)
            if room < len(data) or not self._memory.write(address, data):
                return False
        except OSError:
            return False
        counter.reads += 1
        self._listener.send(id_, len(data))
        return True

    @cached_property
    def _read_clock(self) -> Callable[[], int]:
        """For the thread's CPU time. It is chosen during a read, when that stands still.

        Its process's clock is quicker to read than /proc, and agrees while it has had no other
        thread. If it is traced, the start of one ends the streak. Only a first worker of io_uring
        starts unseen, and its time then counts as the reader's for the rest of that streak.
        """
        thread = self._thread
        of_process = partial(time.clock_gettime_ns, syscalls.cpu_clock_of(thread.task.pid))
        if thread.traced and of_process() == thread.files.usage()[0]:
            return of_process
        return lambda: thread.files.usage()[0]

    def _add_counter(self, fd: int) -> _Counter | None:
        """No time has been credited since the streak began, so all forecasts start from there."""
        thread = self._thread
        link = thread.files.fd_link(fd)
        descriptor = self._table.by_link.get(link)
        if not descriptor or descriptor.file.task is not thread.task:
            return None
        if not (forecast := descriptor.file.forecast()):
            return None
        if self._tells_modes:
            thread.meter.credit_plainly(0, 0)
            forecast.take_rates_for_work()
            thread.meter.credit_plainly(0, MOST_IN_KERNEL)
            forecast.take_rates_for_waits()
        read_link = self._links.enter_context(thread.files.link_reader(fd))
        counter = self._counters[fd] = _Counter(forecast, link, read_link)
        return counter

    def end(self) -> None:
        self._links.close()
        meter = self._thread.meter
        meter.note_waits(sum(counter.reads for counter in self._counters.values()))
        for cpu_time, share in ((self._working, 0), (self._waiting, MOST_IN_KERNEL)):
            if cpu_time:
                meter.credit_plainly(cpu_time, share)
        for counter in self._counters.values():
            if counter.reads:
                counter.forecast.was_read(counter.reads)
