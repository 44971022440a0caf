"""One thread's taps: keeping them in step with its events, and reporting their hits."""

from __future__ import annotations

import fcntl
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from perffs.abi import constants as c
from perffs.abi.constants import RecordType
from perffs.kernel import EventView, Hits
from perffs.run.host_events.counterpart import DUMMY, Counterpart, host_counts_losses
from perffs.run.host_events.tap import Tap
from perffs.run.threads import sensors
from perffs.run.threads.host_ring import LARGE, HostRing
from perffs.world.task import cgroup_lineage

if TYPE_CHECKING:
    from perffs.run.threads.thread import Thread

_HOST_ID = struct.Struct("8xQ")  # it comes first in a sample and in a LOST record
_LOST = struct.Struct("16xQ")
_RING_OWNER = DUMMY.copy(use_clockid=1, clockid=time.CLOCK_MONOTONIC)


class Taps:
    """They share one ring, so that the thread's samples stay in order."""

    def __init__(self, thread: Thread) -> None:
        self.stop_at_calls = False  # and then be reported at the end of each
        self._thread = thread
        self._taps: dict[int, Tap] = {}  # by the id of the event, or of its inherited copy
        self._by_host_id: dict[int, Tap] = {}
        self._ring: HostRing | None = None
        self._early: list[tuple[int, int, bytes]] = []  # records from within an exec
        self._interleaves = False

    def __bool__(self) -> bool:
        return bool(self._taps)

    # Keeping in step

    def review(self, events: Sequence[EventView], counterparts: Mapping[int, Counterpart]) -> None:
        """`events` are those that can now see the thread."""
        wanted = {
            event.id: (event, counterpart)
            for event in events
            if (counterpart := counterparts.get(event.root_id)) and self._needs(event, counterpart)
        }
        for id_, tap in list(self._taps.items()):
            if id_ not in wanted or tap.program is not tap.counterpart.program:
                self._close(id_)
        for id_, (event, counterpart) in wanted.items():
            if id_ not in self._taps:
                self._open(event, counterpart)
        self._interleaves = any(tap.samples_reads for tap in self._taps.values())
        self.follow()

    def _needs(self, event: EventView, counterpart: Counterpart) -> bool:
        if event.cgroup and event.cgroup not in cgroup_lineage(self._thread.task.cgroup):
            return False
        if not event.hosted:
            return bool(counterpart.program) and event.sampling and not counterpart.is_timer
        # Each tap would be a probe of its own, which the program's verdict does not reach.
        return not (counterpart.is_probe and counterpart.program)

    def _open(self, event: EventView, counterpart: Counterpart) -> None:
        thread = self._thread
        try:
            tap = self._taps[event.id] = Tap(event, counterpart, thread)
            self._by_host_id[tap.host_id] = tap
            if event.sampling:
                self._ring = self._ring or self._new_ring()
                fcntl.ioctl(tap.fd, c.IOC_SET_OUTPUT, self._ring.fd)
        except ProcessLookupError:
            pass
        except OSError as error:
            thread.family.warn(f"{event.source} misses a thread's hits: {error.strerror}")
        if thread.runner:
            thread.family.warn("with --counts executed, the host's events also see the engine")

    def _new_ring(self) -> HostRing:
        return HostRing(sensors.open_event(_RING_OWNER, self._thread.task.tid), LARGE)

    def follow(self) -> None:
        for tap in self._taps.values():
            tap.follow()
        self._stop_at_calls(any(tap.needs_call_stops for tap in self._taps.values()))

    def _stop_at_calls(self, wanted: bool) -> None:
        self.stop_at_calls = wanted
        if tracee := self._thread.tracee:
            if wanted:
                tracee.watch_calls(self)
            else:
                tracee.call_watchers.discard(self)

    def _close(self, id_: int) -> None:
        tap = self._taps.pop(id_)
        del self._by_host_id[tap.host_id]
        tap.close()
        if not self._taps and self._ring:
            self._ring.close()
            self._ring = None
            self._stop_at_calls(False)

    def forget(self, counterpart: Counterpart) -> None:
        for id_, tap in list(self._taps.items()):
            if tap.counterpart is counterpart:
                self._close(id_)

    def close(self) -> None:
        for id_ in list(self._taps):
            self._close(id_)

    # Reporting

    def report_with(self, credit: Callable[[], bool], *, periodic: bool = False) -> bool:
        """Report the hits, and call the function that reports the thread's CPU time.

        That function also announces new mappings, which should come before the samples in them.
        But a sample that reads its group must not find time that came after it.
        """
        if self._interleaves:
            self._report()
            return credit()
        ran = credit()
        if ran or not periodic or (self._ring and self._ring.fill):
            self._report()
        return ran

    def _report(self) -> None:
        # The counts come first, so that the ring has the samples of all that they include.
        counts = {tap: tap.read() for tap in self._taps.values() if not tap.event.awaits_exec}
        records, self._early = self._early, []
        if self._ring:
            records += self._ring.drain()
        batch: list[tuple[EventView, Hits]] = []
        for kind, misc, record in records:
            if not (tap := self._by_host_id.get(_HOST_ID.unpack_from(record)[0])):
                continue  # it has been closed, or this is a throttle's record
            if tap not in counts:
                self._early.append((kind, misc, record))
            elif kind == RecordType.LOST and not host_counts_losses():
                # Second best: it has the losses of all the taps, and the last one is never written.
                batch.append((tap.event, Hits(0, lost=_LOST.unpack_from(record)[0])))
            elif kind == RecordType.SAMPLE:
                hits, cpu_time = tap.sample(record)
                if tap.samples_reads and not self._thread.runner:
                    self._tell(batch)
                    self._thread.meter.credit(cpu_time)
                batch.append((tap.event, hits))
        for tap, totals in counts.items():
            hits = tap.new_up_to(totals)
            if hits.times or hits.lost:
                batch.append((tap.event, hits))
        self._tell(batch)
        if records:
            self.follow()  # an overflow can turn its event off

    def _tell(self, batch: list[tuple[EventView, Hits]]) -> None:
        if batch:
            self._thread.kernel.report_hits(self._thread.task, batch)
            batch.clear()
