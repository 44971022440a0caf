"""One real thread, and keeping its task in step with what it does."""

from __future__ import annotations

import functools
import os
from collections import deque
from typing import TYPE_CHECKING, NamedTuple, Protocol
from weakref import WeakSet

from perffs.abi.constants import NAMESPACES
from perffs.config.machine import default_rates
from perffs.host import procfs
from perffs.machine.daemon import Daemon
from perffs.run.family import Family
from perffs.run.host_events.counterpart import Counterpart
from perffs.run.host_events.taps import Taps
from perffs.run.threads.alarms import Alarms, OverflowAlarm
from perffs.run.threads.mappings import Mappings
from perffs.run.threads.meter import HostMeter
from perffs.run.threads.modes import WaitCost
from perffs.run.threads.needs import FAULTS, Needs, needs_of
from perffs.run.threads.sensing import NOTHING, Sensing
from perffs.run.threads.tripwire import SIGNALS
from perffs.run.trap.dispatcher import Dispatcher
from perffs.run.trap.tracee import Tracee
from perffs.world.memory import AddressSpace, Mapping
from perffs.world.task import Task, TaskState

if TYPE_CHECKING:
    from perffs.run.descriptors.descriptor import Descriptor

_default_rates = functools.cache(default_rates)


class Runner(Protocol):
    """Something other than the host that says what a thread has done. It sets the workload."""

    @property
    def starting(self) -> bool:
        """While it is, the name that /proc shows is not the program's."""

    @property
    def samples(self) -> bool:
        """Whether the ticker should look often."""

    def credit(self) -> bool:
        """As `Thread.credit`."""

    def look(self) -> bool:
        """The same, when nobody has asked for a count."""

    def review(self) -> None:
        """The events that can see the thread may have changed."""

    def mappings(self, on_host: list[Mapping]) -> list[Mapping]:
        """Those that are the program's."""

    def maps_for_itself(self, address: int) -> bool:
        """Whether an mmap at this address is none of the program's."""


class Shared(NamedTuple):
    """What all of a daemon's threads have in common."""

    daemon: Daemon
    dispatcher: Dispatcher
    alarms: Alarms
    wait_cost: WaitCost
    # Those that the ticker must look at often, and those that it samples.
    watched: set[Thread]
    sampled_by_ptrace: set[Thread]
    with_events: WeakSet[AddressSpace]  # the processes that have opened one
    counterparts: dict[int, Counterpart]


class Thread:
    """Make it before its task is started, since it gives the task its workload."""

    def __init__(
        self, shared: Shared, task: Task, family: Family, tracee: Tracee | None, *, newborn: bool
    ) -> None:
        self.daemon, self.wait_cost = shared.daemon, shared.wait_cost
        self.dispatcher = shared.dispatcher
        self.system = shared.daemon.system
        self.world = self.system.world
        self.kernel = self.system.kernel
        self.task = task
        self.family = family
        self.tracee = tracee
        self.files = procfs.ThreadFiles(task.tid)
        self.untraced_since = 0  # if it is not: the host's latest id at that time
        self.execs = 0  # so far
        self.image: procfs.Image | None = None  # to tell that it has exec'd
        self.affinity: frozenset[int] | None = None  # simulated CPUs, if it has chosen some
        self.awaited: list[Descriptor] = []  # the events in its latest poll
        self.host_comm = task.comm  # as last seen
        self.stop_signal = SIGNALS[0]  # see `tripwire`

        self.needs = Needs()
        self.mappings = Mappings(self)
        self.sensing = Sensing(self)
        self.meter = HostMeter(self, newborn=newborn)
        self.runner: Runner | None = None  # in place of the meter
        self.alarm = OverflowAlarm(self, shared.alarms)
        self.taps = Taps(self)
        self._shared = shared
        self._true_faults: list[str] = []
        self._names_told: deque[str] = deque(maxlen=16)  # which its sensor will report as well
        self._reviewed_for: object = None
        task.workload = self.meter.workload
        if tracee:
            tracee.before_resuming = self.meter.note_served

    def inherit_from(self, parent: Thread) -> None:
        self.affinity, self.image = parent.affinity, parent.image
        self.stop_signal = parent.stop_signal
        self._true_faults = parent._true_faults  # its task has the parent's rates

    @property
    def traced(self) -> bool:
        return self.tracee is not None

    @property
    def has_events(self) -> bool:
        """Then it may look at a ring straight after a call, for the record of that call."""
        return self.task.memory in self._shared.with_events

    def lose_trace(self) -> None:
        self.tracee, self.untraced_since = None, procfs.last_pid()
        self.image = procfs.image(self.task.tid)
        self.meter.outlive_thread()
        self.alarm.close()
        self.review()

    def run_under(self, runner: Runner | None) -> None:
        """None goes back to what the host says."""
        self.runner = runner
        if runner is None:
            self.meter.resume()
            self.world.set_workload(self.task, self.meter.workload)
        self.review()

    def close(self) -> None:
        self.alarm.close()
        self.needs = Needs()
        self.meter.close()
        self.taps.close()
        self.files.close()
        self._shared.watched.discard(self)
        self._shared.sampled_by_ptrace.discard(self)

    def lacks(self, consequence: str, error: OSError | None = None) -> None:
        """An event has asked for something that only an event of the host could tell."""
        why = f" ({error.strerror})" if error else ""
        self.family.warn(f"the host gives perffs no software event{why}, so {consequence}")

    # What it has done

    def credit(self) -> bool:
        """Tell the kernel what the thread has done since the last time. False if nothing."""
        credit = self.runner.credit if self.runner else self.meter.credit
        return self.taps.report_with(credit) if self.taps else credit()

    def look(self) -> None:
        """Catch up with what no trapped call and no ptrace stop reports."""
        if self._reviewed_for != self._circumstances():
            self.credit()
            self.review()
        if self.mappings.stale:
            self.mappings.read()
        if self.alarm.is_mid_batch:
            return
        look = self.runner.look if self.runner else self.meter.look
        has_run = self.taps.report_with(look, periodic=True) if self.taps else look()
        if not has_run:
            return
        needs = self.needs
        if needs.wants.data and not self.sensing.sees_mappings:
            self.mappings.read()
        if needs.wants.names and not self.sensing.sees_names:
            self.read_name()
        if needs.namespaces and not self.traced:
            self.read_namespaces()
        if needs.signalling:
            self.alarm.set()

    def note_program(self, tid: int) -> None:
        """The name and the image that an exec has given it. `tid` is its id on the host."""
        stat = procfs.stat(tid)
        self.host_comm, self.image = (stat.comm, stat.image) if stat else ("", None)

    def in_exec(self) -> bool:
        """/proc shows the new program a moment before ptrace reports the exec."""
        if not self.traced or not self.image or not (image := procfs.image(self.task.tid)):
            return False
        return (image.code, image.stack) != (self.image.code, self.image.stack)

    def before_fork(self) -> None:
        """The child gets its name and mappings, so those must be up to date."""
        if self.runner or self.taps or self.has_events:
            self.credit()
        else:
            self.meter.before_fork()
        if self.mappings.stale:
            self.mappings.read()

    def before_open(self, *, wants_mappings: bool) -> None:
        """What it did before now is none of a new event's business."""
        self.credit()
        if wants_mappings or self.mappings.stale:
            self.mappings.read()
        self.read_uid()

    # Who it is

    def read_uid(self) -> None:
        """Nothing tells us when a process changes its user."""
        if status := procfs.status(self.task.tid):
            self.task.uid = self.family.uid_of(status)

    def read_name(self) -> None:
        if self.sensing.sees_names:
            self.credit()
        if self.runner and self.runner.starting:
            return
        if (name := procfs.comm(self.task.tid)) not in ("", self.host_comm) and not self.in_exec():
            self.host_comm = name
            if name != self.task.comm:
                self.world.rename(self.task, name)

    def names_itself(self, name: str) -> None:
        """In a call that the host has yet to carry out."""
        if self.runner and self.runner.starting:
            return  # the engine is only taking its program's name
        self.host_comm = procfs.comm(self.task.tid)
        self.world.rename(self.task, name)
        if self.sensing.sees_names:
            self._names_told.append(self.task.comm)

    def renamed(self, tid: int, name: str, time: int) -> None:
        """Its sensor saw it give one of its process's threads a name."""
        if tid == self.task.tid and name in self._names_told:
            self._names_told.remove(name)
        elif task := self.task.threads.get(tid):
            with self.kernel.backdated(task, time):
                self.world.rename(task, name)

    def read_namespaces(self) -> None:
        inodes = namespaces_of(self.task.tid)
        if not inodes.items() <= self.task.namespaces.items():
            self.world.set_namespaces(self.task, inodes)

    # What is wanted of it

    def _circumstances(self) -> object:
        """All that `review` goes by, and that the tree can change without telling us."""
        task, events = self.task, self.kernel.event_generation
        return events, self.system.time.realtime, task.cpu, task.cgroup, id(task.model.rates)

    def review(self) -> None:
        """Fit what is measured to the events that can now see the thread."""
        task, realtime = self.task, self.system.time.realtime
        self._follow_clock()
        self._choose_faults(realtime and not self.runner)
        events = self.kernel.events_seeing(task)
        self.needs = needs = needs_of(events, self._true_faults, realtime=realtime)
        self.meter.meet(Needs() if self.runner else needs)
        if self.runner:
            self.runner.review()
            if needs.wants.switches:
                self.family.warn("a task whose instructions are counted has no SWITCH records")
        if self._shared.counterparts or self.taps:
            self.taps.review(events, self._shared.counterparts)
        self.alarm.set()
        wanted = needs.wants != NOTHING or (self.runner is not None and self.runner.samples)
        _include(self._shared.watched, self, wanted or bool(self.taps) or not self.traced)
        _include(self._shared.sampled_by_ptrace, self, self.sensing.samples_by_ptrace)
        self._reviewed_for = self._circumstances()

    def _follow_clock(self) -> None:
        """On a manual clock it takes turns with simulated tasks. With --step it runs alone."""
        task = self.task
        takes_turns = not self.system.time.realtime and not self.system.step
        # perf keeps probes open on itself that it never enables, and must not take turns for them.
        if takes_turns and any(event.ever_enabled for event in self.kernel.events_on(task)):
            self.world.wake(task)
        elif task.state is TaskState.RUNNABLE:
            self.world.sleep(task)

    def _choose_faults(self, from_host: bool) -> None:
        """Its faults are its true ones, unless someone has given them a rate."""
        rates, defaults = self.task.model.rates, _default_rates()
        wanted = [
            source
            for source in (FAULTS if from_host else ())
            if self.world.rates[source] == defaults[source] and not rates.get(source)
        ]
        if wanted != self._true_faults:
            kept = {
                key: rate for key, rate in rates.items() if rate or key not in self._true_faults
            }
            self.world.set_rates(self.task, kept | dict.fromkeys(wanted, 0))
            self._true_faults = wanted


def namespaces_of(tid: int) -> dict[str, int]:
    try:
        return {name: procfs.access(os.stat, f"{tid}/ns/{name}").st_ino for name in NAMESPACES}
    except OSError:
        return {}


def _include(threads: set[Thread], thread: Thread, included: bool) -> None:
    if included:
        threads.add(thread)
    else:
        threads.discard(thread)
