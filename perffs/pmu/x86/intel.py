"""What Intel's core PMU adds to x86's: the branch trace store, topdown, helper events and TSX."""

import errno
import math

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.names import GENERIC, GENERIC_NAMES
from perffs.config.pmus import CpuSpec
from perffs.errors import PerfError, invalid
from perffs.kernel.driver import Event, Platform
from perffs.pmu.assignment import BTS, Need
from perffs.pmu.base import group_so_far, unsupported
from perffs.pmu.core import GENERIC_TYPES
from perffs.pmu.x86 import rdpmc
from perffs.pmu.x86.core import X86Pmu
from perffs.world.task import Task

# Parts of a config.
_EVENT_AND_UMASK = 0xFFFF
_EDGE, _PIN_CONTROL, _ANY_THREAD, _INV, _CMASK = 1 << 18, 1 << 19, 1 << 21, 1 << 23, 0xFF << 24
_IN_TX, _IN_TX_CP = 1 << 32, 1 << 33
_ALL_FLAGS = _EDGE | _PIN_CONTROL | _ANY_THREAD | _INV | _CMASK | _IN_TX | _IN_TX_CP

_BRANCHES = 0x00C4
_REF_CYCLES = 0x0300  # no real code: it asks for fixed counter 2
_VIRTUAL_LBR = 0x1B00  # no real code either: KVM's
_MIN_CHECKPOINTED_PERIOD = 0x7FFFFFFF

# intel_pmu_freq_start_period: how many of each event the driver expects in a second.
_EXPECTED_OF_RAW, _EXPECTED_OF_CACHE = 256_000, 25_000_000
_EXPECTED = {
    "branches": 125_000_000,
    "branch-misses": 125_000_000,
    "cache-references": _EXPECTED_OF_CACHE,
    "cache-misses": _EXPECTED_OF_CACHE,
}
_EXPECTED_OF_CYCLES = 500_000_000  # and of every other generic hardware event


class IntelPmu(X86Pmu):
    def __init__(self, spec: CpuSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self.config_mask &= ~_PIN_CONTROL  # sysfs offers it, but X86_RAW_EVENT_MASK lacks it

    def source(self, attr: Attr) -> str:
        """Reference cycles have two codes since Golden Cove. The newer was that of bus-cycles."""
        codes = ((_REF_CYCLES, 0), self.generic.get(GENERIC["ref-cycles"]))
        if attr.type not in GENERIC_TYPES and (self.code(attr), attr.config1) in codes:
            return "ref-cycles"
        return super().source(attr)

    def check_attr(self, event: Event[Need]) -> None:
        """intel_pmu_hw_config."""
        attr = event.attr
        super().check_attr(event)
        if self._uses_bts(attr, attr.sample_period):
            self._check_bts(attr)
        if attr.precise_ip and attr.config & _EVENT_AND_UMASK == _VIRTUAL_LBR:
            raise invalid(f"config {_VIRTUAL_LBR:#x} cannot be precise", rule="intel_pmu_hw_config")
        if attr.type not in GENERIC_TYPES:
            self._check_topdown(attr)
            self._check_helper(event)
            self._check_tsx(attr)

    def _check_topdown(self, attr: Attr) -> None:
        code, rule = attr.config & _EVENT_AND_UMASK, "intel_pmu_hw_config"
        metrics = [one for one in self.spec.constraints if one.leader is not None]
        if any(one.leader == code or one.selects(code, attr.precise_ip) for one in metrics):
            if attr.config1 or attr.config2:
                raise invalid("slots and the topdown metrics take no config1 or config2", rule=rule)
            if attr.config & _ALL_FLAGS:
                raise invalid("slots and the topdown metrics take no cmask or flag", rule=rule)

    def _check_helper(self, event: Event[Need]) -> None:
        attr = event.attr
        if not attr.sample_type & c.SAMPLE_DATA_SRC:
            return
        present = {member.attr.config & _EVENT_AND_UMASK for member in group_so_far(event)}
        for need in self.spec.helpers:
            if need.selects(attr.config, attr.precise_ip) and need.helper not in present:
                helper = f"{self.name}/config={need.helper:#x}/"
                reason = f"to sample data_src, this event must join a group that has {helper}"
                raise PerfError(errno.ENODATA, reason, rule="intel_pmu_hw_config")

    def _check_tsx(self, attr: Attr) -> None:
        code, rule = self.code(attr), "hsw_hw_config"  # without TSX, `code` lacks its bits
        if code & (_IN_TX | _IN_TX_CP) and (attr.precise_ip or attr.config & _ANY_THREAD):
            raise unsupported("in_tx and in_tx_cp go with neither precise_ip nor any", rule)
        if code & _IN_TX_CP and 0 < attr.sample_period < _MIN_CHECKPOINTED_PERIOD:
            reason = f"with in_tx_cp, a period must be at least {_MIN_CHECKPOINTED_PERIOD:#x}"
            raise unsupported(reason, rule)

    def sees_other_tasks(self, event: Event[Need]) -> str | None:
        if event.attr.type not in GENERIC_TYPES and event.attr.config & _ANY_THREAD:
            return "any=1"
        return None

    # The branch trace store, which records every branch

    def _uses_bts(self, attr: Attr, period: int) -> bool:
        """intel_pmu_has_bts_period."""
        every_branch = period == 1 and self.code(attr) & _EVENT_AND_UMASK == _BRANCHES
        return every_branch and not attr.freq and not attr.exclude_host

    def _check_bts(self, attr: Attr) -> None:
        uses = "branches with a period of 1 use the branch trace store"
        if not attr.exclude_kernel:
            raise unsupported(f"{uses}, which needs exclude_kernel", "intel_pmu_bts_config")
        if attr.precise_ip:
            raise unsupported(f"{uses}, which cannot be precise", "intel_pmu_bts_config")

    def need(self, event: Event[Need]) -> Need:
        if self._uses_bts(event.attr, event.attr.sample_period):
            return Need(1 << BTS)
        return super().need(event)

    # rdpmc

    def _has_metrics(self) -> bool:
        return any(one.leader is not None for one in self.spec.constraints)

    def starts_at_zero(self, event: Event[Need]) -> bool:
        """icl_set_topdown_event_period."""
        is_slots = self._has_metrics() and self.code(event.attr) == rdpmc.SLOTS
        return (is_slots or event.hw.is_metric) and not event.attr.sample_period

    def read_register(self, index: int, task: Task) -> int | None:
        if index != rdpmc.METRICS or not self._has_metrics():
            return None

        def rate(code: int) -> int:
            return self.lookup_rate(self.source(Attr(type=self.type, config=code)), task)

        return rdpmc.pack_metrics([rate(code) for code in rdpmc.METRIC_CODES], rate(rdpmc.SLOTS))

    # Periods

    def first_period(self, event: Event[Need]) -> int:
        """intel_pmu_freq_start_period."""
        attr, least = event.attr, super().first_period(event)
        if not self.release.has("intel.freq_start_period"):
            return least
        expected = _EXPECTED_OF_CACHE if attr.type == c.TYPE_HW_CACHE else _EXPECTED_OF_RAW
        if attr.type == c.TYPE_HARDWARE:
            name = GENERIC_NAMES[attr.type, attr.config & c.HW_EVENT_MASK]
            expected = _EXPECTED.get(name, _EXPECTED_OF_CYCLES)
        return max(least, math.ceil(expected / attr.sample_period) - 1)

    def checked_period(self, event: Event[Need], value: int) -> int:
        if self._uses_bts(event.attr, value) and self.release.has("period.asks_driver"):
            reason = "a period of 1 would move this event to the branch trace store"
            raise invalid(reason, rule="intel_pmu_check_period")
        return super().checked_period(event, value)
