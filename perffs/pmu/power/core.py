"""The core PMU of POWER8 and POWER9.

A config names its counter, or none, and sets fields that all the counters share. So events that
run together must agree on those fields, and an event may need an alternative code to fit.
"""

from collections.abc import Iterator, Sequence

from perffs.abi.names import GENERIC_NAMES
from perffs.config.pmus import CpuSpec
from perffs.errors import PerfError, invalid
from perffs.kernel.driver import Event, Platform
from perffs.pmu.assignment import Need, Setting
from perffs.pmu.base import unsupported
from perffs.pmu.core import GENERIC_TYPES
from perffs.pmu.recorders.cpu import RecordingPmu
from perffs.text import U64

# The fields of a config, as (lowest bit, width).
_MARKED = (8, 1)
_UNIT = (12, 4)
_PMC = (16, 4)
_CACHE_SEL = (20, 4)
_SAMPLE_MODE = (24, 5)
_THRESH_SEL = (29, 3)
_THRESHOLD = (29, 21)  # thresh_sel, thresh_ctl and thresh_cmp together
_THRESH_CTL = (32, 8)
_THRESH_CMP = (40, 10)

_WANTS_BHRB, _EBB = 1 << 62, 1 << 63
_LINUX_BITS = 0xF << 60  # those two and a branch filter; the hardware never sees them
_VALID_BITS = {"power8": 0x3FFFFFFFFF9FF, "power9": 0xFFFFFFFFFFDFF}
_L2_AND_L3_UNITS = range(6, 10)
_IS_L1 = 4  # a bit of cache_sel
_FABRIC_MATCH_MASK, _FABRIC_MATCH_CODES = 0xFF0FE, (0x30056, 0x4F052)

_INIT, _CONSTRAINT = "power_pmu_event_init", "isa207_get_constraint"


def _field(code: int, field: tuple[int, int]) -> int:
    lowest, width = field
    return (code >> lowest) & ((1 << width) - 1)


def _threshold_is_valid(code: int) -> bool:
    """is_thresh_cmp_valid: with an exponent, the mantissa's top two bits may not both be 0."""
    exponent, mantissa = divmod(_field(code, _THRESH_CMP), 128)
    return not exponent or mantissa >= 32


class PowerPmu(RecordingPmu):
    spec: CpuSpec
    generic_rule = event_rule = group_rule = _INIT
    cache_rule = "hw_perf_cache_event"

    def __init__(self, spec: CpuSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self.config_mask = U64 & ~_LINUX_BITS
        self._power9 = spec.rules == "power9"

    def no_such_generic(self, type_: int, config: int) -> PerfError:
        name = GENERIC_NAMES.get((type_, config), f"generic {config}")
        return unsupported(f"{self.name} has no {name} event", _INIT)

    def check_attr(self, event: Event[Need]) -> None:
        """Unlike on x86, precise_ip is never looked at."""
        attr = event.attr
        code = self.code(attr)
        self.check_branch_stack(attr)
        if unknown := code & ~_VALID_BITS[self.spec.rules]:
            raise invalid(f"the bits {unknown:#x} of config are reserved", rule="is_event_valid")
        if attr.type not in GENERIC_TYPES and attr.config & (_EBB | _WANTS_BHRB):
            raise invalid("event-based branches are not simulated", rule="ebb_event_check")
        is_l2_or_l3 = _field(code, _UNIT) in _L2_AND_L3_UNITS
        if is_l2_or_l3 and not self._power9 and _field(code, _CACHE_SEL) & 0x7:
            reason = "only the hypervisor may set cache_sel for an L2 or L3 event"
            raise invalid(reason, rule=_CONSTRAINT)
        if self._uses_threshold(code) and not _threshold_is_valid(code):
            raise invalid("thresh_cmp is not normalized", rule="is_thresh_cmp_valid")

    def _uses_threshold(self, code: int) -> bool:
        if self._power9:
            return bool(_field(code, _THRESH_SEL))
        return code & _FABRIC_MATCH_MASK not in _FABRIC_MATCH_CODES

    # What an event needs

    def need(self, event: Event[Need]) -> Need:
        own, *others = (
            self.need_of(code, event)._replace(settings=tuple(self._shared_fields(code)))
            for code in self._codes(event)
        )
        return own._replace(alternatives=tuple(others))

    def _codes(self, event: Event[Need]) -> list[int]:
        """isa207_get_alternatives: its own code, and then the others that count the same."""
        codes = [self.code(event.attr)]
        for same in self.spec.alternatives + (self.spec.task_alternatives if event.task else []):
            if any(code in same for code in codes):
                codes += [code for code in same if code not in codes]
        return codes

    def _shared_fields(self, code: int) -> Iterator[Setting]:
        """isa207_get_constraint."""
        if _field(code, _PMC) >= 5:
            return  # PMC5 and PMC6 count one event each, and have no settings
        cache_sel = _field(code, _CACHE_SEL)
        if _field(code, _UNIT) in _L2_AND_L3_UNITS:
            if self._power9:
                yield Setting(("the L2 and L3 event selector",), code & 0xFF)
        elif self._power9 or cache_sel & _IS_L1:
            yield Setting(("the L1 qualifier",), cache_sel & 0x3)
        if _field(code, _MARKED):
            yield Setting(("sample_mode",), _field(code, _SAMPLE_MODE))
        if self._uses_threshold(code):
            yield Setting(("the threshold",), _field(code, _THRESHOLD))
        elif not self._power9:
            yield Setting(("the fabric match",), _field(code, _THRESH_CTL))

    # Groups

    def _lacks_pmc4(self, events: Sequence[Event[Need]]) -> bool:
        """POWER9's group_constraint_mask: PMC4 selects what all L2 and L3 events count."""
        codes = [self.code(event.attr) for event in events] if self._power9 else []
        counters = [_field(code, _PMC) for code in codes if _field(code, _UNIT) in _L2_AND_L3_UNITS]
        return bool(counters) and 4 not in counters

    def counters_for(self, events: Sequence[Event[Need]]) -> tuple[str, ...] | None:
        """power_check_constraints."""
        if len(events) > self.spec.counters + self.spec.fixed_counters or self._lacks_pmc4(events):
            return None
        return super().counters_for(events)

    def why_unfit(self, members: Sequence[Event[Need]]) -> str:
        if self._lacks_pmc4(members):
            return "an L2 or L3 event needs one with pmc=4 ahead of it in its group"
        return super().why_unfit(members)
