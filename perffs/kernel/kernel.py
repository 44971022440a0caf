"""The kernel's front: the calls that take no event's descriptor, and its settings."""

import errno
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar
from weakref import WeakSet

import msgspec

from perffs import limits
from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.constants import ByteOrder
from perffs.abi.releases import Release
from perffs.errors import PerfError
from perffs.kernel import hosted
from perffs.kernel.caller import Caller
from perffs.kernel.core import Core
from perffs.kernel.faults import Fault, Faults
from perffs.kernel.file import EventFile
from perffs.kernel.platform import Platform, Sysctls
from perffs.kernel.pmu import Pmu
from perffs.kernel.ring import wakeups
from perffs.kernel.sampling.delivery import FEW
from perffs.kernel.sched.lifecycle import Lifecycle
from perffs.kernel.sched.rivals import Rival, Rivals, has_counters
from perffs.kernel.sched.timeline import Span, Timeline, chrome_trace
from perffs.kernel.sched.watchdog import Watchdog
from perffs.kernel.syscalls import rdpmc
from perffs.kernel.syscalls.open import check_open, pmus_for
from perffs.kernel.time.measured import Outlook
from perffs.kernel.time.pace import Pace
from perffs.kernel.views import CpuStatus, EventView, TaskStatus
from perffs.world.task import Cpu, Task
from perffs.world.world import World

T = TypeVar("T")


class Kernel:
    """It watches the world, so tasks and CPUs are changed there, and time by setting `now`."""

    def __init__(
        self,
        world: World,
        release: Release,
        byte_order: ByteOrder,
        seed: int,
        fault_points: Mapping[str, int],
    ) -> None:
        """`fault_points` are the drivers', each with its usual errno."""
        # As in Linux, a user may lock 512 KiB of data and one control page for each CPU.
        sysctls = Sysctls(perf_event_mlock_kb=512 + world.machine.page_size // 1024)
        if not release.has("permission.paranoid_2"):
            sysctls.perf_event_paranoid = 1
        self.world = world
        self.release = release
        self.byte_order = byte_order
        self.faults = Faults(fault_points)
        self.platform = Platform(world, release, sysctls, self.faults)  # for drivers
        self._core = Core(self.platform, byte_order, seed)
        self._files: dict[EventFile, None] = {}
        self._sampling_files: WeakSet[EventFile] = WeakSet()  # some may have been released
        self._watchdog = Watchdog(self._core)
        self._rivals = Rivals(self._core)
        world.observers += [Lifecycle(self._core), self._watchdog, self._rivals]

    # System calls

    @contextmanager
    def perf_event_open(
        self, caller: Caller, attr_address: int, pid: int, cpu: int, group_fd: int, flags: int
    ) -> Iterator[EventFile]:
        """Gives the file once every check has passed, and starts the event when the body ends.

        The body gives the file its descriptor, and may map its ring. If it raises, nothing has
        changed: no id is used up, and no other event has been displaced.
        """
        core = self._core
        event = check_open(core, caller, attr_address, pid, cpu, group_fd, flags)
        event.pid_ns = caller.pid_namespace
        file = EventFile(core, event, caller.task, self._files)
        try:
            yield file
        except BaseException:
            core.rings.release(event)
            raise
        core.time.before_changing(event)
        core.membership.install(event, enabled=not event.attr.disabled)
        self._files[file] = None
        if file.sampling:
            self._sampling_files.add(file)

    def prctl(self, caller: Caller, *, enable: bool) -> None:
        """perf_event_task_enable and _disable act on what the caller opened, on whatever task."""
        core = self._core
        switch = core.membership.enable if enable else core.membership.disable
        for file in self.files_owned_by(caller.task):
            core.time.before_changing(file._event)
            for copy in file._event.family():
                switch(copy)
            rdpmc.show_placement(core, file.task)

    def files_owned_by(self, task: Task | None) -> list[EventFile]:
        return [file for file in self._files if file.owner is task]

    def name_cgroup(self, path: str, cgroup_id: int) -> None:
        """For a cgroup that exists already, and has an id that programs can look up."""
        self._core.announcer.name_cgroup(path, cgroup_id)

    # rdpmc

    def rdpmc(self, task: Task, index: int) -> int | None:
        """What the instruction gives the task. None stands for a general protection fault."""
        return rdpmc.rdpmc(self._core, task, index)

    def holding_pages(self, task: Task) -> AbstractContextManager[None]:
        """For the work that comes before an `rdpmc`: the task has already looked at its pages."""
        return rdpmc.holding_pages(self._core, task)

    def read_by_rdpmc(self, task: Task, index: int) -> EventFile | None:
        """The event that this would read. None too if the task is only repeating a read."""
        counter = rdpmc.counter_at(self._core, task, index)
        if not counter or counter.rereading:
            return None
        return next(file for file in self._files if file._event is counter.event)

    def follow_migrations(self) -> None:
        """Renew the pages of real threads that have been moved while off their simulated CPUs."""
        rdpmc.follow_migrations(self._core)

    def withdraw_rdpmc(self, task: Task) -> None:
        """Nobody will answer the instruction for the task's process any more."""
        rdpmc.withdraw(self._core, task)

    def expect_steps(self, duration: int) -> None:
        """This much time will pass between a look at a control page and its rdpmc."""
        self._core.step = duration

    # Work and time

    def account(self, task: Task) -> None:
        """Count the stretches that the task's workload has to report."""
        self._core.stretches.account(task)

    def report_hits(self, task: Task, reports: Sequence[tuple[EventView, hosted.Hits]]) -> None:
        """What the host has seen a real thread do, in order."""
        hosted.report(self._core, task, [(view._event, hits) for view, hits in reports])

    def set_has_program(self, view: EventView, has_program: bool) -> None:
        """While a BPF program runs at an event's overflows, they come by `report_hits`."""
        self._core.time.before_changing(view._event)
        view._event.has_program = has_program
        for event in view._event.family():
            if not event.detached:
                self._core.membership.update_rate(event)

    def run_alone(self, task: Task, cpu_time: int) -> None:
        """Give a task that is not on the run queue one turn of this length, which ends now."""
        self.report_switch(task, 0, max(0, self.world.now - cpu_time))
        self._core.stretches.run_alone(task, cpu_time)
        self.report_switch(task, c.MISC_SWITCH_OUT | c.MISC_SWITCH_OUT_PREEMPT, self.world.now)

    def report_switch(self, task: Task, misc: int, time: int) -> None:
        """perf_event_switch, for a task that ran out of turn. The other one is the idle task."""
        announcer, idle = self._core.announcer, task.cpu.idle
        with self.backdated(task, time), self.backdated(idle, time):
            if misc & c.MISC_SWITCH_OUT:
                announcer.announce_switch(task, idle, misc)
                announcer.announce_switch(idle, task, 0)
            else:
                announcer.announce_switch(idle, task, c.MISC_SWITCH_OUT | c.MISC_SWITCH_OUT_PREEMPT)
                announcer.announce_switch(task, idle, misc)

    @contextmanager
    def backdated(self, task: Task, time: int) -> Iterator[None]:
        """What the world is told of the task in the body happened then, and its records say so."""
        self._core.output.backdated[task] = time
        try:
            yield
        finally:
            del self._core.output.backdated[task]

    def outlook(self, task: Task, clock: int) -> Outlook:
        """Where the next stretch of a workload that measures must end. `clock` is its own."""
        return self._core.stretches.outlook(task, clock)

    @contextmanager
    def publishing_together(self, files: Sequence[EventFile]) -> Iterator[None]:
        """When the body ends, these files' rings and waiters get all that is due, at once."""
        events = [file._event for file in files]
        with wakeups.together(events):
            yield
            for event in events:
                self._core.time.catch_up_event(event)

    def may_batch_samples(self, within: int) -> bool:
        """A guess at whether some event takes enough in this time for a batch, which needs numpy.

        It goes by each one's present rate. One with no rate just now may get any.
        """
        intervals = (file.sample_interval for file in self._sampling_files if file in self._files)
        return any(interval is None or FEW * interval <= within for interval in intervals)

    def pace(self) -> Pace:
        """For an advance that is to do its work now, and not when someone next looks."""
        return Pace(self._core.time, self._core.stats)

    @property
    def generation(self) -> int:
        """Rises with every call and every change of the world, but not as time passes."""
        return self._core.time.generation

    @property
    def event_generation(self) -> int:
        """Rises with every call that opens, changes or closes an event."""
        return self._core.time.event_generation

    # Drivers

    def register_pmu(self, pmu: Pmu) -> None:
        """perf_pmu_register."""
        self._core.pmus[pmu.name] = pmu
        if pmu.traces_scheduler:
            from perffs.kernel.sched import tracepoints  # few machines have them

            self.world.observers.insert(0, tracepoints.BeforeEvents(self._core))
            self.world.observers.append(tracepoints.AfterEvents(self._core))

    def source_of(self, attr: Attr, spelling: str) -> str:
        """The key of the rate at which such an event would count."""
        refusal = PerfError(errno.ENOENT, f"no PMU of this machine counts {spelling}")
        for pmu in pmus_for(self._core.pmus.values(), attr):
            try:
                return pmu.source(attr)
            except PerfError as error:
                if refusal.code == errno.ENOENT:
                    refusal = error  # any other errno says more than "not mine"
        raise refusal

    def show_device(self, show: Callable[[], T]) -> T:
        """Run a driver's function that describes its state."""
        self._core.time.catch_up_everywhere()
        return show()

    def store_device(self, store: Callable[[str], None], text: str) -> None:
        """Run a driver's function that changes its state."""
        self._core.time.before_change_everywhere()
        store(text)

    # Settings

    def sysctl(self, name: str) -> int:
        value: int = getattr(self._core.sysctls, name)
        return value

    def set_sysctl(self, name: str, value: int) -> None:
        if name == "perf_event_max_stack":
            for file in self._files:
                if file.attr.sample_type & c.SAMPLE_CALLCHAIN:
                    reason = f"{file} samples callchains, whose buffers have the present size"
                    raise PerfError(errno.EBUSY, reason, rule="perf_event_max_stack_handler")
        self._core.time.before_change_everywhere()
        setattr(self._core.sysctls, name, value)

    def set_mux_interval(self, pmu: Pmu, interval: int) -> None:
        """perf_event_mux_interval_ms_store, in ns."""
        self._core.time.before_change_everywhere()
        pmu.mux_interval = interval

    def set_faults(self, rules: Sequence[Fault]) -> None:
        limits.check(len(rules), limits.FAULTS, "fault rules")
        self._core.time.before_change_everywhere()
        muting = self.faults.involve("overflow")
        self.faults.rules = tuple(rules)
        if muting or self.faults.involve("overflow"):
            for file in self._files:
                for event in file._event.family():
                    if event.sampler and not event.detached:
                        self._core.membership.update_rate(event)

    @property
    def nmi_watchdog(self) -> bool:
        return self._watchdog.enabled

    def set_nmi_watchdog(self, enabled: bool) -> None:
        self._watchdog.set_enabled(enabled)

    @property
    def rivals(self) -> tuple[Rival, ...]:
        return self._rivals.rules

    def set_rivals(self, rules: Sequence[Rival]) -> None:
        self._rivals.set_rules(rules, [file._event for file in self._files])

    @property
    def most_counters(self) -> int:
        """Of any one core PMU."""
        with_counters = filter(has_counters, self._core.pmus.values())
        return max((pmu.num_counters for pmu in with_counters), default=0)

    def set_clock_offset(self, clockid: int, offset: int) -> None:
        """What a clock read at simulated time 0. Only the first word on each clock counts."""
        self._core.clock_offsets.setdefault(clockid, offset)

    # Looking

    def events_on(self, task: Task) -> list[EventView]:
        """Those that were opened on the task, and those that it has inherited."""
        return [EventView(self._core, event) for event in self._core.contexts.events_on(task)]

    def events_seeing(self, task: Task) -> list[EventView]:
        """All of its CPU's events, and those of its own that can count on that CPU."""
        contexts, cpu = self._core.contexts, task.cpu.index
        own = [event for event in contexts.events_on(task) if event.cpu in (-1, cpu)]
        return [EventView(self._core, event) for event in (*contexts.by_cpu[cpu].events, *own)]

    def cpu_status(self, cpu: Cpu) -> CpuStatus:
        self._core.time.catch_up(cpu)
        return CpuStatus(cpu.current, tuple(cpu.queue))

    def task_status(self, task: Task) -> TaskStatus:
        self._core.time.catch_up(task.cpu)
        return TaskStatus(task.running, task.runtime.ns)

    def timeline(self) -> dict[str, Any]:
        """Which event held which counter when, in the Trace Event format."""
        return chrome_trace(self._timelines())

    def counter_spans(self) -> list[list[Span]]:
        """The same, for each CPU."""
        return [list(timeline.spans()) for timeline in self._timelines()]

    @property
    def timeline_is_whole(self) -> bool:
        """False once some CPU has had to drop its oldest changes."""
        return all(timeline.is_whole for timeline in self._timelines())

    def _timelines(self) -> list[Timeline]:
        time = self._core.time
        time.catch_up_everywhere()
        return [time.scheduler(cpu).timeline for cpu in self.world.cpus]

    def counter_holders(self, cpu: Cpu) -> list[tuple[Pmu, list[tuple[str | None, str]]]]:
        """For each PMU that has counters on this CPU, which event holds which."""
        self._core.time.catch_up(cpu)
        return [
            (pmu, [(event.counter, repr(event)) for event in pmu.placed(cpu)])
            for pmu in self._core.pmus.values()
            if pmu.num_counters and pmu.covers(cpu.index)
        ]

    def stats(self) -> dict[str, int]:
        """The work done so far. Asking causes none."""
        return msgspec.structs.asdict(self._core.stats)

    @property
    def side_effects(self) -> int:
        """Rises when a call leaves a mark even if it is then refused."""
        return self.faults.matches + self._core.stats.records_offered

    def check_invariants(self) -> None:
        """For tests. Raises AssertionError if the state is not sound, and changes nothing."""
        from perffs.kernel.invariants import check_invariants

        check_invariants(self._core, [file._event for file in self._files])
