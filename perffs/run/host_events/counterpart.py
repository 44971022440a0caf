"""The host's half of one of the program's events."""

from __future__ import annotations

import contextlib
import fcntl
import os
import struct
import sys
import time
from collections.abc import Callable
from functools import cache, partial

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.names import CLOCKS
from perffs.config.host_events import host_cpus
from perffs.host.arch import HOST
from perffs.kernel import EventView
from perffs.run.host_events.bpf import BpfProgram
from perffs.run.host_events.privileges import Privileges
from perffs.run.threads import sensors
from perffs.world.task import Task

CLOCK = Attr(type=c.TYPE_SOFTWARE, config=sensors.TASK_CLOCK)
DUMMY = Attr(type=c.TYPE_SOFTWARE, config=sensors.DUMMY, exclude_kernel=1, exclude_hv=1)
_ALWAYS_SAMPLED = c.SAMPLE_IDENTIFIER | c.SAMPLE_IP | c.SAMPLE_TIME | c.SAMPLE_ADDR | c.SAMPLE_READ
# PERIOD is among these since it changes when a software event overflows: see perf_swevent_event.
_SAMPLED_ON_DEMAND = c.SAMPLE_PERIOD | c.SAMPLE_RAW | c.SAMPLE_CALLCHAIN | c.SAMPLE_STACK_USER


class Counterpart:
    """It has what the taps have in common, and an anchor.

    The anchor is a disabled event of the host. It has the target of the program's
    event, so the host judges it, and its filter and BPF program, as it would the program's own.
    """

    def __init__(self, event: EventView, privileges: Privileges) -> None:
        self.event = event
        self.opener: Task | None = None
        self.privileges = privileges
        self.program: BpfProgram | None = None
        self.taps: dict[int, Attr] = {}  # by descriptor
        self._filter: bytes | None = None
        self._anchor: int | None = None
        self._resources = contextlib.ExitStack()
        attr = event.attr
        is_occurrence = attr.type == c.TYPE_SOFTWARE and event.source not in CLOCKS
        self.is_clock = not event.hosted and not is_occurrence
        self.is_breakpoint = attr.type == c.TYPE_BREAKPOINT
        self.is_tracing = event.hosted and not self.is_breakpoint  # perf_event_is_tracing
        self.is_probe = self.is_tracing and attr.type != c.TYPE_TRACEPOINT
        self.is_in_kernel = event.pmu in ("tracepoint", "kprobe")
        # It must also go off while no thread runs, so the anchor does the work, and has no taps.
        self.is_timer = event.source == "cpu-clock" and not (
            event.task or event.cgroup or event.asked_for_frequency
        )
        self.attr = _for_the_host(attr, CLOCK if self.is_clock and not self.is_timer else attr)
        self._timer_period = 0  # while it runs

    def is_own(self, task: Task) -> bool:
        """Whether the task's own process opened the event on one of its threads."""
        opener = self.opener
        return bool(self.event.task and opener and opener.memory is task.memory)

    def close(self) -> None:
        self._forget_program()
        self._resources.close()

    def keep(self, release: Callable[[], object]) -> None:
        """Until it is closed."""
        self._resources.callback(release)

    # Events of the host

    def open_on_target(self, attr: Attr) -> int:
        """A disabled event with the program's target."""
        task = self.event.task
        tid, cpu = (task.tid, -1) if task else (-1, cpu_of_the_host(self.event.cpu))
        attr = attr.copy(inherit=self.event.attr.inherit)
        attr.sample_type &= ~c.SAMPLE_READ  # which older kernels cannot inherit
        return self.privileges.call(partial(sensors.open_event, attr, tid, cpu))

    @property
    def anchor(self) -> int:
        """Where it only has to judge a BPF program, it is a clock, which takes no register."""
        if self._anchor is None:
            itself = self.is_tracing or self.is_timer
            attr = self.attr if itself else _for_the_host(self.attr, CLOCK)
            self._anchor = self.open_on_target(attr)
            self.keep(partial(os.close, self._anchor))
        return self._anchor

    def open_tap(self, attr: Attr, tid: int, cleanup: contextlib.ExitStack) -> int:
        fd = self.privileges.call(partial(sensors.open_event, attr, tid))
        cleanup.callback(os.close, fd)
        self.taps[fd] = attr
        cleanup.callback(self.taps.pop, fd)
        if self._filter is not None:
            fcntl.ioctl(fd, c.IOC_SET_FILTER, bytearray(self._filter))
        # A tracepoint's program belongs to the tracepoint, so the anchor's holds for the taps too.
        if self.program and not self.is_tracing:
            link = self.privileges.call(partial(self.program.attach, fd))
            if link is not None:
                cleanup.callback(os.close, link)
        return fd

    # What the program changes

    def follow(self) -> None:
        """Run a timer while its event is enabled, if the host has its CPU."""
        if not self.is_timer or not self.program:
            return
        period = 0 if self.event.enabled_since is None else self.event.attr.sample_period
        if period == self._timer_period or cpu_of_the_host(self.event.cpu) != self.event.cpu:
            return
        if period:
            fcntl.ioctl(self.anchor, c.IOC_PERIOD, struct.pack("Q", period))
        fcntl.ioctl(self.anchor, c.IOC_ENABLE if period else c.IOC_DISABLE)
        self._timer_period = period

    def set_filter(self, text: bytes) -> None:
        text += b"\0"
        for fd in (self.anchor, *self.taps):
            fcntl.ioctl(fd, c.IOC_SET_FILTER, bytearray(text))
        self._filter = text

    def modify_breakpoint(self, new: Attr) -> None:
        place = {"bp_type": new.bp_type, "config1": new.config1, "config2": new.config2}
        if not self.taps:
            os.close(self.open_on_target(self.attr.copy(**place)))
        for fd, attr in self.taps.items():
            packed = bytearray(attr.copy(**place).pack(sys.byteorder))
            self.privileges.call(partial(fcntl.ioctl, fd, c.IOC_MODIFY_ATTRIBUTES, packed))
        self.attr = self.attr.copy(**place)

    def attach(self, program: BpfProgram, privileges: Privileges) -> int | None:
        """Takes over the program's descriptor. Returns that of the link, if one was asked for."""
        try:
            link = privileges.call(partial(program.attach, self.anchor))
        except OSError:
            os.close(program.fd)
            raise
        self._forget_program()
        self.program = program
        self.follow()
        return link

    def link_has_closed(self) -> bool:
        """Nothing announces that, but the anchor then takes a program again."""
        if not self.program or self.program.cookie is None or self.is_tracing:
            return False
        try:
            link = self.privileges.call(partial(self.program.attach, self.anchor))
        except OSError:
            return False
        assert link is not None
        os.close(link)
        self._forget_program()
        return True

    def _forget_program(self) -> None:
        if self.program:
            os.close(self.program.fd)
        self.program = None


def cpu_of_the_host(cpu: int) -> int:
    """The one with this number, or else any."""
    online = host_cpus("online")
    return cpu if cpu in online else online[0]


@cache
def host_counts_losses() -> bool:
    """Whether it has PERF_FORMAT_LOST, from Linux 6.0."""
    try:
        os.close(sensors.open_event(DUMMY.copy(read_format=c.FORMAT_LOST), 0))
    except OSError:
        return False
    return True


def _for_the_host(given: Attr, counted: Attr) -> Attr:
    """An event that counts what `counted` does, and samples what `given` needs from the host."""
    attr = Attr(
        type=counted.type,
        config=counted.config,
        config1=counted.config1,
        config2=counted.config2,
        bp_type=counted.bp_type,
        sample_period=given.sample_period,
        freq=given.freq,
        sample_type=_ALWAYS_SAMPLED | given.sample_type & _SAMPLED_ON_DEMAND,
        sample_stack_user=given.sample_stack_user,
        read_format=c.FORMAT_TOTAL_TIME_RUNNING,
        disabled=1,
        exclude_user=given.exclude_user,
        exclude_kernel=given.exclude_kernel,
        exclude_hv=given.exclude_hv,
        exclude_callchain_kernel=1,
        use_clockid=1,
        clockid=time.CLOCK_MONOTONIC,
    )
    if host_counts_losses():
        attr.read_format |= c.FORMAT_LOST
    if given.sample_type & (c.SAMPLE_REGS_USER | c.SAMPLE_REGS_INTR):
        attr.sample_type |= c.SAMPLE_REGS_USER
        attr.sample_regs_user = HOST.sampled_registers
    return attr
