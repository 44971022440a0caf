"""Intel Processor Trace, as intel/pt.c drives it."""

import errno
from collections.abc import Sequence

from perffs.config.pmus import IntelPtSpec
from perffs.errors import PerfError, invalid
from perffs.kernel.driver import NEVER, AuxHandle, AuxWindow, Event, Platform
from perffs.pmu.base import Driver
from perffs.pmu.recorders.cpu import RecordingPmu
from perffs.pmu.recorders.trace import TracePmu
from perffs.text import parse_int

_RULE = "pt_event_valid"
# The bits of a config, which are those of IA32_RTIT_CTL.
_PASSTHROUGH, _CYC, _FUP_ON_PTW, _MTC, _PTW, _BRANCH = (1 << bit for bit in (0, 1, 5, 9, 12, 13))
_TSC, _NORETCOMP = 1 << 10, 1 << 11
_MTC_PERIOD_AT, _CYC_THRESH_AT, _PSB_PERIOD_AT = 14, 19, 24
_MTC_BITS = _MTC | 0xF << _MTC_PERIOD_AT
_NEEDS_CAP = {
    "psb_cyc": _CYC | 0xF << _CYC_THRESH_AT | 0xF << _PSB_PERIOD_AT,
    "mtc": _MTC_BITS,
    "power_event_trace": 1 << 4,
    "ptwrite": _PTW | _FUP_ON_PTW,
    "event_trace": 1 << 31,
    "tnt_disable": 1 << 55,
}
_KNOWN_BITS = _PASSTHROUGH | _TSC | _NORETCOMP | _BRANCH | sum(_NEEDS_CAP.values())
_MAX_PAGE_ORDER = 10
_PERF_AUXTRACE_INTEL_PT = 1
_PERIOD_CAPS = ("psb_periods", "cycle_thresholds", "mtc_periods")


def _region_size(handle: AuxHandle) -> int:
    """rb_alloc_aux makes the area of pieces that each hold a watermark. Each is a ToPA entry."""
    order = ((handle.watermark - 1) // handle.page_size).bit_length()  # get_order
    return min(handle.area_size, handle.page_size << min(order, _MAX_PAGE_ORDER))


class IntelPtPmu(TracePmu):
    spec: IntelPtSpec
    feature = "driver.intel_pt"
    announces_once = True
    can_sample = True

    def __init__(self, spec: IntelPtSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self._caps = {
            name: parse_int("0x" + spec.caps.get(name, "0"), f"caps.{name}")
            for name in (*_NEEDS_CAP, *_PERIOD_CAPS)
        }
        self._shares_with: list[RecordingPmu] = []

    def register(self, others: Sequence[Driver]) -> None:
        super().register(others)
        if not self.spec.with_branch_stack:
            self._shares_with = [pmu for pmu in others if isinstance(pmu, RecordingPmu)]
        for pmu in self._shares_with:
            pmu.branch_stack_rivals = self.events

    def event_init(self, event: Event) -> None:
        """pt_event_init."""
        self.require_own_type(event.attr)
        self._check_config(event.attr.config)
        for pmu in self._shares_with:
            for user in pmu.branch_stack_users:
                reason = f"this CPU cannot trace while {user} has a branch stack"
                raise PerfError(errno.EBUSY, reason, rule="x86_add_exclusive")
        self.check_exclusive(event)
        event.source = self.source(event.attr)

    def _check_config(self, config: int) -> None:
        if reserved := config & ~_KNOWN_BITS:
            raise invalid(f"the bits {reserved:#x} of config are reserved", rule=_RULE)
        for cap, bits in _NEEDS_CAP.items():
            if config & bits and not self._caps[cap]:
                reason = f"the bits {config & bits:#x} of config need caps/{cap}, which is 0"
                raise invalid(reason, rule=_RULE)
        for term, at, cap, checked in (
            ("psb_period", _PSB_PERIOD_AT, "psb_periods", config >> _PSB_PERIOD_AT & 0xF),
            ("cyc_thresh", _CYC_THRESH_AT, "cycle_thresholds", config >> _CYC_THRESH_AT & 0xF),
            ("mtc_period", _MTC_PERIOD_AT, "mtc_periods", config & _MTC_BITS),
        ):
            value = config >> at & 0xF
            if checked and not self._caps[cap] >> value & 1:
                raise invalid(f"{term}={value} is not among the bits of caps/{cap}", rule=_RULE)
        if config & _FUP_ON_PTW and not config & _PTW:
            raise invalid("fup_on_ptw needs ptw", rule=_RULE)
        if config & _BRANCH and not config & _PASSTHROUGH:
            raise invalid("branch can be chosen only together with pt", rule=_RULE)

    def set_filter(self, event: Event, text: str) -> None:
        reason = f"the address filters of {self.name} are not simulated"
        raise invalid(reason, rule="perf_event_set_filter")

    def decoder_settings(self, event: Event, *, snapshot: bool) -> tuple[int, list[int]]:
        """As intel_pt_info_fill writes them where the TSC cannot be turned into time."""
        time_shift, time_mult, time_zero, has_time_zero, has_switches = 0, 0, 0, 0, 0
        words = [self.type, time_shift, time_mult, time_zero, has_time_zero, _TSC, _NORETCOMP]
        return _PERF_AUXTRACE_INTEL_PT, [*words, has_switches, snapshot, event.cpu >= 0]

    def window(self, handle: AuxHandle) -> AuxWindow:
        """pt_buffer_reset_markers: it interrupts and stops only where a region ends."""
        if handle.snapshot:
            return AuxWindow(NEVER, reported=handle.area_size)  # pt_event_stop
        page, head = handle.page_size, handle.head
        pages = handle.room // page
        if (head + handle.room + 1) % page == 0:
            pages += 1  # it fills the byte that a ring keeps free
        region = _region_size(handle)
        stop = (head + pages * page) // region * region
        at_watermark = max(handle.wakeup // region, head // region + 1) * region
        interrupt = min(at_watermark, stop - region)  # at the latest, just before the stop
        if interrupt > head:
            return AuxWindow(interrupt - head)
        return AuxWindow(max(0, stop - head), truncates=True)
