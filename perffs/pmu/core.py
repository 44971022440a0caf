"""What the core PMUs of all architectures share: generic, cache and raw events, on some CPUs."""

import errno
from collections.abc import Callable, Mapping, Sequence

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.names import GENERIC, GENERIC_NAMES, HARDWARE_EVENTS, generic_event
from perffs.config.pmus import CoreSpec
from perffs.errors import PerfError, invalid, unknown
from perffs.kernel.driver import Event, Platform, not_mine
from perffs.pmu.assignment import Need
from perffs.pmu.base import Driver, raw_source
from perffs.pmu.counters import CounterPmu
from perffs.pmu.masks import covered_cpus, mask_text
from perffs.text import parse_int

GENERIC_TYPES = (c.TYPE_HARDWARE, c.TYPE_HW_CACHE)

Generic = tuple[int, int]  # type and config
Raw = tuple[int, int]  # config and config1


class CorePmu(CounterPmu):
    spec: CoreSpec
    core = True
    # The functions in Linux that map a generic hardware event, and a cache event.
    generic_rule: str
    cache_rule: str

    def __init__(self, spec: CoreSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self.cpus = None if spec.cpus is None else covered_cpus(self.world, spec, spec.cpus)
        self.extended_type = self.cpus is not None or self.type == c.TYPE_RAW
        self.generic = self._generic_codes()
        # A raw event with the code of a generic one has that one's rate. Where several generic
        # events share a code, the name is that of the first.
        self._names: dict[str, str] = {}
        for event, raw in sorted(self.generic.items()):
            if raw:
                self._names.setdefault(self._raw_source(*raw), GENERIC_NAMES[event])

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
                attr = self.encode(given) if "=" in given else Attr(config=parse_int(given, name))
                codes[event] = attr.config, attr.config1
        return codes

    def register(self, others: Sequence[Driver]) -> None:
        if self.spec.cpus and self.spec.cpus.strip() and not self.cpus:
            raise PerfError(errno.ENODEV, "the resized machine has no CPU of this kind")

    def covers(self, cpu: int) -> bool:
        return self.cpus is None or cpu in self.cpus

    # From an attr to what the hardware counts

    def _raw(self, attr: Attr) -> Raw:
        """x86_setup_perfctr, armpmu_map_event."""
        if attr.type not in GENERIC_TYPES:
            return attr.config & self.config_mask, attr.config1
        config = attr.config & c.HW_EVENT_MASK
        if attr.type == c.TYPE_HW_CACHE:
            config &= 0xFFFFFF
            if (attr.type, config) not in GENERIC_NAMES:
                reason = f"{config:#x} is not a cache, an operation and a result"
                raise invalid(reason, rule=self.cache_rule)
        if (attr.type, config) not in self.generic:
            raise self.no_such_generic(attr.type, config)
        if raw := self.generic[attr.type, config]:
            return raw
        name = GENERIC_NAMES[attr.type, config]
        raise invalid(f"{name} makes no sense on {self.name}", rule=self.cache_rule)

    def no_such_generic(self, type_: int, config: int) -> PerfError:
        if name := GENERIC_NAMES.get((type_, config)):
            return not_mine(f"{self.name} has no {name} event")
        reason = f"generic hardware events go up to {HARDWARE_EVENTS - 1}, not {config}"
        return invalid(reason, rule=self.generic_rule)

    def code(self, attr: Attr) -> int:
        return self._raw(attr)[0]

    def config1(self, attr: Attr) -> int:
        return self._raw(attr)[1]

    # Rates

    def _raw_source(self, config: int, config1: int, config2: int = 0) -> str:
        return raw_source(self.name, Attr(config=config, config1=config1, config2=config2))

    def source(self, attr: Attr) -> str:
        code = self.code(attr)
        if attr.type == c.TYPE_HARDWARE:
            return GENERIC_NAMES[attr.type, attr.config & c.HW_EVENT_MASK]
        config2 = 0 if attr.type == c.TYPE_HW_CACHE else attr.config2
        raw = self._raw_source(code, self.config1(attr), config2)
        return self._names.get(raw, raw)

    def rate_keys(self, source: str) -> Sequence[str]:
        """An event with config1 or config2, and no rate of its own, takes its config's."""
        config, more, _ = source.partition(",")
        if not more:
            return (source,)
        plain = f"{config}/"
        return source, self._names.get(plain, plain)

    # Opening

    def check_attr(self, event: Event[Need]) -> None:
        """The architecture's own refusals."""
        raise NotImplementedError

    def _check_extended_type(self, attr: Attr) -> None:
        """Before a config could name a PMU, one that does was a generic event past the last."""
        names_a_pmu = attr.type == c.TYPE_HARDWARE and attr.config > c.HW_EVENT_MASK
        if names_a_pmu and not self.release.has("open.extended_type"):
            code = self.no_such_generic(attr.type, attr.config).code
            reason = f"in Linux {self.release.name}, the upper half of a config names no PMU"
            raise PerfError(code, reason, rule=self.generic_rule)

    def event_init(self, event: Event[Need]) -> None:
        attr = event.attr
        if event.cpu != -1 and not self.covers(event.cpu):
            raise not_mine(f"{self.name} covers CPUs {self.cpu_list()}, not CPU {event.cpu}")
        self._check_extended_type(attr)
        self.check_attr(event)
        event.source = self.source(attr)
        event.hw = self.need(event)
        self.require_a_counter(event)
        self.check_group(event)

    def cpu_list(self) -> str:
        return mask_text((cpu.index for cpu in self.counting_cpus()), self.spec.cpus)

    def cpu_files(self) -> Mapping[str, Callable[[], str]]:
        return {} if self.cpus is None else {"cpus": self.cpu_list}


def _hardware_event(name: str) -> Generic | None:
    event = generic_event(name)
    return event if event and event[0] != c.TYPE_SOFTWARE else None
