"""_perf_ioctl: the requests on an event."""

import errno
import struct
from collections.abc import Callable, Iterator
from contextlib import nullcontext

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.words import as_int
from perffs.errors import PerfError
from perffs.kernel.caller import (
    Caller,
    copy_to_user,
    event_of_fd,
    get_user,
    perfmon_capable,
    strndup_user,
)
from perffs.kernel.core import Core
from perffs.kernel.event import ACTIVE, Event
from perffs.kernel.hosted import Host, needs_host
from perffs.kernel.sideband.emit import emit_sideband
from perffs.kernel.syscalls.attr import check_attr, fetch_attr
from perffs.kernel.syscalls.open import check_period
from perffs.kernel.views import EventView
from perffs.text import U64

_ARGUMENT = "the ioctl's argument"
_MODIFIABLE = ("config1", "config2", "bp_type", "disabled", "sig_data")  # of a breakpoint


class Ioctl:
    """One call. Each request fetches its argument, passes `_begin`, and then acts."""

    def __init__(self, core: Core, event: Event, caller: Caller, argument: int) -> None:
        self._core = core
        self._event = event
        self._caller = caller
        self._argument = argument
        self._name = ""  # of the request

    def run(self, request: int) -> None:
        if request not in _REQUESTS:
            reason = f"{request:#x} is not an ioctl of perf events"
            raise PerfError(errno.ENOTTY, reason, rule="_perf_ioctl")
        self._name, release = c.IOCTL_NAMES[request], self._core.release
        if self._name in release.lacks("ioctl"):
            reason = f"Linux {release.name} does not have the ioctl {self._name}"
            raise PerfError(errno.ENOTTY, reason, rule="_perf_ioctl")
        _REQUESTS[request](self)

    def _fetch(self, layout: str) -> tuple[int, ...]:
        return get_user(self._caller.memory, self._argument, layout, _ARGUMENT)

    def _begin(self, new_attr: Attr | None = None) -> None:
        """A fault's condition sees the attr as the request would leave it."""
        event = self._event
        self._core.faults.check("ioctl", event.pmu.name, new_attr or event.attr, self._name)

    def _each(self) -> Iterator[Event]:
        """perf_event_for_each: the event or its whole group, each with its inherited copies."""
        whole_group = self._argument & c.IOC_FLAG_GROUP
        for member in self._event.group() if whole_group else [self._event]:
            yield from member.family()

    # Counting

    def enable(self) -> None:
        self._begin()
        for event in self._each():
            self._core.membership.enable(event)

    def disable(self) -> None:
        self._begin()
        for event in self._each():
            self._core.membership.disable(event)

    def reset(self) -> None:
        """_perf_event_reset: the times stay, and so do the counts of copies that have exited."""
        self._begin()
        for event in self._each():
            event.pmu.reset(event)
            event.settle()
            if event.user_counter:
                event.user_counter.before_reset()
            event.tally.count = event.tally.truth = 0
            event.update_user_page()

    def id(self) -> None:
        self._begin()
        data = struct.pack("Q", self._event.id)
        copy_to_user(self._caller.memory, self._argument, data, "the id")

    # Sampling

    def refresh(self) -> None:
        self._begin()
        event = self._event
        if event.attr.inherit or not event.sampler:
            reason = "only a sampling event without inherit can be refreshed"
            raise PerfError(errno.EINVAL, reason, rule="_perf_event_refresh")
        event.sampler.budget = max(0, event.sampler.budget + as_int(self._argument))
        self._core.membership.enable(event)

    def period(self) -> None:
        (value,) = self._fetch("Q")
        self._begin(self._event.attr.copy(sample_period=value))
        event, rule = self._event, "_perf_event_period"
        if not event.sampler:
            raise PerfError(errno.EINVAL, "a counting event has no period to change", rule=rule)
        if not value:
            raise PerfError(errno.EINVAL, "a sample period cannot be 0", rule=rule)
        check_period(self._core, event.attr, value, rule)
        value = event.pmu.checked_period(event, value)
        event.attr.sample_period = value
        if not self._core.release.has("period.immediate"):
            event.sampler.change_period_later(value)
            return
        event.sampler.change_period(value)
        if event.state is ACTIVE:
            self._core.time.scheduler_of(event).restart(event.sampler)

    # The ring

    def set_output(self) -> None:
        # All 64 bits are compared, so a C int of -1 in half of a register is a bad descriptor.
        target = None
        if self._argument & U64 != U64:
            target = event_of_fd(self._caller, as_int(self._argument), "the output")
        self._begin()
        self._core.rings.set_output(self._event, target)

    def pause_output(self) -> None:
        """rb_toggle_paused."""
        self._begin()
        ring = self._event.ring
        if not ring or not ring.size:
            reason = "the event has no data pages to pause"
            raise PerfError(errno.EINVAL, reason, rule="_perf_ioctl")
        ring.paused = bool(self._argument)

    def emit_sideband(self) -> None:
        pid, flags = self._fetch("II")
        self._begin()
        core, caller = self._core, self._caller
        borrower = caller.task if caller.out_of_turn else None
        with core.stretches.borrow_cpu(borrower) if borrower else nullcontext():
            emit_sideband(core, self._event, caller, pid, flags)

    # Requests for tracepoints, breakpoints and BPF

    def set_filter(self) -> None:
        page_size = self._caller.page_size or self._core.world.machine.page_size
        text = strndup_user(self._caller.memory, self._argument, page_size, "the filter")
        self._begin()
        if host := self._tracing_host():
            host.set_filter(self._event.id, text)
        else:
            self._event.pmu.set_filter(self._event, text.decode(errors="replace"))

    def _tracing_host(self) -> Host | None:
        """perf_event_is_tracing, for an event of the host."""
        event = self._event
        is_tracing = event.pmu.hosted and event.attr.type != c.TYPE_BREAKPOINT
        return self._caller.host if is_tracing else None

    def set_bpf(self) -> None:
        fd = as_int(self._argument)
        if not self._caller.is_open(fd):
            raise PerfError(errno.EBADF, f"descriptor {fd} is not open", rule="bpf_prog_get")
        self._begin()
        if not (host := self._caller.host):
            raise needs_host(errno.EINVAL, "BPF is not simulated", "bpf_prog_get")
        host.attach_bpf(EventView(self._core, self._event), fd)

    def query_bpf(self) -> None:
        self._begin()
        rule = "perf_event_query_prog_array"
        if not perfmon_capable(self._caller, self._core.release):
            raise PerfError(errno.EPERM, "QUERY_BPF needs CAP_PERFMON", rule=rule)
        if not (host := self._tracing_host()):
            raise PerfError(errno.EINVAL, "QUERY_BPF is for the host's tracepoints", rule=rule)
        host.query_bpf(self._event.id, self._argument)

    def modify_attributes(self) -> None:
        rule, event, host = "perf_event_modify_attr", self._event, self._caller.host
        new = fetch_attr(self._core, self._caller, self._argument)
        check_attr(self._core, self._caller, new)
        self._begin(new)
        if new.type != event.attr.type:
            raise PerfError(errno.EINVAL, "an event's type cannot be modified", rule=rule)
        if new.type != c.TYPE_BREAKPOINT or not host:
            raise PerfError(errno.EOPNOTSUPP, "only a breakpoint can be modified", rule=rule)
        changes = {name: getattr(new, name) for name in _MODIFIABLE}
        if event.attr.copy(**changes) != new:
            reason = "only a breakpoint's address, length, type, disabled and sig_data can change"
            raise PerfError(errno.EINVAL, reason, rule="modify_user_hw_breakpoint_check")
        host.modify_breakpoint(event.id, new)
        for name, value in changes.items():
            setattr(event.attr, name, value)
        membership = self._core.membership
        switch = membership.disable if new.disabled else membership.enable
        for copy in event.family():
            switch(copy)


_REQUESTS: dict[int, Callable[[Ioctl], None]] = {
    c.IOC_ENABLE: Ioctl.enable,
    c.IOC_DISABLE: Ioctl.disable,
    c.IOC_RESET: Ioctl.reset,
    c.IOC_ID: Ioctl.id,
    c.IOC_REFRESH: Ioctl.refresh,
    c.IOC_PERIOD: Ioctl.period,
    c.IOC_SET_OUTPUT: Ioctl.set_output,
    c.IOC_PAUSE_OUTPUT: Ioctl.pause_output,
    c.IOC_EMIT_SIDEBAND: Ioctl.emit_sideband,
    c.IOC_EMIT_SIDEBAND_32: Ioctl.emit_sideband,
    c.IOC_SET_FILTER: Ioctl.set_filter,
    c.IOC_SET_BPF: Ioctl.set_bpf,
    c.IOC_QUERY_BPF: Ioctl.query_bpf,
    c.IOC_MODIFY_ATTRIBUTES: Ioctl.modify_attributes,
}
