"""A core PMU: generic, cache and raw events on general and fixed counters."""

import errno
from collections.abc import Callable, Mapping, Sequence

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.names import GENERIC, GENERIC_NAMES, HARDWARE_EVENTS, generic_event
from perffs.abi.syntax import pmu_event
from perffs.config.pmus import CoreSpec, CpuSpec
from perffs.errors import PerfError, invalid, unknown
from perffs.kernel.driver import Event, Platform, not_mine
from perffs.pmu.base import Driver, unsupported
from perffs.pmu.counters import CounterPmu, Need
from perffs.pmu.masks import covered_cpus, mask_text
from perffs.text import parse_int

Generic = tuple[int, int]  # type and config
Raw = tuple[int, int]  # config and config1


class CorePmu(CounterPmu):
    """What the core PMUs of all architectures share."""

    spec: CoreSpec
    core = True

    def __init__(self, spec: CoreSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self.cpus = None if spec.cpus is None else covered_cpus(self.world, spec, spec.cpus)
        self.extended_type = self.cpus is not None or self.type == c.TYPE_RAW
        self.generic = self._generic_codes()
        # Several generic events may share a code. Its rate goes by the name that perf lists first.
        ranked = sorted(self.generic.items(), reverse=True)
        self._names = {raw: GENERIC_NAMES[event] for event, raw in ranked if raw}

    def _encode(self, terms: str) -> Raw:
        attr = pmu_event(self.name, terms, self.strings())
        return attr.config, attr.config1

    def advertised(self) -> dict[str, Raw]:
        """The generic events that the aliases imply."""
        named = self.strings().encoded(filter(_hardware_event, self.spec.events))
        return {name: (attr.config, attr.config1) for name, attr in named.items()}

    def _generic_codes(self) -> dict[Generic, Raw | None]:
        """None stands for a cache event that makes no sense on this CPU."""
        codes: dict[Generic, Raw | None] = {}
        for name, given in (self.advertised() | self.spec.generic).items():
            if not (event := _hardware_event(name)):
                raise unknown("generic event", name, GENERIC)
            if isinstance(given, tuple):
                codes[event] = given
            elif given == "invalid":
                codes[event] = None
            else:
                codes[event] = self._encode(given) if "=" in given else (parse_int(given, name), 0)
        return codes

    def register(self, others: Sequence[Driver]) -> None:
        if self.spec.cpus and self.spec.cpus.strip() and not self.cpus:
            raise PerfError(errno.ENODEV, "the resized machine has no CPU of this kind")

    def covers(self, cpu: int) -> bool:
        return self.cpus is None or cpu in self.cpus

    def _raw(self, attr: Attr) -> Raw:
        """x86_setup_perfctr and set_ext_hw_attr: what the hardware is told to count."""
        if attr.type not in (c.TYPE_HARDWARE, c.TYPE_HW_CACHE):
            return attr.config & self.config_mask, attr.config1
        config = attr.config & c.HW_EVENT_MASK
        if attr.type == c.TYPE_HARDWARE and config >= HARDWARE_EVENTS:
            reason = f"generic hardware events go up to {HARDWARE_EVENTS - 1}, not {config}"
            raise invalid(reason, rule="x86_setup_perfctr")
        if attr.type == c.TYPE_HW_CACHE:
            config &= 0xFFFFFF
            if (attr.type, config) not in GENERIC_NAMES:
                reason = f"{config:#x} is not a cache, an operation and a result"
                raise invalid(reason, rule="set_ext_hw_attr")
        name = GENERIC_NAMES[attr.type, config]
        if (attr.type, config) not in self.generic:
            raise not_mine(f"{self.name} has no {name} event")
        if raw := self.generic[attr.type, config]:
            return raw
        raise invalid(f"{name} makes no sense on {self.name}", rule="set_ext_hw_attr")

    def code(self, attr: Attr) -> int:
        return self._raw(attr)[0]

    def source(self, attr: Attr) -> str:
        """config1 tells events apart only where it makes them different generic events."""
        code, extra = self._raw(attr)
        name = self._names.get((code, extra)) or self._names.get((code, 0))
        return name or f"{self.name}/config={code:#x}/"

    def check_attr(self, event: Event[Need]) -> None:
        """The architecture's own refusals."""
        raise NotImplementedError

    def event_init(self, event: Event[Need]) -> None:
        if event.cpu != -1 and not self.covers(event.cpu):
            raise not_mine(f"{self.name} covers CPUs {self.cpu_list()}, not CPU {event.cpu}")
        self.check_attr(event)
        event.source = self.source(event.attr)
        event.hw = self.need(event)
        self.check_group(event)

    def cpu_list(self) -> str:
        return mask_text((cpu.index for cpu in self.counting_cpus()), self.spec.cpus)

    def cpu_files(self) -> Mapping[str, Callable[[], str]]:
        return {} if self.cpus is None else {"cpus": self.cpu_list}


def _hardware_event(name: str) -> Generic | None:
    event = generic_event(name)
    return event if event and event[0] != c.TYPE_SOFTWARE else None


class CpuPmu(CorePmu):
    """By the rules of x86."""

    def __init__(self, spec: CpuSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        if spec.max_precise is not None:
            self.max_precise = spec.max_precise

    def check_attr(self, event: Event[Need]) -> None:
        attr, rule = event.attr, "x86_pmu_hw_config"
        if attr.precise_ip > self.max_precise:
            reason = f"precise_ip {attr.precise_ip} is above the {self.max_precise} of {self.name}"
            raise unsupported(reason, rule)
        if attr.precise_ip and not attr.sample_period:
            raise invalid("precise_ip needs a sampling event", rule=rule)
        self.refuse_branch_stack(attr)
