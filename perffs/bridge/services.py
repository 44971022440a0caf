"""What the handlers of one program's calls work with."""

from collections.abc import Callable

from perffs.bridge.census import Census
from perffs.bridge.descriptor import Descriptor
from perffs.bridge.listener import Answer, Call
from perffs.bridge.table import Table
from perffs.bridge.thread import Family, Thread
from perffs.bridge.tracer import Tracer
from perffs.system.driver import Driver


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
        self.waits: dict[int, list[Descriptor]] = {}  # by thread: the events in its latest wait
        self.uses_epoll = False  # for any event
        self.has_low_numbers = False  # an event was duplicated to one that the filter lets by

    def caller(self, call: Call) -> Thread:
        self.driver.set_time()
        return self.census.caller(call.tid, self.family)

    def event_of(self, call: Call, argument: int = 0) -> Descriptor | None:
        """The event that a call is made on, brought up to date. None for any other file."""
        descriptor = self.table.find(call.tid, call.integer(argument))
        if descriptor:
            call.details = {"fd": call.integer(argument), "event": descriptor.slot.name}
            self.caller(call)
            self.census.credit(descriptor.event)
        return descriptor


Handler = Callable[[Services, Call], Answer]
