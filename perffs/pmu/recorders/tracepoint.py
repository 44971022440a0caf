"""The tracepoint PMU, for the scheduler's tracepoints in simulated tasks, and its tracefs."""

import errno
from dataclasses import dataclass
from functools import partial

from perffs.abi import constants as c
from perffs.abi import tracepoints as tp
from perffs.abi.attr import Attr
from perffs.abi.syntax import PmuStrings
from perffs.config.pmus import PmuSpec
from perffs.errors import PerfError, invalid
from perffs.kernel.driver import Event, Overflow, Platform
from perffs.pmu.base import DeviceFile, Driver
from perffs.pmu.recorders.tracepoint_filter import Filter, parse_filter
from perffs.world.task import Task

_TRACEFS = "sys/kernel/tracing"


@dataclass
class Hook:
    """An event and its inherited copies share one."""

    tracepoint: tp.Tracepoint
    filter: Filter | None = None


class TracepointPmu(Driver):
    software = True
    unlimited = True
    traces_scheduler = True

    def __init__(self, spec: PmuSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        if self.type != c.TYPE_TRACEPOINT:
            raise invalid(f"the tracepoint PMU needs type = {c.TYPE_TRACEPOINT}")

    def source(self, attr: Attr) -> str:
        if attr.config not in tp.BY_ID:
            reason = f"no tracepoint has the id {attr.config}; see {_TRACEFS}/events"
            raise invalid(reason, rule="perf_trace_init")
        return tp.BY_ID[attr.config].full_name

    def event_init(self, event: Event[Hook]) -> None:
        """perf_tp_event_init."""
        self.refuse_branch_stack(event.attr)
        event.source = self.source(event.attr)
        if event.task and event.task.real:
            reason = f"{event.task} is real, and only simulated tasks fire these tracepoints"
            raise PerfError(errno.EOPNOTSUPP, reason, option="--host-events")
        event.hw = Hook(tp.BY_ID[event.attr.config])

    def overflow(self, event: Event[Hook]) -> Overflow:
        return Overflow.OCCURRENCE

    def rate(self, event: Event[Hook], task: Task) -> int:
        return 0

    def set_filter(self, event: Event[Hook], text: str) -> None:
        if event.hw.filter:
            reason = "the event already has a filter"
            raise PerfError(errno.EEXIST, reason, rule="ftrace_profile_set_filter")
        event.hw.filter = parse_filter(text, event.hw.tracepoint)

    def passes_filter(self, event: Event[Hook], values: tp.Values) -> bool:
        return event.hw.filter is None or event.hw.filter(values)

    def strings(self) -> PmuStrings:
        ids = {one.full_name: one.id for one in tp.BY_ID.values()}
        return super().strings()._replace(tracepoints=ids)

    def files(self) -> dict[str, DeviceFile]:
        texts = {
            "available_events": "".join(f"{one.full_name}\n" for one in tp.BY_ID.values()),
            "events/header_page": tp.header_page(self.world.machine.page_size),
            "events/header_event": tp.HEADER_EVENT,
            f"events/ftrace/{tp.BPRINT.name}/format": tp.BPRINT.format(),
        }
        for one in tp.BY_ID.values():
            texts[f"events/{tp.SYSTEM}/{one.name}/id"] = f"{one.id}\n"
            texts[f"events/{tp.SYSTEM}/{one.name}/format"] = one.format()
        return {
            f"{_TRACEFS}/{path}": DeviceFile(partial(str, text)) for path, text in texts.items()
        }
