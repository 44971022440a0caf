"""The perf_event interface that the doors call: open, read, the ioctls, poll and close."""

import errno
import select
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from perffs import limits
from perffs.abi import constants as c
from perffs.abi import readformat, record_json
from perffs.abi.attr import Attr
from perffs.abi.readformat import Reading
from perffs.core import emit, opening, output
from perffs.core.event import ACTIVE, ERROR, UNIT, Caller, Event, Notice, Totals
from perffs.core.lifecycle import Lifecycle
from perffs.core.mapping import Rings
from perffs.core.opening import Target
from perffs.core.shared import Shared
from perffs.core.state import CoreState
from perffs.core.watchdog import Watchdog
from perffs.errors import PerfError, invalid
from perffs.text import U64
from perffs.world.task import Cpu, Task


class Core:
    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.world = shared.world
        self.state = CoreState(shared)
        self.pmus = self.state.pmus
        self.rings = Rings(self.state)
        self.lifecycle = Lifecycle(self.state, self._end_measurement)
        self.watchdog = Watchdog(self.state)
        self.world.observers += [self.lifecycle, self.watchdog]
        # With --step: advances the clock by one measurement.
        self.step: Callable[[], None] | None = None

    # Opening and closing

    def check_attr(self, attr: Attr, caller: Caller) -> None:
        opening.check_attr(self.shared, attr, caller)

    @contextmanager
    def opening(
        self, attr: Attr, target: Target, leader: Event | None, caller: Caller
    ) -> Iterator[Event]:
        """The rest of perf_event_open, after `check_attr`.

        The body may name the event and give it a ring. If it fails, nothing has changed.
        """
        event = opening.prepare(self.state, attr, target, leader, caller)
        try:
            yield event
        except BaseException:
            self.rings.forget(event)
            raise
        self.state.touch_event(event)
        self.state.install(event, enabled=not attr.disabled)

    def check_inheritance(self, parent: Task) -> None:
        """Linux fails a fork for which it cannot copy the events."""
        context = self.state.contexts.get(parent)
        copies = sum(event.leader.attr.inherit for event in context.events) if context else 0
        limits.check(self.shared.stats.events + copies, limits.EVENTS, "events", errno.ENOMEM)

    def close(self, event: Event) -> None:
        self.state.touch_event(event)
        self.rings.forget(event)
        for copy in event.family():
            self.state.detach(copy)
            copy.pmu.closed(copy)
            self.shared.stats.events -= 1
        event.children.clear()
        event.notify(Notice.WAKEUP)

    # --step

    def _end_measurement(self, event: Event, since: int = -1) -> None:
        """Let one step pass, unless the clock has moved since the measurement began."""
        if self.step and event.enabled:
            began = max(since, event.enabled_at, event.leader.enabled_at)
            if began == self.world.now:
                self.step()

    # Reading

    def totals(self, event: Event) -> Totals:
        """A look that leaves no trace, unlike a read."""
        self.state.sync_event(event)
        event.pmu.update(event, commit=False)
        return event.totals()

    def truth(self, event: Event) -> int:
        return self.totals(event).truth // UNIT & U64

    def read(self, event: Event, *, group: bool = False) -> list[Reading]:
        """The event's reading, or its whole group's."""
        if self.shared.faults.rules:
            self.shared.faults.check("read", event.pmu.name)
        if self.step:
            self._end_measurement(event, event.read_at)
        self.state.sync_event(event)
        readings = []
        for member in event.group() if group else (event,):
            member.read_at = self.world.now
            if member.pmu.self_counting:
                member.pmu.update(member, commit=True)
            readings.append(member.reading(copies=True))
        return readings

    def read_bytes(self, event: Event, room: int = U64) -> bytes:
        """read(2) with a buffer of this size."""
        read_format = event.attr.read_format
        self.state.sync_event(event)
        if event.state is ERROR:
            return b""
        needed = readformat.read_size(read_format, len(event.leader.siblings) + 1)
        if room < needed:
            raise PerfError(errno.ENOSPC, f"this read_format needs {needed} bytes, not {room}")
        group = bool(read_format & c.FORMAT_GROUP)
        readings = self.read(event, group=group)
        sources = readformat.word_sources(read_format, len(readings))
        words = [readings[member][index] & U64 for member, index in sources]
        return event.layout.pack_words([len(readings), *words] if group else words)

    def poll(self, event: Event) -> int:
        """As in the kernel, this consumes the wake-up that it reports."""
        self.state.sync_event(event)
        if event.hung_up or event.ring is None:
            return select.POLLHUP
        ready, event.ring.ready = event.ring.ready, False
        return select.POLLIN if ready else 0

    # The ioctls

    def _ioctl(self, event: Event) -> None:
        self.shared.faults.check("ioctl", event.pmu.name)
        self.state.touch_event(event)

    def _each(self, event: Event, group: bool) -> Iterator[Event]:
        for member in event.group() if group else [event]:
            yield from member.family()

    def enable(self, event: Event, *, group: bool = False) -> None:
        self._ioctl(event)
        for one in self._each(event, group):
            self.state.enable(one)

    def disable(self, event: Event, *, group: bool = False) -> None:
        self._ioctl(event)
        self._end_measurement(event.leader if group else event)
        self.state.touch_event(event)
        for one in self._each(event, group):
            self.state.disable(one)

    def reset(self, event: Event, *, group: bool = False) -> None:
        self._ioctl(event)
        for one in self._each(event, group):
            one.pmu.reset(one)
            one.settle()
            one.count = one.truth = 0
            if one.mappings and one.ring:
                one.ring.update_user_page(one)

    def refresh(self, event: Event, overflows: int) -> None:
        self._ioctl(event)
        if event.attr.inherit or not event.sampler:
            raise invalid("only a sampling event without inherit can be refreshed")
        event.sampler.budget = max(0, event.sampler.budget + overflows)
        self.state.enable(event)

    def set_period(self, event: Event, value: int) -> None:
        self._ioctl(event)
        if not event.sampler:
            raise invalid("a counting event has no period to change")
        if not value:
            raise invalid("a sample period cannot be 0")
        opening.check_period(self.shared, event.attr, value)
        value = event.pmu.checked_period(event, value)
        event.attr.sample_period = value
        event.sampler.change_period(value)
        if event.state is ACTIVE:
            self.state.scheduler_of(event).unthrottle(event.sampler)

    def set_output(self, event: Event, target: Event | None) -> None:
        self._ioctl(event)
        self.rings.set_output(event, target)

    def pause_output(self, event: Event, paused: bool) -> None:
        self._ioctl(event)
        if not event.ring or not event.ring.size:
            raise invalid("the event has no data pages to pause")
        event.ring.paused = paused

    def emit_sideband(self, event: Event, tid: int, flags: int, caller: Caller, cpu: Cpu) -> None:
        self._ioctl(event)
        emit.emit_sideband(self.state, event, tid, flags, caller, cpu)

    def inject(self, event: Event, line: str) -> None:
        """Write a record that is given as a line of JSON."""
        self.state.sync_event(event)
        cpu = self.state.cpu_of(event)
        task = event.task or cpu.current
        context = output.sample_id(event, task, cpu, cpu.time.ns)
        context["period"] = event.sampler.reported_period if event.sampler else 0
        record = record_json.from_line(event.layout, line, context)
        if not output.write(self.shared, event, record, task, cpu, cpu.time.ns):
            raise emit.no_space(event, "injected")
        assert event.ring is not None
        if (fields := event.layout.decode(record))["type"] == "SAMPLE":
            sampled = self.world.tasks.get(fields.get("tid", task.tid), task)
            event.ring.note_samples(event, sampled, fields.get("time", 0), 1)
