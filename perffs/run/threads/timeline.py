"""Telling the kernel of a thread's CPU time and of its news, in the order in which they happened.

A sensor gives sightings, which say where the thread was, faults, and news: switches, mappings and
names. Each has its time. The CPU time that the thread used meanwhile is known only as a whole. So
it is cut into stretches at each piece of news, in proportion to the sightings on either side, and
samples and records reach the ring in the order of their times.

A stretch is costly. So a mapping or a fork may go ahead of a few sightings, which then count as
having come just after it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from perffs.abi import constants as c
from perffs.run.threads.locations import Span
from perffs.run.threads.modes import MOST_IN_KERNEL
from perffs.run.threads.sensing import Sensing
from perffs.run.threads.sensors import Fault, Item, Lost, Mapped, Named, News, Sighting, Switch
from perffs.run.threads.workload import HostWorkload
from perffs.text import ONE
from perffs.world.memory import Mapping
from perffs.world.workload import KERNEL, Location, Occurrence, Stretch

if TYPE_CHECKING:
    from perffs.run.threads.faults import TrueFaults
    from perffs.run.threads.thread import Thread

_MOST_PUT_OFF = 2  # sightings; a loader maps a library about this often


class Timeline:
    """Each `share` here is the kernel's part of the CPU time, in parts of ONE."""

    def __init__(self, thread: Thread, workload: HostWorkload, sensing: Sensing) -> None:
        self._thread = thread
        self._task = thread.task
        self._kernel = thread.kernel
        self._world = thread.world
        self._workload = workload
        self._sensing = sensing
        self._told_until = self._world.now  # nothing that is told from now on is older

    def skip_to_now(self) -> None:
        self._told_until = self._world.now

    def saw(self, locations: list[Location]) -> None:
        """For the samples of the next stretch."""
        if not self._sensing.sees_mappings and self._thread.mappings.search_for(locations):
            self.skip_to_now()  # its samples must not be older than that mapping's record
        self._workload.locations.add(locations)

    def may_fork_first(self) -> bool:
        """Whether a fork's record can go ahead of all that has yet to be told."""
        sensing = self._sensing
        if sensing.wants.faults or sensing.held_switch:
            return False
        if not sensing.sensor:
            return not sensing.wants.interval
        return sensing.sensor.has_only_samples(at_most=_MOST_PUT_OFF)

    def tell_untimed(self, items: Sequence[Item]) -> None:
        """With no CPU time to go between them."""
        seen = []
        for item in items:
            if isinstance(item, Sighting):
                seen.append(item.location)
            elif not isinstance(item, Fault):
                self._announce(item)
        if seen:
            self.saw(seen)

    def tell(
        self, items: list[Item], whole: Stretch, share: int, faults: TrueFaults | None
    ) -> None:
        """Each run of sightings between two pieces of news gets its part of the CPU time."""
        time_left = whole.cpu_time
        sightings_left = sum(isinstance(item, Sighting) for item in items)
        seen: list[Location] = []
        occurrences = list(whole.occurrences)
        has_faulted = False
        for item in items:
            if isinstance(item, Sighting):
                seen.append(item.location)
            elif isinstance(item, Fault):
                if faults:
                    occurrences += faults.located(self._location_of(item), major=item.major)
                    has_faulted = True
            elif isinstance(item, Mapped) and not has_faulted and _may_precede(item.mapping, seen):
                self._announce(item)
            else:
                # Time that no sighting places must still lie before the thread's last switch out.
                takes_rest = item is items[-1] and not sightings_left and _is_switch_out(item)
                if seen or has_faulted or takes_rest:
                    part = time_left * len(seen) // sightings_left if seen else 0
                    part = time_left if takes_rest else part
                    self._account_part(whole, part, share, seen, occurrences, self._when(item))
                    time_left -= part
                    sightings_left -= len(seen)
                    seen, occurrences, has_faulted = [], [], False
                self._announce(item)
        if faults:
            occurrences += faults.rest()
        if time_left or occurrences:
            # A switch out that is held back must still get its own time.
            held = self._sensing.held_switch
            end = self._when(held) if held else self._world.now
            self._account_part(whole, time_left, share, seen, occurrences, end)

    def _account_part(
        self,
        whole: Stretch,
        cpu_time: int,
        share: int,
        seen: list[Location],
        occurrences: Sequence[Occurrence],
        end: int,
    ) -> None:
        """Sightings that say which mode they found give a better share than the one passed."""
        assert self._sensing.sensor is not None
        modes_seen = self._sensing.sensor.sees_kernel and bool(seen)
        if modes_seen:
            in_kernel = sum(location.mode == KERNEL for location in seen)
            share = max(whole.overhead * ONE // whole.cpu_time, in_kernel * ONE // len(seen))
        if seen:
            self.saw(seen)
        overhead = whole.overhead * cpu_time // whole.cpu_time
        self.account(cpu_time, occurrences, overhead, share, end, modes_seen=modes_seen)

    def account(
        self,
        cpu_time: int,
        occurrences: Sequence[Occurrence],
        overhead: int,
        share: int,
        end: int,
        *,
        modes_seen: bool = False,
    ) -> None:
        """For one stretch."""
        workload, share, span = self._workload, min(share, MOST_IN_KERNEL), None
        if self._sensing.wants.interval and cpu_time:
            span = Span(cpu_time, max(self._told_until, end - cpu_time), end, share, modes_seen)
        new_shares, workload.kernel_share = share != workload.kernel_share, share
        workload.report(Stretch(cpu_time, occurrences, new_shares, overhead), span)
        self._kernel.account(self._task)
        self._told_until = end

    def _when(self, item: Item) -> int:
        """On the machine's clock, and in order with all that has been told."""
        now = self._world.now
        if not self._thread.system.time.realtime:
            return now
        return min(now, max(self._told_until, item.time - self._thread.daemon.origin))

    def _location_of(self, fault: Fault) -> Location:
        location = fault.location._replace(time=self._when(fault))
        return self._workload.locations.in_kernel(location) if location.mode == KERNEL else location

    def _announce(self, news: News) -> None:
        thread, when = self._thread, self._when(news)
        self._told_until = when
        match news:
            case Switch():
                self._kernel.report_switch(self._task, news.misc, when)
            case Named() if self._sensing.wants.names:
                thread.renamed(news.tid, news.comm, when)
            case Mapped():
                with self._kernel.backdated(self._task, when):
                    thread.mappings.announce([news.mapping])
            case Lost():
                self._after_loss()

    def _after_loss(self) -> None:
        thread, wants = self._thread, self._sensing.wants
        if wants.switches or wants.data or wants.faults:
            thread.family.warn(
                "a thread switched, faulted or mapped memory faster than perffs could follow,"
                " so some of its records or fault addresses are missing"
            )
        if self._sensing.sees_mappings:
            thread.mappings.read(lost_track=True)


def _may_precede(mapping: Mapping, seen: list[Location]) -> bool:
    """Whether these earlier sightings can wait for the next stretch, and would read the same."""
    if len(seen) > _MOST_PUT_OFF:
        return False
    if any(location.stack for location in seen):
        return False  # unwinding it may find callers in what the mapping replaces
    addresses = (address for location in seen for address in location.user_frames)
    return not any(mapping.start <= address < mapping.end for address in addresses)


def _is_switch_out(news: News) -> bool:
    return isinstance(news, Switch) and bool(news.misc & c.MISC_SWITCH_OUT)
