"""Measuring what the host says that a real thread has done.

/proc has the thread's CPU time, its turns on a CPU and its faults. Some of that went on waiting for
perffs, and is told apart here. `sensing` adds where the thread was and the news of it, and
`timeline` tells it all to the kernel.
"""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from perffs import limits
from perffs.host import procfs, ptrace
from perffs.run.threads import sensors
from perffs.run.threads.faults import TrueFaults
from perffs.run.threads.modes import TickShare
from perffs.run.threads.needs import Needs
from perffs.run.threads.sensing import NOTHING
from perffs.run.threads.sensors import Counter
from perffs.run.threads.timeline import Timeline
from perffs.run.threads.workload import HostWorkload
from perffs.text import ONE
from perffs.world.workload import USER, Location, Occurrence, Stretch

if TYPE_CHECKING:
    from perffs.run.threads.thread import Thread

# Of one look. Where samples cost more time than they cover, looks would else grow without end.
_LONGEST_SAMPLED_NS = 250_000_000
# A thread that gets overflow signals, and makes one call this soon after another, is taken to be
# in its handler. All of that time is then perffs's, or a short period would never let it out.
_HANDLER_NS = 150_000


class HostMeter:
    def __init__(self, thread: Thread, *, newborn: bool) -> None:
        self.workload = HostWorkload(thread.task, thread.world.symbols)
        self._thread = thread
        self._task = thread.task
        self._world = thread.world
        self._clock = thread.system.time
        self._locations = self.workload.locations
        self._sensing = thread.sensing
        self._timeline = Timeline(thread, self.workload, thread.sensing)
        self._needs = Needs()

        # How far it has been credited
        self._cpu_time, self._turns = (0, 1) if newborn else thread.files.usage()
        self._calls = 0  # trapped since then
        self._stops = thread.tracee.stops if thread.tracee else 0
        self._unseen_waits = 0  # for us, whose switches /proc has yet to show
        self._was_idle = False

        # What is measured only while it is needed
        self._faults: TrueFaults | None = None
        self._ticks: TickShare | None = None
        self._own_clock: tuple[Counter, int] | None = None  # and the CPU time at its start

    def close(self) -> None:
        self.meet(Needs())
        if self._own_clock:
            self._own_clock[0].close()
            self._own_clock = None

    def resume(self) -> None:
        """What the thread did while something else counted it is not ours to report."""
        self._cpu_time, self._turns = self._usage()

    def outlive_thread(self) -> None:
        """An untraced thread can end unseen, and /proc then forgets its time."""
        with contextlib.suppress(OSError):
            cpu_time = self._usage()[0]
            self._own_clock = (Counter(self._task.tid, sensors.TASK_CLOCK), cpu_time)

    def _usage(self) -> tuple[int, int]:
        if self._own_clock:
            counter, at_start = self._own_clock
            return at_start + counter.read(), self._thread.files.usage()[1] or self._turns
        return self._thread.files.usage()

    # What is wanted

    def meet(self, needs: Needs) -> None:
        """Start and stop measuring."""
        before, self._needs = self._needs, needs
        if (needs.faults, needs.fault_modes) != (before.faults, before.fault_modes):
            self._count_faults(needs)
        if not needs.modes or not self._clock.realtime:
            self._ticks = None
            if self.workload.kernel_share and self._task.alive:
                self.workload.kernel_share = 0
                self._world.set_workload(self._task, self._task.workload)
        elif not self._ticks:
            self._ticks = TickShare(self._task, self._cpu_time)
        wants = needs.wants
        if not self._thread.traced:
            # Its execs are found in /proc, and what a sensor said would not keep in step with that.
            wants = wants._replace(names=False, code=False, data=False)
        if wants != self._sensing.wants:
            if wants.interval and not self._sensing.wants.interval:
                self._note_where_it_sleeps()
            self._sensing.ask_for(wants)

    def _count_faults(self, needs: Needs) -> None:
        if self._faults:
            self._faults.close()
        self._faults = None
        if needs.faults:
            self._faults = TrueFaults(self._task, needs.faults, by_mode=needs.fault_modes)
            if needs.kernel_faults and not self._faults.knows_modes:
                self._thread.lacks("every page fault counts as taken in user mode")

    def _note_where_it_sleeps(self) -> None:
        if blocked := procfs.blocked_in(self._task.tid):
            self._locations.add([Location(USER, blocked[-1], (), (blocked[-1],))])
            self._locations.end_stretch()

    # Its calls and stops

    def note_call(self) -> None:
        """It has made a trapped call, which is about to be served."""
        self._calls += 1
        self.note_served()

    def note_served(self) -> None:
        """If it is off the CPU now, that is for us."""
        if switches := self._sensing.switches:
            switches.note_served()

    def note_position(self) -> None:
        """It is in a ptrace stop, where its registers can be read."""
        if (wants := self._sensing.wants).interval:
            self._timeline.saw(sensors.stopped_at(self._task.tid, wants))

    def note_exec(self) -> None:
        """It is stopped at the start of a new program, and has been credited."""
        self._sensing.in_exec = False
        self._locations.forget()
        if (wants := self._sensing.wants).interval:
            self._locations.add(sensors.stopped_at(self._task.pid, wants))
            self._locations.end_stretch()

    def make_room(self) -> None:
        """A thread can map code faster than the ticker drains its sensor."""
        if (sensor := self._sensing.sensor) and sensor.fill > 1 / 4:
            self._thread.daemon.set_time()
            self.credit()

    # Crediting

    def look(self) -> bool:
        """The ticker's credit. Returns whether the thread had run."""
        sensing = self._sensing
        sampled, sensor = sensing.wants.interval, sensing.sensor
        if self._was_idle and sampled and sensor and not sensor.fill and not sensing.held_switch:
            return False  # a sleeping thread costs no system call
        ran = self.credit(_LONGEST_SAMPLED_NS if sampled else limits.TIME_NS, periodic=True)
        self._was_idle = not ran
        return ran

    def ask_position(self) -> bool:
        """Interrupt it if it is running, so that `note_position` follows. False if it is not."""
        tid = self._task.tid
        return not self._was_idle and procfs.state(tid) == "R" and ptrace.interrupt(tid)

    def before_fork(self) -> None:
        """Its time can wait for the next look, unless that would put its records out of order."""
        if self._timeline.may_fork_first():
            self._timeline.skip_to_now()
        else:
            self.credit()

    def credit(self, most: int = limits.TIME_NS, *, periodic: bool = False) -> bool:
        """Tell the kernel what the thread has done since the last time. False if nothing."""
        sensing, timeline = self._sensing, self._timeline
        cpu_time, turns = self._usage()
        used = min(cpu_time - self._cpu_time, most)
        if used <= 0:
            has_gone = not cpu_time
            if sensing.sensor and (has_gone or sensing.held_switch):
                timeline.tell_untimed(sensing.drain())
            return False
        self._cpu_time += used
        overhead, occurrences = self._take_waits(used, turns)
        if self._faults:
            self._faults.look()
        if not self._clock.realtime:
            timeline.tell_untimed(sensing.drain())
            timeline.skip_to_now()
            return True
        share = 0
        if self._ticks:
            share = max(overhead * ONE // used, self._ticks.up_to(self._cpu_time))
            if not periodic:
                self._ticks.forget()
        if sensing.sensor:
            items = sensing.drain()
            if periodic and sensing.switches:
                # The host may have held us up, and no record can be later than the clock.
                self._thread.daemon.set_time()
            timeline.tell(items, Stretch(used, occurrences, False, overhead), share, self._faults)
        else:
            if self._faults:
                occurrences += self._faults.rest()
            timeline.account(used, occurrences, overhead, share, self._world.now)
        return True

    @property
    def only_times(self) -> bool:
        """Whether CPU time, from /proc, is all that there is to credit."""
        watched = self._sensing.wants != NOTHING or self._faults or self._own_clock
        return self._clock.realtime and not watched

    @property
    def has_uncredited_calls(self) -> bool:
        return self._calls > 0

    @property
    def credited(self) -> int:
        return self._cpu_time

    @property
    def uncredited(self) -> int:
        return self._usage()[0] - self._cpu_time

    def credit_plainly(self, cpu_time: int, share: int) -> None:
        """For a caller that has measured the time itself. With none, only the share changes."""
        self._cpu_time += cpu_time
        self._timeline.account(cpu_time, (), 0, share, self._world.now)

    def note_waits(self, waits: int) -> None:
        """For such a caller too: the calls that it has answered, whose switches do not count."""
        self._turns += waits

    def _take_waits(self, used: int, turns: int) -> tuple[int, list[Occurrence]]:
        """The time that went on waiting for us, and the switches that were not for that."""
        calls = waits = self._calls
        self._calls = 0
        if tracee := self._thread.tracee:
            waits += tracee.stops - self._stops
            self._stops = tracee.stops
        if calls and self._needs.signalling and used < _HANDLER_NS * waits:
            overhead = used
        else:
            overhead = self._thread.wait_cost.within(used, waits)
        switches = turns - self._turns - waits - self._unseen_waits
        self._turns = turns
        self._unseen_waits = 1 if switches < 0 else 0
        return overhead, [Occurrence("context-switches", switches, True)] if switches > 0 else []
