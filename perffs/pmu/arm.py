"""Arm PMUv3: a cycle counter, chained pairs, and only the events that the hardware advertises."""

from collections.abc import Callable, Mapping

from perffs.config.pmus import ArmSpec
from perffs.errors import invalid
from perffs.kernel.driver import Event, Platform
from perffs.pmu.base import unsupported
from perffs.pmu.counters import FIXED, Need
from perffs.pmu.cpu import CorePmu, Raw
from perffs.pmu.masks import mask_text
from perffs.text import parse_int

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


def _threshold(event: Event[Need]) -> int:
    return event.attr.config1 >> 5 & 0xFFF


class ArmPmu(CorePmu):
    spec: ArmSpec

    def __init__(self, spec: ArmSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self.extended_type = True
        self.threshold_max = parse_int(spec.caps.get("threshold_max", "0"), "threshold_max")

    def advertised(self) -> dict[str, Raw]:
        present = {attr.config for attr in self.strings().encoded().values()}
        return {
            name: (code, 0)
            for name, codes in _GENERIC.items()
            for code in reversed(codes)
            if code in present
        }

    def check_attr(self, event: Event[Need]) -> None:
        attr, rule = event.attr, "__armv8_pmuv3_map_event"
        self.refuse_branch_stack(attr)
        if self.code(attr) == _CHAIN:
            raise invalid(f"event {_CHAIN:#x} only joins two counters; use long=1", rule=rule)
        if attr.config1 & _RDPMC:
            if not event.task:
                raise invalid("rdpmc=1 needs a task", rule=rule)
            if self._chained(event) and self.code(attr) != _CPU_CYCLES:
                raise unsupported("rdpmc cannot read a chained pair of counters", rule)
        rule = "armv8pmu_set_event_filter"
        if attr.exclude_idle:
            raise unsupported(f"{self.name} cannot honour exclude_idle", rule)
        if _threshold(event) > self.threshold_max:
            reason = f"threshold is above the threshold_max of {self.threshold_max}"
            raise invalid(reason, rule=rule)

    def _chained(self, event: Event[Need]) -> bool:
        return bool(event.attr.config1 & _LONG) and not self.spec.long_counters

    def need(self, event: Event[Need]) -> Need:
        """armv8pmu_get_event_idx."""
        allowed, pair = super().need(event)
        if self._chained(event):
            cannot_start_a_pair = self.general & ~self.pairs()
            allowed, pair = allowed & ~cannot_start_a_pair, True
        cycles = self.code(event.attr) == _CPU_CYCLES and not _threshold(event)
        if cycles and self.spec.fixed_counters:
            allowed |= 1 << FIXED
        return Need(allowed, pair)

    def cpu_list(self) -> str:
        """Unlike on x86, an offline CPU stays in the list."""
        return mask_text(filter(self.covers, range(len(self.world.cpus))), self.spec.cpus)

    def cpu_files(self) -> Mapping[str, Callable[[], str]]:
        return {"cpus": self.cpu_list}
