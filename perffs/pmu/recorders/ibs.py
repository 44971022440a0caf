"""Zen 4's instruction-based sampling: `ibs_op` follows an operation, and `ibs_fetch` a fetch.

Each has one counter on a CPU, always samples, and cannot tell the modes apart. A sample's raw data
is the capability word and the registers that perf_ibs_handle_irq reads.
"""

import errno
import struct
from collections.abc import Mapping, Sequence

from perffs.abi import constants as c
from perffs.abi import data_source as src
from perffs.abi.attr import Attr
from perffs.config.pmus import IbsSpec
from perffs.errors import PerfError, invalid
from perffs.kernel.driver import Event, Platform
from perffs.pmu.assignment import Need
from perffs.pmu.base import Driver, group_so_far, raw_source, unsupported
from perffs.pmu.counters import CounterPmu
from perffs.pmu.recorders import memory
from perffs.pmu.x86.core import X86Pmu
from perffs.world.accesses import physical_address
from perffs.world.activity import LATENCY, NO_DETAIL, Access, AccessFilter, Detail, Level
from perffs.world.task import Task
from perffs.world.workload import Location

_RULE = "perf_ibs_init"
_PERIOD_STEP = 16
_CAPS = 0xBFF  # CPUID 0x8000001b on Zen 4
_MAX_CNT = 0xFFFF
_FROM_MEMORY = AccessFilter(from_memory=True)

# IbsOpCtl
_OP_L3_MISS_ONLY, _OP_ENABLE, _OP_VALID, _OP_COUNT_OPS = (1 << bit for bit in (16, 17, 18, 19))
_OP_MAX_CNT_EXT = 0x7F << 20
# IbsOpData2's data source
_SOURCES = {Level.L3: 1, Level.RAM: 3}
_LINE_IS_OWNED = 1 << 5  # and not modified in another cache
# IbsOpData3
_LOAD, _STORE, _DC_MISS, _L2_MISS = 1 << 0, 1 << 1, 1 << 7, 1 << 20
_HIT_2M_PAGE, _HIT_1G_PAGE = 1 << 4, 1 << 5
_ADDRESSES_VALID = 0b11 << 17
_EIGHT_BYTES = 4 << 22
# IbsFetchCtl
_FETCH_ENABLE, _FETCH_VALID, _FETCH_COMPLETE = (1 << bit for bit in (48, 49, 50))
_FETCH_PHYSICAL_VALID, _FETCH_RANDOM, _FETCH_L3_MISS_ONLY = (1 << bit for bit in (52, 57, 59))
_FETCH_MISSED_EVERY_CACHE = sum(1 << bit for bit in (51, 58, 60, 61))  # L1, L2, op cache and L3


class IbsPmu(CounterPmu):
    spec: IbsSpec
    # A config has the period's bits 4 to 19 in _MAX_CNT, and any higher ones in their own places.
    high_period_bits = 0
    option_bits: int  # it takes those of them that its format files name

    def __init__(self, spec: IbsSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self.task_context = self.release.has("ibs.per_task")
        self.period_bits = _MAX_CNT | self.high_period_bits
        self.config_mask = self.period_bits | (self.option_bits & self.config_mask)

    def source(self, attr: Attr) -> str:
        return raw_source(self.name, Attr(config=attr.config & ~self.period_bits))

    def event_init(self, event: Event[Need]) -> None:
        attr = event.attr
        self.require_own_type(attr)
        if reserved := attr.config & ~self.config_mask:
            raise invalid(f"the bits {reserved:#x} of config are reserved", rule=_RULE)
        self.refuse_branch_stack(attr)
        if any(member.pmu is self for member in group_so_far(event)):
            raise invalid(f"a group can have only one event of {self.name}", rule="validate_group")
        period = self._period(attr)
        if excludes := attr.excludes():
            reason = f"{self.name} samples every mode, so it cannot take {', '.join(excludes)}"
            raise invalid(reason, rule="perf_try_init_event")
        attr.sample_period = period
        event.source, event.hw = self.source(attr), Need(self.general)

    def _period(self, attr: Attr) -> int:
        """From the attr, or else from the config."""
        in_config = (attr.config & _MAX_CNT) * _PERIOD_STEP
        in_config |= attr.config & self.high_period_bits
        if attr.sample_period and in_config:
            raise invalid("a period is given both in config and in the attr", rule=_RULE)
        if not attr.sample_period and not in_config:
            raise invalid(f"{self.name} can only sample, so it needs a period", rule=_RULE)
        if attr.freq:
            return attr.sample_period or in_config
        return in_config or max(_PERIOD_STEP, attr.sample_period // _PERIOD_STEP * _PERIOD_STEP)

    def first_period(self, event: Event[Need]) -> int:
        return _PERIOD_STEP

    def has_exact_ip(self, event: Event[Need]) -> bool:
        return True

    def _control(self, attr: Attr) -> int:
        """The options and the period, as the control register holds them."""
        period = 0 if attr.freq else attr.sample_period
        low, high = (period // _PERIOD_STEP) & _MAX_CNT, period & self.high_period_bits
        return (attr.config & ~self.period_bits) | high | low


class IbsFetchPmu(IbsPmu):
    option_bits = _FETCH_RANDOM | _FETCH_L3_MISS_ONLY

    def sample_fields(
        self, event: Event[Need], task: Task, location: Location
    ) -> Mapping[str, object]:
        """Every fetch hits the instruction cache, unless only misses are wanted."""
        control = self._control(event.attr)
        if control & _FETCH_L3_MISS_ONLY:
            control |= _FETCH_MISSED_EVERY_CACHE | LATENCY[Level.RAM] << 32
        else:
            control |= LATENCY[Level.L1] << 32
        control |= _FETCH_ENABLE | _FETCH_VALID | _FETCH_COMPLETE | _FETCH_PHYSICAL_VALID
        physical = physical_address(task.pid, location.ip, self.world.machine.page_size)
        return {"raw": _raw(event, control, location.ip, physical, 0)}


class IbsOpPmu(IbsPmu):
    high_period_bits = _OP_MAX_CNT_EXT
    option_bits = _OP_COUNT_OPS | _OP_L3_MISS_ONLY

    def register(self, others: Sequence[Driver]) -> None:
        for other in others:
            if isinstance(other, X86Pmu):
                other.forward_precise = self._forward

    def _forward(self, attr: Attr) -> PerfError:
        """forward_event_to_ibs: the core PMU disowns the event, perhaps after changing its type."""
        rule = "forward_event_to_ibs"
        if attr.precise_ip > 2:
            return unsupported("IBS gives a precise_ip of at most 2", rule)
        configs = {
            (c.TYPE_HARDWARE, 0): 0,
            (c.TYPE_RAW, 0x76): 0,
            (c.TYPE_RAW, 0xC1): _OP_COUNT_OPS,
        }
        if (attr.type, attr.config) in configs:
            attr.type, attr.config = self.type, configs[attr.type, attr.config]
        reason = "only cycles, r76 and rc1 can be precise, which ibs_op then samples"
        return PerfError(errno.ENOENT, reason, rule=rule)

    def rate_keys(self, source: str) -> Sequence[str]:
        config = self.encode(source.split("/")[1]).config
        return source, "instructions" if config & _OP_COUNT_OPS else "cycles"

    def task_rate(self, event: Event[Need], task: Task) -> int:
        """With l3missonly, it never interrupts a simulated task that stays in the caches."""
        wants_misses = event.attr.config & _OP_L3_MISS_ONLY and not task.real
        if wants_misses and not task.model.makes(_FROM_MEMORY, self.modes(event.attr)):
            return 0
        return super().task_rate(event, task)

    def detail(self, event: Event[Need]) -> Detail:
        attr = event.attr
        if attr.config & _OP_L3_MISS_ONLY:
            return Detail(accesses=_FROM_MEMORY)
        shown = attr.sample_type & (c.SAMPLE_RAW | c.ACCESS_FIELDS)
        return Detail(accesses=AccessFilter(others=True)) if shown else NO_DETAIL

    def sample_fields(
        self, event: Event[Need], task: Task, location: Location
    ) -> Mapping[str, object]:
        """perf_ibs_parse_ld_st_data."""
        attr, access = event.attr, location.access
        control = self._control(attr) | _OP_ENABLE | _OP_VALID
        to_retire = memory.ISSUE_CYCLES + (access.latency if access else 1)
        data = min(to_retire, 0xFFFF) << 16 | 1  # the cycles from tagging, and from completion
        if access is None:
            return {"raw": _raw(event, control, location.ip, data, 0, 0, 0, 0, 0)}
        page_size = access.page_size or self.world.machine.page_size
        addresses = access.address, physical_address(task.pid, access.address, page_size)
        of_access = _data2(access), _data3(access), *addresses
        fields = {
            "raw": _raw(event, control, location.ip, data, *of_access, 0),
            "addr": access.address,
            "data_src": self._data_source(access),
        }
        if _is_load_miss(access):
            fields["weight"] = memory.weight(attr, access.latency, to_retire)
        return fields

    def _data_source(self, access: Access) -> int:
        """perf_ibs_get_data_src. Past the L2, the level of a store is not known."""
        known = not access.is_store or access.level in (Level.L1, Level.L2)
        level = memory.hit_at(access.level) if known else src.LVL_NA | src.LVLNUM_NA
        rest = src.SNOOP_NA | src.LOCK_NA | src.TLB_L1 | src.TLB_HIT
        return memory.operation(access) | level | rest


def _raw(event: Event[Need], *registers: int) -> str:
    return struct.pack(f"{event.layout.order}I{len(registers)}Q", _CAPS, *registers).hex()


def _data2(access: Access) -> int:
    if access.is_store:
        return 0
    return _SOURCES.get(access.level, 0) | (_LINE_IS_OWNED if access.level is Level.L3 else 0)


def _is_load_miss(access: Access) -> bool:
    return not access.is_store and access.level is not Level.L1


def _data3(access: Access) -> int:
    data = (_STORE if access.is_store else _LOAD) | _ADDRESSES_VALID | _EIGHT_BYTES
    data |= {1 << 21: _HIT_2M_PAGE, 1 << 30: _HIT_1G_PAGE}.get(access.page_size, 0)
    if access.level is not Level.L1:
        data |= _DC_MISS
    if access.level in (Level.L3, Level.RAM):
        data |= _L2_MISS
    return data | (access.latency << 32 if _is_load_miss(access) else 0)
