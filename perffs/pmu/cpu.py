"""A core PMU: generic, cache and raw events on general and fixed counters."""

import errno
from collections.abc import Callable, Mapping, Sequence

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.names import CACHE_LIMITS, GENERIC, GENERIC_NAMES, HARDWARE_EVENTS, generic_event
from perffs.abi.syntax import parse_event, parse_format
from perffs.config.pmus import CpuSpec
from perffs.core.event import Event
from perffs.core.pmu import Pmu, not_mine
from perffs.core.shared import Shared
from perffs.errors import PerfError, invalid, unknown
from perffs.pmu.counters import CounterPmu
from perffs.text import U64, format_cpu_list, parse_cpu_list


class CpuPmu(CounterPmu):
    spec: CpuSpec
    core = True

    def __init__(self, spec: CpuSpec, shared: Shared) -> None:
        super().__init__(spec, shared)
        self.cpus = None if spec.cpus is None else frozenset(parse_cpu_list(spec.cpus))
        self.extended_type = self.cpus is not None
        fields = [parse_format(text) for text in spec.format.values()]
        # The kernel drops the config bits that mean nothing to the hardware.
        self.config_mask = (
            sum({1 << b for f in fields if f.word == "config" for b in f.bits}) or U64
        )
        self.generic = self._generic_codes()
        # Of several names for one code, the first in perf's own order is the key of its rate.
        ranked = sorted(self.generic.items(), reverse=True)
        self._names = {code: GENERIC_NAMES[event] for event, code in ranked}

    def _generic_codes(self) -> dict[tuple[int, int], int]:
        """From the aliases that bear a generic name, then from the `generic` table."""
        codes = {}
        strings = {self.name: self.strings()}
        for alias in strings[self.name].aliases():
            if (event := generic_event(alias)) and event[0] != c.TYPE_SOFTWARE:
                codes[event] = parse_event(f"{self.name}/{alias}/", strings).config
        for name, code in self.spec.generic.items():
            if not (event := generic_event(name)) or event[0] == c.TYPE_SOFTWARE:
                raise unknown("generic event", name, GENERIC)
            codes[event] = int(code)
        return codes

    def register(self, others: Sequence[Pmu]) -> None:
        """A resized machine's CPUs beyond the listed ones go to the last core PMU."""
        listed = self.world.machine.topology.cpus
        cores = [spec for spec in self.world.machine.pmu if isinstance(spec, CpuSpec)]
        if self.cpus is not None and cores[-1] is self.spec:
            self.cpus |= frozenset(range(listed, len(self.world.cpus)))

    def covers(self, cpu: int) -> bool:
        return self.cpus is None or cpu in self.cpus

    def code(self, attr: Attr) -> int:
        """The raw config that the hardware is given."""
        if attr.type not in (c.TYPE_HARDWARE, c.TYPE_HW_CACHE):
            return attr.config & self.config_mask
        config = attr.config & c.HW_EVENT_MASK
        if attr.type == c.TYPE_HARDWARE and config >= HARDWARE_EVENTS:
            raise invalid(f"generic hardware events go up to {HARDWARE_EVENTS - 1}, not {config}")
        if attr.type == c.TYPE_HW_CACHE:
            config &= 0xFFFFFF
            if any(
                part >= n
                for part, n in zip(config.to_bytes(3, "little"), CACHE_LIMITS, strict=True)
            ):
                raise invalid(f"{config:#x} is not a cache, an operation and a result")
        if (attr.type, config) not in self.generic:
            raise not_mine(f"{self.name} has no {GENERIC_NAMES[attr.type, config]} event")
        return self.generic[attr.type, config]

    def source(self, attr: Attr) -> str:
        code = self.code(attr)
        return self._names.get(code) or f"{self.name}/config={code:#x}/"

    def event_init(self, event: Event) -> None:
        attr = event.attr
        if event.cpu != -1 and not self.covers(event.cpu):
            raise not_mine(f"{self.name} covers CPUs {self._cpu_list()}, not CPU {event.cpu}")
        if attr.precise_ip > self.max_precise:
            reason = f"precise_ip {attr.precise_ip} is above the {self.max_precise} of {self.name}"
            raise PerfError(errno.EOPNOTSUPP, reason)
        if attr.precise_ip and not attr.sample_period:
            raise invalid("precise_ip needs a sampling event")
        self.refuse_branch_stack(attr)
        event.source = self.source(attr)
        event.hw = self.need(self.code(attr))
        self.check_group(event)

    def _cpu_list(self) -> str:
        return format_cpu_list(cpu.index for cpu in self.counting_cpus())

    def cpu_files(self) -> Mapping[str, Callable[[], str]]:
        return {} if self.cpus is None else {"cpus": self._cpu_list}
