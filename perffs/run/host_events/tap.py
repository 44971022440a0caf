"""An event of the host on one thread, which stands in for one of the program's."""

from __future__ import annotations

import contextlib
import fcntl
import os
import struct
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from perffs.abi import constants as c
from perffs.abi.records import layout_of
from perffs.kernel import EventView, Hits
from perffs.run.host_events.counterpart import Counterpart
from perffs.run.threads import sensors, tripwire
from perffs.world.workload import KERNEL, USER, Location

if TYPE_CHECKING:
    from perffs.run.threads.thread import Thread

_READING = struct.Struct("QQQ")  # the count, time_running, and perhaps the samples lost
_WORD = struct.Struct("Q")


class Totals(NamedTuple):
    value: int = 0
    lost: int = 0


class Tap:
    """Raises OSError if the host refuses it."""

    def __init__(self, event: EventView, counterpart: Counterpart, thread: Thread) -> None:
        self.event = event  # an inherited copy, perhaps
        self.counterpart = counterpart
        self.program = counterpart.program
        self.samples_reads = bool(event.sampling and event.attr.sample_type & c.SAMPLE_READ)
        self.needs_call_stops = False  # its hits must be reported before each call returns
        self._samples_itself = event.sampling and event.hosted and counterpart.is_own(thread.task)
        self._thread = thread
        self._period = self._wanted_period()
        self._state: object = None
        self._stops_thread = False
        self._reported = Totals()
        self._time_running = 0  # at the latest sample
        # The host must start it within the exec, since we hear of that only afterwards.
        attr = counterpart.attr.copy(sample_period=self._period, enable_on_exec=event.awaits_exec)
        if counterpart.is_clock:
            attr.freq = 0
        self._layout = layout_of(attr, sys.byteorder)
        with contextlib.ExitStack() as cleanup:
            self.fd = counterpart.open_tap(attr, thread.task.tid, cleanup)
            (self.host_id,) = _WORD.unpack(fcntl.ioctl(self.fd, c.IOC_ID, bytes(_WORD.size)))
            self.close = cleanup.pop_all().close

    def _wanted_period(self) -> int:
        if self.counterpart.is_clock:
            return self.event.overflow_interval(self._thread.task) or sensors.NEVER_NS
        return self.event.attr.sample_period

    def follow(self) -> None:
        """Take on the event's present state."""
        event, thread = self.event, self._thread
        if (period := self._wanted_period()) != self._period:
            fcntl.ioctl(self.fd, c.IOC_PERIOD, _WORD.pack(period))
            self._period = period
        enabled = event.enabled_since is not None
        # A process that samples itself may look in its ring straight after a hit.
        may_look = self._samples_itself and self.counterpart.event.has_ring
        urgent = enabled and thread.traced and (event.signals_overflows or may_look)
        # A signal would interrupt the call that hit a tracepoint, which would then hit it again.
        self.needs_call_stops = urgent and self.counterpart.is_in_kernel
        stops = urgent and not self.counterpart.is_in_kernel
        if stops and not self._stops_thread:
            tripwire.stop_at_overflows(self.fd, thread)
        elif self._stops_thread and not stops:
            tripwire.stop_no_more(self.fd)
        self._stops_thread = stops
        # The host changes the state by itself at an exec, and when a breakpoint is modified.
        if (state := (enabled, thread.execs, self.counterpart.attr)) != self._state:
            fcntl.ioctl(self.fd, c.IOC_ENABLE if enabled else c.IOC_DISABLE)
            self._state = state

    # What it has seen

    def read(self) -> Totals:
        data = os.read(self.fd, _READING.size)
        value, _, lost = _READING.unpack(data.ljust(_READING.size, b"\0"))
        return Totals(value, lost)

    def new_up_to(self, totals: Totals) -> Hits:
        """What has not been reported of these. A simulated event has its own count."""
        old = self._reported
        new = self._reported = Totals(max(old.value, totals.value), max(old.lost, totals.lost))
        return Hits(new.value - old.value if self.event.hosted else 0, lost=new.lost - old.lost)

    def sample(self, record: bytes) -> tuple[Hits, int]:
        """The hits that end with this sample, and the CPU time since the sample before."""
        fields = self._layout.decode(record)
        values = fields["values"]
        before, self._time_running = self._time_running, values["time_running"]
        period = 0 if self.counterpart.is_clock else fields.get("period", 0)
        hits = self.new_up_to(Totals(values["value"], values.get("lost", 0)))
        hits = hits._replace(sample=self._location(fields), period=period)
        return hits, self._time_running - before

    def _location(self, fields: dict[str, Any]) -> Location:
        thread = self._thread
        time = None
        if thread.system.time.realtime:
            time = min(thread.world.now, max(0, fields["time"] - thread.daemon.origin))
        registers = None
        if values := fields.get("regs_user", {}).get("regs"):
            registers = dict(zip(sensors.REGISTERS, values, strict=True))
        dump = fields.get("stack_user", {})
        location = Location(
            USER,
            fields["ip"],
            user_frames=sensors.without_marks(fields.get("ips", ())),
            time=time,
            registers=registers,
            stack=bytes.fromhex(dump.get("data", ""))[: dump.get("dyn_size", 0)],
            addr=fields["addr"],
            raw=bytes.fromhex(fields.get("raw", "")),
        )
        if fields["misc"] & sensors.CPUMODE_MASK == KERNEL:
            return thread.meter.workload.locations.in_kernel(location)
        return location
