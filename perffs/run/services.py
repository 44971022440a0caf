"""What the handlers of one program's calls work with."""

import time
from collections.abc import Callable

from perffs.machine.daemon import Daemon
from perffs.run.census import Census
from perffs.run.descriptor import Descriptor
from perffs.run.listener import Answer, Call
from perffs.run.table import Table
from perffs.run.thread import Family, Thread
from perffs.run.tracer import Tracer

_LAG_SECONDS = 0.001


class Services:
    def __init__(
        self, daemon: Daemon, census: Census, tracer: Tracer, family: Family, table: Table
    ) -> None:
        self.daemon = daemon
        self.system = daemon.system
        self.core = daemon.system.core
        self.world = daemon.system.world
        self.census = census
        self.tracer = tracer
        self.family = family
        self.table = table
        self.uses_epoll = False  # for any event
        self._clock_good_until = 0.0

    def caller(self, call: Call) -> Thread:
        self.daemon.set_time()
        return self.census.caller(call.tid, self.family)

    def event_of(self, call: Call, at: int = 0, *, reading: bool = False) -> Descriptor | None:
        """The event that a call is made on, brought up to date. None for any other file."""
        fd = call.integer(at)
        if not (descriptor := self.table.find(call.tid, fd)):
            return None
        call.details, event = {"fd": fd, "event": descriptor.slot.name}, descriptor.event
        # A real task's counts follow its CPU time, so for reading them the clock may lag a little.
        recent = reading and time.monotonic() < self._clock_good_until
        if not (recent and event.task and event.task.real and call.tid in self.census.threads):
            self.caller(call)
            self._clock_good_until = time.monotonic() + _LAG_SECONDS
        self.census.credit(event)
        return descriptor


Handler = Callable[[Services, Call], Answer]
