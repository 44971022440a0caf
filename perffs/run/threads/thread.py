"""One real thread, and keeping its task in step with what it does."""

import bisect
import functools

from perffs import limits
from perffs.abi import constants as c
from perffs.config.machine import default_rates
from perffs.host import procfs, ptrace
from perffs.kernel import EventView
from perffs.machine.system import System
from perffs.run.descriptors.descriptor import Descriptor
from perffs.run.family import Family
from perffs.run.threads import sensors
from perffs.run.threads.sensors import ClockSensor, Wants
from perffs.run.threads.workload import HostWorkload
from perffs.run.trap.tracee import Tracee
from perffs.world.memory import Mapping, parse_mapping
from perffs.world.task import Task, TaskState
from perffs.world.workload import USER, Location, Occurrence, Stretch

_FINEST_NS, _COARSEST_NS = 250_000, 1_000_000  # between two looks of a sensor
_SEARCH_NS = 20_000_000  # between two searches for the mapping of an unknown address
# Of one look. Where samples cost more time than they cover, looks would else grow without end.
_LONGEST_SAMPLED_NS = 250_000_000
_FAULTS = ("page-faults", "minor-faults", "major-faults")
_parse_mapping = functools.lru_cache(maxsize=4096)(parse_mapping)
_default_rates = functools.cache(default_rates)


def mappings_of(tid: int) -> list[Mapping]:
    return [_parse_mapping(line) for line in procfs.text(f"{tid}/maps").split("\n") if line]


class Thread:
    def __init__(
        self, system: System, task: Task, family: Family, tracee: Tracee | None, *, newborn: bool
    ) -> None:
        self.system = system
        self.world = system.world
        self.kernel = system.kernel
        self.task = task
        self.family = family
        self.tracee = tracee
        self.untraced_since = 0  # if it is not: the host's latest id at that time
        self.image = procfs.image(task.tid)  # what would show an exec
        self.affinity: frozenset[int] | None = None  # simulated CPUs, if it has chosen some
        self.awaited: list[Descriptor] = []  # the events in its latest poll
        self.waits = 0  # for the daemon: switches that it would not have made on Linux
        self._stops = tracee.stops if tracee else 0  # those that `waits` includes
        self._stopping_after_mmap = False
        self.stale_mappings = False
        self.host_comm = task.comm  # as last seen
        self.wants: Wants | None = None
        self.workload = HostWorkload(task)
        self.world.set_workload(task, self.workload)
        self._sensor: ClockSensor | None = None
        self._locations = self.workload.locations
        self._faults: tuple[int, int] | None = None  # minor and major, while an event counts them
        self._real_faults: list[str] = []
        self._hears_names = self._hears_data = False
        self._credited_at = self.world.now
        self._searched_at = -_SEARCH_NS
        self.files = procfs.ThreadFiles(task.tid)
        self._cpu_time, self._switches = (0, 1) if newborn else self.files.usage()

    @property
    def traced(self) -> bool:
        return self.tracee is not None

    def lose_trace(self) -> None:
        self.tracee, self.untraced_since = None, procfs.last_pid()
        self.image = procfs.image(self.task.tid)

    def close(self) -> None:
        self.files.close()
        self._sense(None)

    def _count_faults(self) -> tuple[int, int] | None:
        stat = procfs.stat(self.task.tid)
        return (stat.minor_faults, stat.major_faults) if stat else None

    # What it has done

    def credit(self, most: int = limits.TIME_NS) -> bool:
        """Tell the kernel what the thread has done since the last time. False if nothing."""
        cpu_time, switches = self.files.usage()
        cpu_time = min(cpu_time, self._cpu_time + most)
        used = cpu_time - self._cpu_time
        if used <= 0:
            return False
        self._cpu_time = cpu_time
        occurrences = self._occurrences(switches)
        if self._sensor:
            self.saw(self._sensor.drain())
        now = self.world.now
        if self.system.time.realtime and self.task.state is TaskState.SLEEPING:
            start = max(self._credited_at, now - used)
            self.workload.report(Stretch(used, occurrences), start, now)
            self.kernel.account(self.task)
        self._credited_at = now
        return True

    def _occurrences(self, switches: int) -> list[Occurrence]:
        """Its context switches and faults since the last time."""
        if self.tracee:
            self.waits += self.tracee.stops - self._stops
            self._stops = self.tracee.stops
        new, self._switches = switches - self._switches, switches
        for_us = min(new, self.waits)
        self.waits = min(1, self.waits - for_us)  # the switch of its latest wait may not show yet
        found = [Occurrence("context-switches", new - for_us, True)] if new > for_us else []
        if self._faults and (faults := self._count_faults()):
            minor, major = faults[0] - self._faults[0], faults[1] - self._faults[1]
            counts = dict(zip(_FAULTS, (minor + major, minor, major), strict=True))
            found += [Occurrence(source, counts[source]) for source in self._real_faults]
            self._faults = faults
        return found

    def saw(self, locations: list[Location]) -> None:
        now = self.world.now
        may_search = now - self._searched_at >= _SEARCH_NS or not self.system.time.realtime
        if may_search and not all(map(self._is_code, {location.ip for location in locations})):
            # Code that mprotect made, say. Its samples must not be older than its record.
            self._searched_at = now
            if self.read_mappings():
                self._credited_at = now
        self._locations.add(locations)

    def _is_code(self, address: int) -> bool:
        mappings = self.task.mappings
        at = bisect.bisect_right(mappings, address, key=lambda mapping: mapping.end)
        return at < len(mappings) and mappings[at].start <= address and mappings[at].executable

    def read_mappings(self) -> bool:
        """Whether they had changed."""
        self.stale_mappings = False
        mappings = mappings_of(self.task.tid)
        if not mappings or tuple(mappings) == self.task.mappings or self._in_exec():
            return False
        self.world.map(self.task, mappings, replace=True)
        return True

    def await_mapping(self) -> None:
        """It is about to map code. Whoever listens must hear of that before the call returns."""
        self.stale_mappings = True
        if self._stopping_after_mmap:
            self._stopping_after_mmap = False  # before Linux 5.19, the stop restarts the call
        elif self.tracee and self.mappings_heard:
            self._stopping_after_mmap = True
            self.tracee.when_stopped(self._mapped)

    def _mapped(self) -> None:
        self.credit()
        self.read_mappings()
        call = self.tracee.last_call() if self.tracee else None
        self._stopping_after_mmap = call is not None and call.result == -ptrace.ERESTARTSYS

    def _in_exec(self) -> bool:
        """/proc shows the new program a moment before ptrace reports the exec."""
        if not self.traced or not self.image or not (image := procfs.image(self.task.tid)):
            return False
        return (image.code, image.stack) != (self.image.code, self.image.stack)

    def read_uid(self) -> None:
        """Nothing tells us when a process changes its user."""
        if status := procfs.status(self.task.tid):
            self.task.uid = self.family.uid_of(status)

    def read_name(self) -> None:
        if (name := procfs.comm(self.task.tid)) not in ("", self.host_comm) and not self._in_exec():
            self.host_comm = name
            if name != self.task.comm:
                self.world.rename(self.task, name)

    def look(self) -> None:
        """Catch up with what no trapped call and no ptrace stop reports."""
        tid = self.task.tid
        if self.stale_mappings:
            self.read_mappings()
        if not (self.credit(_LONGEST_SAMPLED_NS) if self.wants else self.credit()):
            return
        if self._hears_data:
            self.read_mappings()
        if self._hears_names:
            self.read_name()
        if self.sampled_by_ptrace and procfs.state(tid) == "R":
            ptrace.interrupt(tid)

    def stopped(self, *, new_program: bool = False) -> None:
        """It is in a ptrace stop, where its registers can be read."""
        if new_program:
            self._locations.forget()
        if self.wants and (new_program or not self._sensor):
            self.saw(sensors.stopped_at(self.task.tid, self.wants))
            if new_program:
                self._locations.end_stretch()

    # What is wanted of it

    @property
    def sampled_by_ptrace(self) -> bool:
        return bool(self.wants and self.traced and not self._sensor)

    @property
    def mappings_heard(self) -> bool:
        return any(event.tracks_mappings for event in self.kernel.events_seeing(self.task))

    def review(self) -> None:
        """Fit the sensors to the events that can now see the thread, and the task to the clock."""
        task, realtime = self.task, self.system.time.realtime
        # perf keeps probes open on itself that it never enables, and must not take turns for them.
        measured = any(event.ever_enabled for event in self.kernel.events_on(task))
        if not realtime and measured and not self.system.step:
            self.world.wake(task)
        elif task.state is TaskState.RUNNABLE:
            self.world.sleep(task)
        self._choose_faults(realtime)
        events = self.kernel.events_seeing(task)
        if not any(event.source in self._real_faults for event in events):
            self._faults = None
        elif not self._faults:
            self._faults = self._count_faults()
        attrs = [event.attr for event in events if event.makes_records]
        self._hears_names = any(attr.comm for attr in attrs)
        self._hears_data = any(attr.mmap_data for attr in attrs)
        samplers = [event for event in events if event.sampling and event.source != "dummy"]
        self._sense(_wants(samplers) if samplers else None)

    def _choose_faults(self, realtime: bool) -> None:
        """In real time its faults are its true ones, unless someone has given them a rate."""
        task, defaults = self.task, _default_rates()
        wanted = [
            source
            for source in (_FAULTS if realtime else ())
            if self.world.rates[source] == defaults[source] and not task.model.rates.get(source)
        ]
        if wanted != self._real_faults:
            kept = {
                k: rate
                for k, rate in task.model.rates.items()
                if rate or k not in self._real_faults
            }
            self.world.set_rates(task, kept | dict.fromkeys(wanted, 0))
            self._real_faults = wanted

    def _sense(self, wants: Wants | None) -> None:
        if wants == self.wants:
            return
        if self._sensor:
            self._sensor.close()
        self.wants, self._sensor = wants, None
        if not wants:
            return
        if blocked := procfs.blocked_in(self.task.tid):
            self._locations.add([Location(USER, blocked[-1], (), (blocked[-1],))])
            self._locations.end_stretch()
        try:
            self._sensor = ClockSensor(self.task.tid, wants)
        except OSError as error:
            instead = "ptrace samples it" if self.traced else "its samples have no true addresses"
            self.world.log(f"{self.task}: no event of the host ({error.strerror}), so {instead}")


def _wants(samplers: list[EventView]) -> Wants:
    attrs = [event.attr for event in samplers]
    intervals = [event.sample_interval for event in samplers if event.sample_interval is not None]
    stacks = [attr.sample_stack_user for attr in attrs if attr.sample_type & c.SAMPLE_STACK_USER]
    return Wants(
        max(_FINEST_NS, min([_COARSEST_NS, *intervals])),
        any(attr.sample_type & (c.SAMPLE_REGS_USER | c.SAMPLE_REGS_INTR) for attr in attrs),
        max(stacks, default=0),
    )
