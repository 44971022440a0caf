"""Telling the kernel what the host says that a real thread has done.

/proc has the thread's CPU time. A sensor, where the host allows one, adds where it was and the
news of it: switches, mappings and names, each with its time. The CPU time is cut into stretches
at each piece of news, so that samples and records reach the ring in the order of their times.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from perffs import limits
from perffs.abi import constants as c
from perffs.host import procfs, ptrace
from perffs.run.threads import sensors
from perffs.run.threads.faults import TrueFaults
from perffs.run.threads.locations import Span
from perffs.run.threads.modes import MOST_IN_KERNEL, TickShare
from perffs.run.threads.needs import Needs, Wants
from perffs.run.threads.sensors import (
    Counter,
    Fault,
    Item,
    Lost,
    Mapped,
    Named,
    News,
    Sensor,
    Sighting,
    Switch,
)
from perffs.run.threads.switches import SwitchFilter
from perffs.run.threads.workload import HostWorkload
from perffs.text import ONE
from perffs.world.memory import Mapping
from perffs.world.workload import KERNEL, USER, Location, Occurrence, Stretch

if TYPE_CHECKING:
    from perffs.run.threads.thread import Thread

# Of one look. Where samples cost more time than they cover, looks would else grow without end.
_LONGEST_SAMPLED_NS = 250_000_000
# A thread that gets overflow signals, and makes one call this soon after another, is taken to be
# in its handler. All of that time is then perffs's, or a short period would never let it out.
_HANDLER_NS = 150_000
_MOST_PUT_OFF = 2  # sightings; a loader maps a library about this often
_NOTHING = Wants()


class HostMeter:
    def __init__(self, thread: Thread, *, newborn: bool) -> None:
        self.workload = HostWorkload(thread.task, thread.world.symbols)
        self._thread = thread
        self._task = thread.task
        self._kernel = thread.kernel
        self._world = thread.world
        self._clock = thread.system.time
        self._locations = self.workload.locations
        self._needs = Needs()

        # How far it has been credited
        self._cpu_time, self._turns = (0, 1) if newborn else thread.files.usage()
        self._credited_at = self._world.now
        self._calls = 0  # trapped since then
        self._stops = thread.tracee.stops if thread.tracee else 0
        self._unseen_waits = 0  # for us, whose switches /proc has yet to show
        self._was_idle = False

        # What is measured only while it is needed
        self._sensor: Sensor | None = None
        self._sensing = _NOTHING  # what was last asked of the host
        self._switches: SwitchFilter | None = None
        self._faults: TrueFaults | None = None
        self._ticks: TickShare | None = None
        self._own_clock: tuple[Counter, int] | None = None  # and the CPU time at its start
        self._in_exec = False  # by the sensor's account, and ptrace has yet to report it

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

    @property
    def senses_mappings(self) -> bool:
        return self._sensor is not None and (self._sensing.code or self._sensing.data)

    @property
    def senses_names(self) -> bool:
        return self._sensor is not None and self._sensing.names

    @property
    def samples_by_ptrace(self) -> bool:
        return bool(self._sensing.interval and self._thread.traced and not self._sensor)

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
        if wants != self._sensing:
            self._sense(wants)

    def _count_faults(self, needs: Needs) -> None:
        if self._faults:
            self._faults.close()
        self._faults = None
        if needs.faults:
            self._faults = TrueFaults(self._task, needs.faults, by_mode=needs.fault_modes)
            if needs.kernel_faults and not self._faults.knows_modes:
                self._thread.lacks("every page fault counts as taken in user mode")

    def _sense(self, wants: Wants) -> None:
        if self._sensor:
            self._sensor.close()
        was_sampled = self._sensing.interval
        self._sensing, self._sensor, self._switches = wants, None, None
        self._in_exec = False
        if wants == _NOTHING:
            return
        if wants.interval and not was_sampled:
            self._note_where_it_sleeps()
        try:
            self._sensor = Sensor(self._task.tid, wants)
        except ProcessLookupError:
            return
        except OSError as error:
            self._do_without_sensor(wants, error)
            return
        if wants.switches:
            self._switches = SwitchFilter()

    def _note_where_it_sleeps(self) -> None:
        if blocked := procfs.blocked_in(self._task.tid):
            self._locations.add([Location(USER, blocked[-1], (), (blocked[-1],))])
            self._locations.end_stretch()

    def _do_without_sensor(self, wants: Wants, error: OSError) -> None:
        thread = self._thread
        if wants.interval:
            instead = "ptrace samples it" if thread.traced else "its samples have no true addresses"
            self._world.log(f"{self._task}: no event of the host ({error.strerror}), so {instead}")
        if wants.switches:
            thread.lacks("real tasks have no SWITCH records in real time", error)
        if wants.faults:
            thread.lacks("samples of page faults have no addr", error)
        if wants.data:
            thread.lacks("data mappings are announced late, and short-lived ones never", error)

    # What it waits for us

    def note_call(self) -> None:
        """It has made a trapped call, which is about to be served."""
        self._calls += 1
        if self._switches:
            self._switches.note_served()

    def note_stop(self) -> None:
        if self._switches:
            self._switches.note_served()

    def note_position(self) -> None:
        """It is in a ptrace stop, where its registers can be read."""
        if self._sensing.interval:
            self._saw(sensors.stopped_at(self._task.tid, self._sensing))

    def note_exec(self) -> None:
        """It is stopped at the start of a new program, and has been credited."""
        self._in_exec = False
        self._locations.forget()
        if self._sensing.interval:
            self._locations.add(sensors.stopped_at(self._task.pid, self._sensing))
            self._locations.end_stretch()

    def make_room(self) -> None:
        """A thread can map code faster than the ticker drains its sensor."""
        if self._sensor and self._sensor.fill > 1 / 4:
            self._thread.daemon.set_time()
            self.credit()

    def _saw(self, locations: list[Location]) -> None:
        if not self.senses_mappings and self._thread.mappings.search_for(locations):
            self._credited_at = self._world.now  # its samples must not be older than that record
        self._locations.add(locations)

    # Crediting

    def look(self) -> bool:
        """The ticker's credit. Returns whether the thread had run."""
        sampled, sensor = self._sensing.interval, self._sensor
        if self._was_idle and sampled and sensor and not sensor.fill and not self._holds_switch:
            return False  # a sleeping thread costs no system call
        ran = self.credit(_LONGEST_SAMPLED_NS if sampled else limits.TIME_NS, periodic=True)
        self._was_idle = not ran
        return ran

    def ask_position(self) -> bool:
        """Interrupt it if it is running, so that `note_position` follows. False if it is not."""
        tid = self._task.tid
        return not self._was_idle and procfs.state(tid) == "R" and ptrace.interrupt(tid)

    @property
    def has_news(self) -> bool:
        """Whether a credit would announce anything."""
        return self._holds_switch or (self._sensor is not None and self._sensor.has_news)

    @property
    def _holds_switch(self) -> bool:
        return self._switches is not None and self._switches.held is not None

    def credit(self, most: int = limits.TIME_NS, *, periodic: bool = False) -> bool:
        """Tell the kernel what the thread has done since the last time. False if nothing."""
        cpu_time, turns = self._usage()
        used = min(cpu_time - self._cpu_time, most)
        if used <= 0:
            if self._holds_switch or (self._sensor and not cpu_time):  # or it has gone
                self._tell_untimed(self._drain())
            return False
        self._cpu_time += used
        overhead, occurrences = self._take_waits(used, turns)
        if self._faults:
            self._faults.look()
        if not self._clock.realtime:
            self._tell_untimed(self._drain())
            self._credited_at = self._world.now
            return True
        share = 0
        if self._ticks:
            share = max(overhead * ONE // used, self._ticks.up_to(self._cpu_time))
            if not periodic:
                self._ticks.forget()
        if self._sensor:
            items = self._drain()
            if periodic and self._switches:
                # The host may have held us up, and no record can be later than the clock.
                self._thread.daemon.set_time()
            self._tell(items, Stretch(used, occurrences, False, overhead), share)
        else:
            if self._faults:
                occurrences += self._faults.rest()
            self._account(used, occurrences, overhead, share, self._world.now)
        return True

    @property
    def only_times(self) -> bool:
        """Whether CPU time, from /proc, is all that there is to credit."""
        watched = self._sensing != _NOTHING or self._faults or self._own_clock
        return self._clock.realtime and not watched

    @property
    def credited(self) -> int:
        return self._cpu_time

    @property
    def uncredited(self) -> int:
        return self._usage()[0] - self._cpu_time

    def credit_plainly(self, cpu_time: int, share: int, turns: int | None = None) -> None:
        """For a caller that has measured the time itself. With none, only the share changes."""
        self._cpu_time += cpu_time
        self._turns = turns or self._turns
        self._account(cpu_time, (), 0, share, self._world.now)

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
        new, self._turns = turns - self._turns, turns
        waits += self._unseen_waits
        self._unseen_waits = 1 if waits > new else 0
        return overhead, [Occurrence("context-switches", new - waits, True)] if new > waits else []

    def _drain(self) -> list[Item]:
        items = self._sensor.drain() if self._sensor else []
        return self._switches.true_ones(items) if self._switches else items

    def _tell_untimed(self, items: Sequence[Item]) -> None:
        """With no CPU time to go between them."""
        seen = []
        for item in items:
            if isinstance(item, Sighting):
                seen.append(item.location)
            elif not isinstance(item, Fault) and not self._is_part_of_exec(item):
                self._announce(item)
        if seen:
            self._saw(seen)

    def _tell(self, items: list[Item], whole: Stretch, share: int) -> None:
        """Each run of sightings between two pieces of news gets its part of the CPU time."""
        assert self._sensor is not None
        modes_seen = self._sensor.sees_kernel
        least_share = whole.overhead * ONE // whole.cpu_time
        left = whole.cpu_time
        sightings = sum(isinstance(item, Sighting) for item in items)
        seen: list[Location] = []
        occurrences = list(whole.occurrences)

        def account(cpu_time: int, end: int) -> None:
            nonlocal left, sightings, seen, occurrences
            by_sightings = modes_seen and bool(seen)
            part = share
            if by_sightings:
                in_kernel = sum(location.mode == KERNEL for location in seen)
                part = max(least_share, in_kernel * ONE // len(seen))
            if seen:
                self._saw(seen)
            overhead = whole.overhead * cpu_time // whole.cpu_time
            self._account(cpu_time, occurrences, overhead, part, end, modes_seen=by_sightings)
            left, sightings, seen, occurrences = left - cpu_time, sightings - len(seen), [], []

        for item in items:
            if isinstance(item, Sighting):
                seen.append(item.location)
            elif isinstance(item, Fault):
                occurrences += self._located(item)
            elif self._is_part_of_exec(item):
                continue
            elif isinstance(item, Mapped) and _may_precede(item.mapping, seen):
                self._announce(item)
            else:
                # Time that no sighting places must still lie before the thread's last switch out.
                is_last = item is items[-1] and not sightings and _is_switch_out(item)
                if seen or is_last:
                    account(left if is_last else left * len(seen) // sightings, self._when(item))
                self._announce(item)
        if self._faults:
            occurrences += self._faults.rest()
        if left or occurrences:
            # A switch out that is held back must still get its own time.
            held = self._switches.held if self._switches else None
            account(left, self._when(held) if held else self._world.now)

    def _when(self, item: Item) -> int:
        """On the machine's clock, and in order with all that has been told."""
        now = self._world.now
        if not self._clock.realtime:
            return now
        return min(now, max(self._credited_at, item.time - self._thread.daemon.origin))

    def _located(self, fault: Fault) -> list[Occurrence]:
        location = fault.location._replace(time=self._when(fault))
        if location.mode == KERNEL:
            location = self._locations.in_kernel(location)
        return self._faults.located(location, major=fault.major) if self._faults else []

    def _account(
        self,
        cpu_time: int,
        occurrences: Sequence[Occurrence],
        overhead: int,
        share: int,
        end: int,
        *,
        modes_seen: bool = False,
    ) -> None:
        workload, share, span = self.workload, min(share, MOST_IN_KERNEL), None
        if self._sensing.interval and cpu_time:
            span = Span(cpu_time, max(self._credited_at, end - cpu_time), end, share, modes_seen)
        new_shares, workload.kernel_share = share != workload.kernel_share, share
        workload.report(Stretch(cpu_time, occurrences, new_shares, overhead), span)
        self._kernel.account(self._task)
        self._credited_at = end

    def _is_part_of_exec(self, news: News) -> bool:
        """The new name and mappings are announced at the stop, so no stretch need end for them."""
        if isinstance(news, Named) and news.by_exec:
            self._in_exec = True
            return True
        return isinstance(news, Mapped) and self._in_exec

    def _announce(self, news: News) -> None:
        thread, when = self._thread, self._when(news)
        self._credited_at = when
        match news:
            case Switch():
                self._kernel.report_switch(self._task, news.misc, when)
            case Named() if self._sensing.names:
                thread.renamed(news.tid, news.comm, when)
            case Mapped():
                with self._kernel.backdated(self._task, when):
                    thread.mappings.announce([news.mapping])
            case Lost():
                self._after_loss()

    def _after_loss(self) -> None:
        thread, wants = self._thread, self._sensing
        if wants.switches or wants.data or wants.faults:
            thread.family.warn(
                "a thread switched, faulted or mapped memory faster than perffs could follow,"
                " so some of its records or fault addresses are missing"
            )
        if self.senses_mappings:
            thread.mappings.read(lost_track=True)


def _may_precede(mapping: Mapping, seen: list[Location]) -> bool:
    """Whether these earlier sightings can wait for the next stretch, and would read the same."""
    if len(seen) > _MOST_PUT_OFF:
        return False
    addresses = (address for location in seen for address in location.user_frames)
    return not any(mapping.start <= address < mapping.end for address in addresses)


def _is_switch_out(news: News) -> bool:
    return isinstance(news, Switch) and bool(news.misc & c.MISC_SWITCH_OUT)
