"""Arm PMUv3: a cycle counter, chained pairs, and only the events that the hardware advertises."""

import errno
from collections.abc import Callable, Mapping, Sequence

from perffs.abi.attr import Attr
from perffs.abi.syntax import PmuStrings
from perffs.config.pmus import ArmSpec
from perffs.errors import PerfError, invalid
from perffs.kernel.driver import OFF, Event, Platform
from perffs.pmu.assignment import FIXED, Need, counter_names, first_fit
from perffs.pmu.base import group_so_far, unsupported
from perffs.pmu.core import CorePmu, Raw
from perffs.pmu.masks import mask_text
from perffs.text import parse_int
from perffs.world.task import Cpu

_CPU_CYCLES, _CHAIN = 0x11, 0x1E
_LONG, _RDPMC = 1, 2  # bits of config1
# Each generic event is the first of its codes that the hardware has.
_GENERIC = {
    "cycles": [_CPU_CYCLES],
    "instructions": [0x08],
    "cache-references": [0x04],
    "cache-misses": [0x03],
    "branches": [0x21, 0x0C],
    "branch-misses": [0x10],
    "bus-cycles": [0x1D],
    "stalled-cycles-frontend": [0x23],
    "stalled-cycles-backend": [0x24],
    "L1-dcache-loads": [0x04],
    "L1-dcache-load-misses": [0x03],
    "L1-icache-loads": [0x14],
    "L1-icache-load-misses": [0x01],
    "LLC-loads": [0x36],
    "LLC-load-misses": [0x37],
    "dTLB-loads": [0x25],
    "dTLB-load-misses": [0x05],
    "iTLB-loads": [0x26],
    "iTLB-load-misses": [0x02],
    "branch-loads": [0x12],
    "branch-load-misses": [0x10],
}


def _is_validated(event: Event[Need]) -> bool:
    """validate_event: a disabled member does not count, unless an exec will enable it."""
    return event.state > OFF or (event.state is OFF and bool(event.attr.enable_on_exec))


class ArmPmu(CorePmu):
    spec: ArmSpec
    generic_rule = "armpmu_map_hw_event"
    cache_rule = "armpmu_map_cache_event"
    event_rule = "validate_group"

    def __init__(self, spec: ArmSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self.extended_type = self.release.has("arm.extended_type")
        self.threshold_max = parse_int(spec.caps.get("threshold_max", "0"), "threshold_max")
        self._held: dict[Event[Need], int] = {}  # the counters of each event that is placed

    def strings(self) -> PmuStrings:
        """Where the kernel takes no extended type, a lone PMU's generic events go without one."""
        strings = super().strings()
        alone = sum(isinstance(pmu, ArmSpec) for pmu in self.world.machine.pmu) == 1
        if alone and not self.release.has("arm.extended_type"):
            return strings._replace(extended=False)
        return strings

    def advertised(self) -> dict[str, Raw]:
        present = {attr.config for attr in self.strings().encoded().values()}
        generic = {}
        for name, codes in _GENERIC.items():
            if usable := [code for code in codes if code in present]:
                generic[name] = (usable[0], 0)
        return generic

    def config1(self, attr: Attr) -> int:
        """`long` and `rdpmc` do not change what is counted."""
        return super().config1(attr) & ~(_LONG | _RDPMC)

    def _threshold(self, attr: Attr) -> int:
        return (attr.config1 >> 5) & 0xFFF if self.release.has("arm.threshold") else 0

    def _wants_rdpmc(self, attr: Attr) -> bool:
        return bool(attr.config1 & _RDPMC) and self.release.has("arm.rdpmc")

    def _needs_64_bits(self, attr: Attr) -> bool:
        """Whether it is wider than a general counter."""
        wanted = bool(attr.config1 & _LONG) and self.release.has("arm.long")
        return wanted and not self.spec.long_counters

    def check_attr(self, event: Event[Need]) -> None:
        attr, rule = event.attr, "__armv8_pmuv3_map_event"
        self.refuse_branch_stack(attr)
        code = self.code(attr)
        if code == _CHAIN and self.release.has("arm.refuses_chain"):
            raise invalid(f"event {_CHAIN:#x} only joins two counters; use long=1", rule=rule)
        if self._wants_rdpmc(attr):
            if not event.task:
                raise invalid("rdpmc=1 needs a task", rule=rule)
            if self._needs_64_bits(attr) and code != _CPU_CYCLES:
                raise unsupported("rdpmc cannot read a chained pair of counters", rule)
        rule = "armv8pmu_set_event_filter"
        if attr.exclude_idle:
            modern = self.release.has("arm.exclude_idle_eopnotsupp")
            reason = f"{self.name} cannot honour exclude_idle"
            raise PerfError(errno.EOPNOTSUPP if modern else errno.EPERM, reason, rule=rule)
        if self._threshold(attr) > self.threshold_max:
            reason = f"threshold is above the threshold_max of {self.threshold_max}"
            raise invalid(reason, rule=rule)

    def need(self, event: Event[Need]) -> Need:
        """armv8pmu_get_event_idx."""
        attr, need = event.attr, super().need(event)
        allowed, pair = need.allowed, need.pair
        if self._needs_64_bits(attr):
            # rdpmc cannot read a pair, so such an event has only the cycle counter.
            starts = 0 if self._wants_rdpmc(attr) else self.pairs()
            allowed, pair = allowed & (starts | ~self.general), True
        cycles = self.code(attr) == _CPU_CYCLES and not self._threshold(attr)
        if cycles and self.spec.fixed_counters:
            allowed |= 1 << FIXED
        return Need(allowed, pair)

    def check_group(self, event: Event[Need]) -> None:
        """validate_group: the members take counters in the order of their opening."""
        members = [one for one in group_so_far(event) if one.pmu is self and _is_validated(one)]
        if not event.attr.disabled or event.attr.enable_on_exec:
            members.append(event)
        if first_fit(tuple(member.hw for member in members), 0) is None:
            raise invalid(self.why_unfit(members), rule=self.group_rule)

    def add(self, events: Sequence[Event[Need]], cpu: Cpu) -> bool:
        """armpmu_add: unlike on x86, an event that is placed never moves to make room."""
        placed = self._placed.setdefault(cpu, [])
        used = sum([self._held[event] for event in placed])
        counters = first_fit(tuple([event.hw for event in events]), used)
        if counters is None:
            return False
        for event, bits in zip(events, counters, strict=True):
            self._held[event], event.counter = bits, counter_names(bits)
        placed += events
        return True

    def remove(self, event: Event[Need], cpu: Cpu) -> None:
        super().remove(event, cpu)
        del self._held[event]

    def cpu_list(self) -> str:
        """Unlike on x86, an offline CPU stays in the list."""
        return mask_text(filter(self.covers, range(len(self.world.cpus))), self.spec.cpus)

    def cpu_files(self) -> Mapping[str, Callable[[], str]]:
        return {"cpus": self.cpu_list}
