"""An event that fills an AUX area, as Intel PT and Arm's SPE do.

While the event is active it has a transaction open, into which padding flows at the event's rate.
The driver says after how many bytes the hardware interrupts. That is the engine's `deadline`: the
transaction ends there with an AUX record, and the next begins. When there is no room for a next
one, the event is disabled until its reader enables it again.
"""

from perffs.abi import constants as c
from perffs.abi.constants import RecordType
from perffs.abi.records import MAX_RECORD
from perffs.kernel.arithmetic import NEVER, ceil_div
from perffs.kernel.event import ACTIVE, UNIT, Event
from perffs.kernel.ring.aux_area import AuxArea, AuxDriver, AuxWindow
from perffs.kernel.ring.output import Output
from perffs.world.task import Cpu


def area_of(event: Event) -> AuxArea | None:
    ring = event.root.ring
    return ring.aux if ring else None


def aux_sample(event: Event, record_size: int) -> bytes:
    """perf_prepare_sample_aux: the latest trace of the group's leader, as far as it fits."""
    area = area_of(event.leader)
    if not (area and area.snapshot and event.leader.tracer and event.leader.state is ACTIVE):
        return b""
    return area.latest(min(event.attr.aux_sample_size, MAX_RECORD - record_size) // 8 * 8)


class Tracer:
    def __init__(self, event: Event, driver: AuxDriver, output: Output, cpu: Cpu) -> None:
        self.event = event
        self.driver = driver
        self.rate = 0
        self.pending_disable = False  # it has run out of room
        self._output = output
        self._cpu = cpu  # where it ran last
        self._announced = False  # PERF_ATTACH_ITRACE
        self._fraction = 0  # of a byte, in parts of UNIT
        self._area: AuxArea | None = None  # while a transaction is open
        self._window = AuxWindow(0)
        self._used = 0

    # Starting and stopping

    def start(self, cpu: Cpu) -> None:
        """perf_log_itrace_start, then pmu->start."""
        self._cpu = cpu
        root, task = self.event.root, self.event.task or cpu.current
        if root.tracer and not root.tracer._announced:
            fields = {"pid": task.pid, "tid": task.tid}
            self._output.emit(root, RecordType.ITRACE_START, 0, fields, cpu.current, cpu)
        self._begin()
        if self._area:
            self._announced = self.driver.announces_once

    def stop(self) -> None:
        """pmu->stop."""
        if self._area:
            self._end(truncated=False)

    # Time

    def deadline(self, now: int) -> int:
        """When the hardware next interrupts."""
        if self.pending_disable:
            return now + 1  # Linux leaves the disabling to an irq_work
        if not self._area or not self.rate or self._window.length == NEVER:
            return NEVER
        return now + ceil_div((self._window.length - self._used) * UNIT - self._fraction, self.rate)

    def advance(self, elapsed: int) -> None:
        length, self._fraction = divmod(self._fraction + self.rate * elapsed, UNIT)
        self.event.history.padding += self._write(length)

    def feed(self, data: bytes, cpu: Cpu) -> int:
        """Write these bytes now, in transactions of their own. Returns how many found room."""
        was_running = self._area is not None
        self.stop()
        self._cpu = cpu
        self._begin()
        taken = self._write(len(data), data)
        self.stop()
        if was_running and not self.pending_disable:
            self._begin()
        return taken

    # Transactions

    def _begin(self) -> None:
        self.pending_disable = False
        area, ring = area_of(self.event), self.event.root.ring
        if area is None or ring is None or area.writer:
            return
        handle = area.begin()
        if handle is None:
            self.pending_disable = True
            ring.wakeups.wake()
            return
        self._area, area.writer = area, self
        self._window, self._used = self.driver.window(handle), 0
        if self._window.skip:  # perf_aux_output_skip
            area.put(self._window.skip)
            area.end()
        if not self._window.length:
            self._end(truncated=True)

    def _write(self, length: int, data: bytes | None = None) -> int:
        done = 0
        while self._area and done < length:
            part = min(length - done, self._window.length - self._used)
            self._area.put(part, data and data[done : done + part])
            self._used += part
            done += part
            if self._used == self._window.length:
                self._end(truncated=self._window.truncates)
                if not self.pending_disable:
                    self._begin()
        return done

    def _end(self, *, truncated: bool) -> None:
        """perf_aux_output_end."""
        area, ring = self._area, self.event.root.ring
        assert area and ring
        self._area = area.writer = None
        self.pending_disable = truncated
        offset, wakes = area.end()
        size = self._window.reported or self._used
        if size or truncated:
            flags = c.AUX_FLAG_TRUNCATED * truncated | c.AUX_FLAG_OVERWRITE * area.snapshot
            fields = {"aux_offset": offset, "aux_size": size, "flags": flags}
            self._output.emit(self.event, RecordType.AUX, 0, fields, self._cpu.current, self._cpu)
        self.event.history.truncations += truncated
        if wakes or truncated:
            ring.wakeups.wake()
