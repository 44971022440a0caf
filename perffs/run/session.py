"""One running program, as its call handlers and its observers see it."""

import errno
import time

from perffs.errors import PerfError
from perffs.host import fd_limit
from perffs.machine.daemon import Daemon
from perffs.run.calls.log import CallLog
from perffs.run.descriptors.descriptor import Descriptor
from perffs.run.descriptors.low import LowDescriptors
from perffs.run.descriptors.numbers import Numbers
from perffs.run.descriptors.swap import Swaps
from perffs.run.descriptors.table import EventTable
from perffs.run.family import Family
from perffs.run.identity.cgroups import SimulatedCgroups
from perffs.run.launch.overlay import Overlay
from perffs.run.pid_namespaces import PidNamespaces
from perffs.run.program import Program
from perffs.run.threads.registry import ThreadRegistry
from perffs.run.threads.thread import Thread
from perffs.run.trap.dispatcher import Dispatcher
from perffs.run.trap.listener import Call
from perffs.run.trap.options import FilterOptions
from perffs.run.trap.tracer import Tracer
from perffs.tree.nodes import finish

_LAG_SECONDS = 0.001


class Session:
    def __init__(
        self,
        daemon: Daemon,
        threads: ThreadRegistry,
        tracer: Tracer,
        dispatcher: Dispatcher,
        program: Program,
        family: Family,
        options: FilterOptions,
        log: CallLog | None,
    ) -> None:
        # Shared by all programs
        self.daemon = daemon
        self.system = daemon.system
        self.kernel = daemon.system.kernel
        self.world = daemon.system.world
        self.threads = threads
        self.tracer = tracer
        self.dispatcher = dispatcher
        # Its own
        self.program = program
        self.family = family
        self.options = options
        self.first_fd = options.first_fd
        self.log = log
        self.pids = PidNamespaces(family)
        self.table = EventTable(threads, family, log, program.recorder)
        self.swaps = Swaps(self.table)
        self.low_descriptors = LowDescriptors(self.table, tracer, self.first_fd)
        self.numbers = Numbers(self.table, self.low_descriptors, self.first_fd)
        self.overlay: Overlay | None = None  # where there is no mount namespace
        self.cgroups = SimulatedCgroups(self.world)
        self.uses_epoll = False  # for any event
        self._clock_good_until = 0.0

    def caller(self, call: Call) -> Thread:
        self.daemon.set_time()
        return self.threads.caller(call.tid, self.family)

    def check_room(self) -> None:
        """Before we take on descriptors for an event or a ring."""
        if not fd_limit.has_room():
            self.family.warn(fd_limit.SHORTAGE)
            raise PerfError(errno.ENFILE, fd_limit.SHORTAGE)

    def rdpmc(self, thread: Thread, index: int) -> int | None:
        """What the instruction gives a thread that is stopped at it. None if it faults."""
        kernel, task = self.kernel, thread.task
        with kernel.holding_pages(task):
            thread.credit()
            if (step := self.system.step) and (file := kernel.read_by_rdpmc(task, index)):
                finish(step.before_read(file, None))
            return kernel.rdpmc(task, index)

    def event_of(self, call: Call, at: int = 0, *, count_only: bool = False) -> Descriptor | None:
        """The event that a call is made on, brought up to date. None for any other file.

        `count_only` says that the call only reads or resets the count. A group that is off cannot
        have counted, so its threads are not measured. Whatever turns it on measures them first.
        """
        fd = call.integer(at)
        if not (descriptor := self.table.find(call.tid, fd)):
            return None
        call.details = {"fd": fd, "event": descriptor.slot.name}
        # A real task's counts follow its CPU time, so for them the clock may lag a little.
        task = descriptor.file.task
        may_lag = count_only and task is not None and task.real and call.tid in self.threads.by_tid
        if not may_lag or time.monotonic() >= self._clock_good_until:
            self.caller(call)
            self._clock_good_until = time.monotonic() + _LAG_SECONDS
        if not (count_only and descriptor.file.stands_still):
            self.threads.credit(descriptor.file)
        return descriptor
