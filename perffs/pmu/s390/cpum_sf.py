"""The s390 sampling facility: one sampler of cycles on each CPU, with one owner for them all."""

import errno
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.syntax import PmuStrings
from perffs.config.pmus import CpumSfSpec
from perffs.errors import PerfError, invalid
from perffs.kernel.driver import UNIT, Event, Platform, not_mine
from perffs.pmu.base import DeviceFile, unsupported
from perffs.pmu.s390.cpumf import Facility
from perffs.text import ONE, key_values, parse_int
from perffs.world.task import Cpu, Task
from perffs.world.workload import NO_STACK, Location, Modes

BASIC, DIAGNOSTIC = 0xB0000, 0xBD000
DIAGNOSTIC_ALIAS = "SF_CYCLES_BASIC_DIAG"
_BASIC_BYTES = 32
_US_PER_S = 10**6
_NEEDS_A_STACK = c.SAMPLE_CALLCHAIN | c.SAMPLE_STACK_USER | c.SAMPLE_REGS_USER | c.SAMPLE_REGS_INTR
# Illustrative addresses: the driver's own, and CPU 0's table and first entry.
_DRIVER, _TABLE, _ENTRY, _BUFFER_STRIDE = 0x11A2C4, 0x7F3C1000, 0x7F3C2040, 0x10000


def is_for_sampler(attr: Attr) -> bool:
    if attr.type == c.TYPE_HARDWARE:
        return attr.config == 0 and bool(attr.sample_period)
    return attr.type != c.TYPE_HW_CACHE and attr.config in (BASIC, DIAGNOSTIC)


def _is_diagnostic(event: Event) -> bool:
    return event.attr.config == DIAGNOSTIC


class Sampling(NamedTuple):
    by_frequency: bool  # it was opened with one, so PERF_EVENT_IOC_PERIOD takes one too


class CpumSfPmu(Facility):
    spec: CpumSfSpec
    counter_total = 2

    def __init__(self, spec: CpumSfSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        if spec.min_rate > spec.max_rate:
            raise invalid("min_rate is above max_rate")
        self.owner: int | None = None
        # The open events, each with its count when its interval last changed.
        self._events: dict[Event[Sampling], int] = {}

    def strings(self) -> PmuStrings:
        hidden = DIAGNOSTIC_ALIAS if self.modern and not self.spec.diagnostic else None
        events = {name: terms for name, terms in self.spec.events.items() if name != hidden}
        return super().strings()._replace(events=events)

    def source(self, attr: Attr) -> str:
        if not is_for_sampler(attr):
            raise not_mine(f"{self.name} only samples cycles, as {BASIC:#x} or {DIAGNOSTIC:#x}")
        return "cycles"

    def event_init(self, event: Event[Sampling]) -> None:
        """cpumsf_pmu_event_init and __hw_perf_event_init."""
        attr, spec, rule = event.attr, self.spec, "__hw_perf_event_init"
        self.refuse_branch_stack(attr)
        if self.modern and attr.sample_type & _NEEDS_A_STACK:
            reason = f"an entry of {self.name} holds no callchain, registers or stack"
            raise unsupported(f"{reason}; sample cpu-clock instead", "cpumsf_pmu_event_init")
        event.source = self.source(attr)
        if not self.modern:
            if event.cpu != -1 and not self.world.cpus[event.cpu].online:
                raise PerfError(errno.ENODEV, f"CPU {event.cpu} is offline")
            if not self._events:
                self._check_free()
        if not spec.basic:
            raise not_mine("basic sampling is not authorized")
        if self.modern and not spec.available:
            raise PerfError(errno.EBUSY, "sampling is temporarily not available", rule=rule)
        if _is_diagnostic(event) and not spec.diagnostic:
            raise PerfError(errno.EPERM, "diagnostic sampling is not authorized", rule=rule)
        event.hw = Sampling(by_frequency=bool(attr.freq))
        attr.sample_period = self._interval(attr.sample_period, frequency=event.hw.by_frequency)
        attr.freq = attr.exclude_hv = attr.exclude_idle = 0

    def _interval(self, value: int, *, frequency: bool) -> int:
        """getrate: the cycles between two samples, for a period or a frequency."""
        spec = self.spec
        if frequency and not value:
            raise invalid("a frequency cannot be 0", rule="__hw_perf_event_init_rate")
        wanted = _US_PER_S // value * spec.cpu_speed if frequency else value
        interval = min(max(wanted, spec.min_rate), spec.max_rate)
        hertz = _US_PER_S * spec.cpu_speed // interval
        ceiling = self.platform.sysctls.perf_event_max_sample_rate
        if not frequency and hertz > ceiling:
            raise invalid(
                f"an interval of {interval} cycles is {hertz} Hz,"
                f" above perf_event_max_sample_rate, {ceiling}",
                rule="getrate",
            )
        return interval

    def checked_period(self, event: Event[Sampling], value: int) -> int:
        """cpumsf_pmu_check_period."""
        interval = self._interval(value, frequency=event.hw.by_frequency)
        event.settle()
        self._events[event] = event.tally.count = self.value(event)
        return interval

    # The one owner

    def _check_free(self) -> None:
        if self.owner is not None:
            held = f"sampling facility is already reserved by {self.owner:016x}"
            self.world.log(f"perf: The {held}")
            raise PerfError(errno.EBUSY, f"the {held}")

    def _reserve(self, text: str) -> None:
        address = parse_int(text, "the owner's address", 1)
        self._check_free()
        self.owner = address

    def _release(self, _: str = "") -> None:
        if self.owner is None:
            self.world.log("perf: The sampling facility is released, but was not reserved")
        self.owner = None

    def opened(self, event: Event[Sampling]) -> None:
        if not self._events:
            self.owner = _DRIVER
        self._events[event] = 0

    def closed(self, event: Event[Sampling]) -> None:
        del self._events[event]
        if not self._events:
            self._release()

    # Placing and counting

    def obstacle(self, event: Event[Sampling]) -> str | None:
        if self.modern and _is_diagnostic(event):
            return (
                "diagnostic sampling runs only with an AUX area, and that of s390 is not simulated"
            )
        return None

    def fits(self, events: Sequence[Event[Sampling]]) -> bool:
        return len(events) <= 1

    def add(self, events: Sequence[Event[Sampling]], cpu: Cpu) -> bool:
        if not self.fits([*self.placed(cpu), *events]) or any(map(self.obstacle, events)):
            return False
        for event in events:
            event.counter = "sampler"
        return super().add(events, cpu)

    def modes(self, attr: Attr) -> Modes:
        return (*super().modes(attr), NO_STACK)

    def rate(self, event: Event[Sampling], task: Task) -> int:
        """The count includes the samples that the exclude bits drop."""
        return self.task_rate(event, task) * ONE

    def sample_rate(self, event: Event[Sampling], task: Task) -> int:
        return super().rate(event, task)

    def reset(self, event: Event[Sampling]) -> None:
        self._events[event] = 0

    def value(self, event: Event[Sampling]) -> int:
        """The count rises only with each sample, by one whole interval."""
        counted = event.tally.count - self._events.get(event, 0)
        return event.tally.count - counted % (event.attr.sample_period * UNIT)

    def sample_fields(
        self, event: Event[Sampling], task: Task, location: Location
    ) -> Mapping[str, object]:
        if not _is_diagnostic(event):
            return {}
        return {"raw": bytes(_BASIC_BYTES + self.spec.diagnostic_size).hex()}

    # Showing

    def _state(self) -> str:
        owner = "-" if self.owner is None else f"{self.owner:#x}"
        return key_values({"owner": owner, "events": len(self._events)})

    def files(self) -> Mapping[str, DeviceFile]:
        files = {
            f"hw/{self.name}/owner": DeviceFile(self._state),
            "sys/module/kernel/parameters/cpum_sfb_size": DeviceFile(lambda: "15,8176\n"),
        }
        if not self.modern:
            files[f"hw/{self.name}/ctl/reserve"] = DeviceFile(store=self._reserve)
            files[f"hw/{self.name}/ctl/release"] = DeviceFile(store=self._release)
        return files

    def service_level(self) -> list[str]:
        """sl_print_sampling."""
        spec = self.spec
        if self.platform.faults.fires("qsi", self.name) or not (spec.basic or spec.diagnostic):
            return []
        lines = [f"min_rate={spec.min_rate} max_rate={spec.max_rate} cpu_speed={spec.cpu_speed}"]
        if spec.basic:
            lines.append(f"mode=basic sample_size={_BASIC_BYTES}")
        if spec.diagnostic:
            lines.append(f"mode=diagnostic sample_size={spec.diagnostic_size}")
        return [f"Sampling facility: {line}" for line in lines]

    def dump(self, cpu: Cpu) -> list[str]:
        """print_debug_sf."""
        spec, prefix = self.spec, f"perf: CPU[{cpu.index}]"
        if self.platform.faults.fires("qsi", self.name):
            return [] if self.modern else [f"{prefix}: CPM_SF: qsi failed"]
        on = len(self.placed(cpu))
        offset = cpu.index * _BUFFER_STRIDE
        table, entry = (_TABLE + offset, _ENTRY + offset) if on else (0, 0)
        buffers = f"tear={table:016x} dear={entry:016x}"
        limits = f"min={spec.min_rate} max={spec.max_rate} cpu_speed={spec.cpu_speed}"
        bsdes, dsdes = f"bsdes={_BASIC_BYTES}", f"dsdes={spec.diagnostic_size}"
        if not self.modern:
            state = f"as={spec.basic:d} es={on} cs={on}"
            return [f"{prefix}: CPM_SF: {state} {bsdes} {dsdes} {limits} {buffers}"]
        lines = [f"basic={spec.basic:d} diag={spec.diagnostic:d} {limits}"]
        if spec.basic:
            lines.append(f"Basic-sampling: a=1 e={on} c={on} {bsdes} {buffers}")
        if spec.diagnostic:
            lines.append(f"Diagnostic-sampling: a=1 e=0 c=0 {dsdes} {buffers}")
        return [f"{prefix} CPUM_SF: {line}" for line in lines]
