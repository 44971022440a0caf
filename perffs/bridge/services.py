"""What the handlers of one program's calls work with."""

import time
from collections.abc import Callable

from perffs.bridge.census import Census
from perffs.bridge.descriptor import Descriptor
from perffs.bridge.listener import Answer, Call
from perffs.bridge.table import Table
from perffs.bridge.thread import Family, Thread
from perffs.bridge.tracer import Tracer
from perffs.system.driver import Driver

_LAG_SECONDS = 0.001


class Services:
    def __init__(
        self, driver: Driver, census: Census, tracer: Tracer, family: Family, table: Table
    ) -> None:
        self.driver = driver
        self.system = driver.system
        self.core = driver.system.core
        self.world = driver.system.world
        self.census = census
        self.tracer = tracer
        self.family = family
        self.table = table
        self.uses_epoll = False  # for any event
        self._clock_good_until = 0.0

    def caller(self, call: Call) -> Thread:
        self.driver.set_time()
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
