"""One thread under the engine: keeping its slot and the kernel in step."""

import time
from collections.abc import Callable

from perffs.host import procfs
from perffs.run.engine import request
from perffs.run.engine.mappings import programs_own
from perffs.run.engine.processor import Processors
from perffs.run.engine.slot import Request, Slot
from perffs.run.engine.sources import Sources
from perffs.run.engine.workload import ExecutedWorkload
from perffs.run.threads.thread import Thread
from perffs.world.memory import Mapping

_LONGEST_HOLD_SECONDS = 2.0
_HOLD_POLL_SECONDS = 0.0001


class EngineRunner:
    """It has no slot from the thread's exec or birth until the engine's HELLO."""

    def __init__(
        self,
        thread: Thread,
        path: str,
        sources: Sources,
        processors: Processors,
        is_engine: Callable[[int], bool],
    ) -> None:
        self.thread = thread
        self.path = path  # of the program
        self.awaits_engine = False  # its next exec is the one that we have arranged
        self.is_loading = False  # from the program's exec until HELLO
        self.is_heir = False  # it was born under the engine, so its mappings are known
        self.slot: Slot | None = None
        self.starting = True
        self._task, self._kernel, self._world = thread.task, thread.kernel, thread.world
        self._processors = processors
        self._is_engine = is_engine
        self._workload = ExecutedWorkload(
            self._task, sources, self._world.machine.cpu.mhz, self._world.now
        )
        self._cpu = self._task.cpu
        self._needs = Request()
        self._posted = Request()
        self._needs_as_of = self._posted_as_of = -1  # generations of the kernel
        self._world.set_workload(self._task, self._workload)

    # For the thread

    @property
    def samples(self) -> bool:
        return any(alarm.period for alarm in self._posted.alarms)

    def mappings(self, on_host: list[Mapping]) -> list[Mapping]:
        if self.slot and not self.starting:
            return programs_own(on_host, self.slot.layout)
        return [] if self.awaits_engine else list(self._task.mappings)

    def maps_for_itself(self, address: int) -> bool:
        """What is mapped while the program is loaded is read once, at the first SYNC."""
        return not self.slot or any(address in one for one in self.slot.layout.engines)

    def credit(self) -> bool:
        if not self.slot:
            return False
        world, takes_time = self._world, self.thread.system.time.realtime
        if not (batch := self._workload.collect(self.slot, world.now, takes_time=takes_time)):
            return False
        if self._has_unknown_code({record.ip for record in batch.records}):
            batch.happened_just_now()  # samples must not be older than their mapping's record
        self._kernel.account(self._task)
        return True

    def _has_unknown_code(self, addresses: set[int]) -> bool:
        """Nothing traps mprotect, by which a JIT compiler makes code. Announces what it finds."""
        memory = self._task.memory
        places = map(memory.find, addresses) if memory else ()
        if all(mapping and mapping.executable for mapping in places):
            return False
        return self.thread.mappings.read()

    def look(self) -> bool:
        """To renew a control page in the middle of a read would cost the program instructions."""
        if self.slot and self._posted.counters and not self.slot.has_records:
            return False
        return self.credit()

    def review(self) -> None:
        if not self.thread.traced and not self._is_engine(self._task.tid):
            self.thread.run_under(None)  # its debugger saw the exec, and we did not
        else:
            self.post_if_changed()

    # For the engine

    def hello(self) -> Slot:
        self.is_loading = False
        self.slot = Slot(self._processors.of(self._cpu))
        return self.slot

    def sync(self) -> bool:
        """The thread waits. Returns whether it may have been sent a signal."""
        assert self.slot is not None
        if self.starting:
            self.starting = False
            self.thread.note_program(self._task.tid)
            if not self.is_heir:
                self.thread.mappings.read()
        may_signal = any(not alarm.period for alarm in self._posted.alarms)
        self.credit()
        self.slot.empty()
        self.slot.hold()  # so that it is posted even if it is the same, and sets spent alarms again
        self._post()
        return may_signal

    # Requests

    def hold(self) -> None:
        """Comes before a change to its events, and stands for Linux's interrupt of its CPU.

        The thread finishes its time slice, so that the change comes at a known count. It will ask
        for a new request before it runs on.
        """
        if not self.slot:
            return
        self.slot.hold()
        deadline = time.monotonic() + _LONGEST_HOLD_SECONDS
        while self.slot.running and time.monotonic() < deadline:
            if procfs.state(self._task.tid) not in ("R", "D"):
                break  # it may be waiting for us, in a ptrace stop
            time.sleep(_HOLD_POLL_SECONDS)

    def post_if_changed(self) -> None:
        if not self.slot or self.starting or self._posted_as_of == self._kernel.generation:
            return
        if self._is_unwatched():
            self._posted_as_of = self._kernel.generation
        else:
            self.credit()
            self._post()

    def _is_unwatched(self) -> bool:
        """Then a change elsewhere, such as each fork is, leaves nothing to tell the engine."""
        is_idle = self._posted == Request() and self._cpu is self._task.cpu
        return is_idle and not any(event.id for event in self._kernel.events_seeing(self._task))

    def _post(self) -> None:
        assert self.slot is not None
        kernel, task, workload = self._kernel, self._task, self._workload
        if self._cpu is not task.cpu:
            self._cpu = task.cpu
            self.slot.set_processor(self._processors.of(task.cpu))
        if self._needs_as_of != kernel.generation:
            self._needs = request.needs_of(kernel, task, workload)
            self._needs_as_of = kernel.generation

        outlook = kernel.outlook(task, workload.now)
        # A process may look at its own ring at any moment, without a call.
        alarms = request.alarms_for(outlook, workload, batched=not self.thread.has_events)
        # Under --step, a read has to move the clock.
        counters = () if self.thread.system.step else request.counters_of(kernel, task, workload)
        sampled_before = self.samples
        needs = request.with_branches(self._needs, outlook.branch_filters)
        self._posted = needs._replace(alarms=alarms, counters=counters)
        self._posted_as_of = kernel.generation
        self.slot.post(self._posted)
        if self.samples != sampled_before:
            self.thread.review()
