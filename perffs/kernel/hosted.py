"""Events whose hits the host finds: its tracepoints, breakpoints and probes, and BPF programs.

Such an event has no rate. A door watches the real thread, and reports what the host counted and
when it overflowed. Whether that counts, and where the sample goes, is decided here.
"""

from __future__ import annotations

import errno
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, Protocol

from perffs.abi.attr import Attr
from perffs.errors import PerfError
from perffs.kernel.event import ACTIVE, UNIT, Event
from perffs.kernel.sampling.delivery import lose
from perffs.kernel.sampling.sampler import Run, Sampler
from perffs.world.task import Task
from perffs.world.workload import Location

if TYPE_CHECKING:
    from perffs.kernel.core import Core
    from perffs.kernel.views import EventView


class Host(Protocol):
    """What a caller can have the host do to its half of an event. Each raises the host's errno."""

    def set_filter(self, event_id: int, text: bytes) -> None: ...

    def modify_breakpoint(self, event_id: int, attr: Attr) -> None: ...

    def query_bpf(self, event_id: int, address: int) -> None: ...

    def attach_bpf(self, event: EventView, fd: int) -> object: ...


class Hits(NamedTuple):
    times: int
    sample: Location | None = None  # if the last of them overflowed
    period: int = 0  # that the sample reports, if not the event's own
    lost: int = 0  # samples that came too fast to be reported


def needs_host(code: int, lack: str, rule: str | None = None) -> PerfError:
    reason = f"{lack}; a program gets the host's with perffs run --host-events"
    return PerfError(code, reason, rule=rule, option="--host-events")


class BpfOutput(PerfError):
    """The refusal of a bpf-output event that has passed the checks before its PMU's.

    Only the host's own event can go in a BPF map, so a door that has a `Host` opens that instead.
    """

    def __init__(self, event: Event) -> None:
        refusal = needs_host(errno.ENOENT, "bpf-output is not simulated")
        super().__init__(refusal.code, refusal.reason, option=refusal.option)
        self.event = event


def report(core: Core, task: Task, reports: Iterable[tuple[Event, Hits]]) -> None:
    """perf_tp_event and perf_bp_event."""
    engine = core.time.engines[task.cpu.index]
    with core.stretches.borrow_cpu(task):
        for event, hits in reports:
            event.credit(hits.times * UNIT)
            if event.state is not ACTIVE or core.faults.would_fire("overflow", event):
                continue
            if hits.lost:
                lose(event, hits.lost)
            if hits.sample and event.sampler:
                engine.overflow_now([_overflow(event.sampler, hits.period)], task, hits.sample)


def _overflow(sampler: Sampler, period: int) -> Run:
    """__perf_event_overflow. The host has done the throttling, and has moved the period."""
    run = Run(sampler, 1, 0, 0)
    run.period = period or run.period
    sampler.overflows += 1
    if sampler.budget:
        sampler.budget -= 1
        run.last = not sampler.budget
    return run
