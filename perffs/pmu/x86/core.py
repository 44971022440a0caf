"""The core PMU of x86: what Intel's and AMD's have in common. A model's own limits are data."""

from collections.abc import Callable

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.config.pmus import CpuSpec
from perffs.errors import PerfError, invalid
from perffs.kernel.driver import Event, Platform
from perffs.pmu.assignment import Need
from perffs.pmu.base import unsupported
from perffs.pmu.recorders.cpu import RecordingPmu
from perffs.pmu.x86 import rdpmc

_FIRST_XMM = 32  # its bit in a mask of registers


class X86Pmu(RecordingPmu):
    spec: CpuSpec
    generic_rule = "x86_setup_perfctr"
    cache_rule = "set_ext_hw_attr"
    event_rule = "validate_event"

    def __init__(self, spec: CpuSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        if spec.max_precise is not None:
            self.max_precise = spec.max_precise
        self.extended_regs = spec.extended_registers
        # Set by IBS, which then answers for every precise event.
        self.forward_precise: Callable[[Attr], PerfError] | None = None
        if (setting := spec.files.get("rdpmc", "")) in rdpmc.SETTINGS:
            self.has_rdpmc_file, self.attr_rdpmc = True, int(setting)

    def check_attr(self, event: Event[Need]) -> None:
        """x86_pmu_hw_config."""
        attr, rule = event.attr, "x86_pmu_hw_config"
        if attr.precise_ip and self.forward_precise:
            raise self.forward_precise(attr)
        if attr.precise_ip > self.max_precise:
            reason = f"precise_ip {attr.precise_ip} is above the {self.max_precise} of {self.name}"
            raise unsupported(reason, rule)
        is_precise_counter = attr.precise_ip and not attr.sample_period
        if is_precise_counter and self.release.has("x86.precise_needs_sampling"):
            raise invalid("precise_ip needs a sampling event", rule=rule)
        self.check_branch_stack(attr)
        if attr.sample_period:
            self._check_period(attr, attr.sample_period, rule)
        self._check_xmm(attr, rule)
        self._check_config1(attr)

    def _check_xmm(self, attr: Attr, rule: str) -> None:
        if attr.sample_regs_user >> _FIRST_XMM:
            raise invalid("sample_regs_user cannot have XMM registers", rule=rule)
        if attr.sample_regs_intr >> _FIRST_XMM:
            if not self.extended_regs:
                raise invalid(f"{self.name} cannot sample XMM registers", rule=rule)
            if not attr.precise_ip:
                raise invalid("only a precise event can sample XMM registers", rule=rule)

    def _check_config1(self, attr: Attr) -> None:
        code = self.code(attr)
        if attr.type == c.TYPE_HW_CACHE:
            return  # its config1 comes from the model's table
        for extra in self.spec.extra_registers:
            reserved = self.config1(attr) & ~extra.bits
            if reserved and extra.selects(code, attr.precise_ip):
                reason = f"the bits {reserved:#x} of config1 are reserved for config {code:#x}"
                raise invalid(reason, rule="x86_pmu_extra_regs")

    def constrained_code(self, attr: Attr) -> int:
        """A precise event may stand for another, as in intel_pebs_aliases_skl."""
        code = self.code(attr)
        for alias in self.spec.precise_aliases:
            if attr.precise_ip and alias.selects(code, attr.precise_ip):
                return alias.becomes
        return code

    # rdpmc

    def event_idx(self, event: Event[Need]) -> int:
        """x86_pmu_event_idx."""
        index = rdpmc.index_of(event.counter) if event.counter else None
        return 0 if index is None else index + 1

    def has_counter(self, index: int) -> bool:
        return rdpmc.is_counter(index, self.spec.counters, self.spec.fixed_counters)

    # Periods

    def min_period(self, attr: Attr) -> int:
        """x86_pmu.limit_period, such as glc_limit_period."""
        limits = self.spec.min_periods
        periods = [one.period for one in limits if one.selects(self.code(attr), attr.precise_ip)]
        return max(periods, default=1)

    def _check_period(self, attr: Attr, period: int, rule: str) -> None:
        """Older kernels hold a frequency to the minimum too, as if it were a period."""
        if attr.freq and self.release.has("period.exempts_frequency"):
            return
        if period < (least := self.min_period(attr)):
            what = f"frequency, in Linux {self.release.name}," if attr.freq else "period"
            reason = f"on {self.name}, this event's {what} must be at least {least}, not {period}"
            raise invalid(reason, rule=rule)

    def first_period(self, event: Event[Need]) -> int:
        return self.min_period(event.attr)

    def checked_period(self, event: Event[Need], value: int) -> int:
        if self.release.has("period.asks_driver"):
            self._check_period(event.attr, value, "x86_pmu_check_period")
        return value
