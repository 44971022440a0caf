"""The s390 counter facility: numbered counters in sets, which any number of events can read."""

import errno
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.config.pmus import CpumCfSpec, CpumSfSpec
from perffs.errors import PerfError, invalid
from perffs.kernel.driver import Event, Platform, not_mine
from perffs.pmu.base import DeviceFile, unsupported
from perffs.pmu.s390.cpum_sf import is_for_sampler
from perffs.pmu.s390.cpumf import Facility
from perffs.world.task import Cpu, Task
from perffs.world.workload import GUEST_KERNEL, GUEST_USER, KERNEL, USER


class CounterSet(NamedTuple):
    name: str
    numbers: range
    bit: int  # of the authorization, enable and activation masks


BASIC = CounterSet("basic", range(32), 0x02)
PROBLEM_STATE = CounterSet("problem-state", range(32, 64), 0x04)
CRYPTO = CounterSet("crypto", range(64, 128), 0x08)
EXTENDED = CounterSet("extended", range(128, 288), 0x01)
MT_DIAGNOSTIC = CounterSet("MT-diagnostic", range(448, 496), 0x20)
_SETS = (BASIC, PROBLEM_STATE, CRYPTO, EXTENDED, MT_DIAGNOSTIC)

_INIT = "__hw_perf_event_init"
_GENERIC = ("cycles", "instructions")  # counters 0 and 1
_GENERIC_IDS = 7  # the length of cpumf_generic_events_basic
_GENERIC_COUNTERS = (0, 1, 32, 33)  # named by number, they still take the exclude bits
_TWINS = range(32, 38)  # count what 0 to 5 do, in user mode only
_UNDEFINED_IN_2013 = (range(6, 32), range(38, 64), range(80, 128))
_LAST_EXTENDED = (127, 159, 175, 255, 255, 255, 287)  # by second version


def _set_of(number: int) -> CounterSet | None:
    return next((one for one in _SETS if number in one.numbers), None)


class CpumCfPmu(Facility):
    """An event's state is the number of its counter."""

    spec: CpumCfSpec
    unlimited = True
    counter_total = 256

    def __init__(self, spec: CpumCfSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        # Today it has perf_sw_context, so that a sample of cpum_sf can read its group's counters.
        self.software = self.modern

    def _number(self, attr: Attr) -> int:
        """The counter that an attr asks for: cpumf_pmu_event_type and __hw_perf_event_init."""
        number = attr.config
        if attr.type not in (c.TYPE_HARDWARE, c.TYPE_RAW, self.type):
            raise not_mine(f"{self.name} has no cache events")
        named_generic = self.modern and attr.type != c.TYPE_RAW and number in _GENERIC_COUNTERS
        if attr.type != c.TYPE_HARDWARE and not named_generic:
            if attr.exclude_user or attr.exclude_kernel or attr.exclude_hv:
                raise unsupported(f"a raw counter of {self.name} cannot exclude any mode", _INIT)
            return number
        if attr.exclude_user and not attr.exclude_kernel:
            raise unsupported(f"{self.name} has no counters for the kernel alone", _INIT)
        if named_generic and number in _TWINS:
            return number
        if number >= _GENERIC_IDS:
            raise unsupported(f"{self.name} knows no generic event {number}", _INIT)
        if number >= len(_GENERIC):
            raise not_mine(f"of the generic events, {self.name} has only cycles and instructions")
        return number + (_TWINS.start if attr.exclude_kernel and not attr.exclude_user else 0)

    def _source(self, number: int) -> str:
        return _GENERIC[number] if number < len(_GENERIC) else f"{self.name}/config={number:#x}/"

    def source(self, attr: Attr) -> str:
        number = self._number(attr)
        if number in _TWINS:
            twin = self._source(number - _TWINS.start)
            raise invalid(f"counter {number} is the user-mode share of {twin}; set that rate")
        return self._source(number)

    def _leaves_to_sampler(self, attr: Attr) -> bool:
        if self.modern:
            return bool(attr.sample_period)
        has_sampler = any(isinstance(pmu, CpumSfSpec) for pmu in self.world.machine.pmu)
        return has_sampler and is_for_sampler(attr)

    def event_init(self, event: Event[int]) -> None:
        attr = event.attr
        if self._leaves_to_sampler(attr):
            raise not_mine(f"{self.name} counts, and does not sample")
        if attr.sample_period and attr.type != c.TYPE_HW_CACHE:
            reason = f"{self.name} has no interrupt, so it cannot sample"
            raise invalid(reason, rule="cpumf_pmu_event_init")
        number = self._number(attr)
        self._check_counter(number)
        event.source = self._source(number - (_TWINS.start if number in _TWINS else 0))
        event.hw = number

    def _check_counter(self, number: int) -> None:
        spec, counter_set = self.spec, _set_of(number)
        if counter_set is None or (number >= self.counter_total and not self.modern):
            code = errno.ENOENT if self.modern and number > 0xFFFF else errno.EINVAL
            raise PerfError(code, f"counter {number} is in no counter set", rule=_INIT)
        if not self.modern and any(number in gap for gap in _UNDEFINED_IN_2013):
            raise unsupported(f"the {counter_set.name} set has no counter {number}", _INIT)
        if not spec.authorization & counter_set.bit:
            code = errno.EPERM if spec.rules == "2013" else errno.ENOENT
            mask = f"the mask is {spec.authorization:04x}"
            reason = f"the {counter_set.name} counter set is not authorized; {mask}"
            raise PerfError(code, reason, rule=_INIT)
        rule = "validate_ctr_version"
        if not self._in_version(number, counter_set):
            raise unsupported(f"counter version {self._version} has no counter {number}", rule)
        if counter_set is MT_DIAGNOSTIC and not self.world.machine.topology.has_smt:
            reason = "the MT-diagnostic counters need more than one thread to a core"
            raise unsupported(reason, rule)

    def _in_version(self, number: int, counter_set: CounterSet) -> bool:
        second = self.spec.second_version
        if counter_set is CRYPTO:
            return not second or number <= (83 if second >= 6 else 79)
        if counter_set is EXTENDED:
            return number <= _LAST_EXTENDED[min(second, 6)]
        return second >= 4 if counter_set is MT_DIAGNOSTIC else self.spec.first_version >= 1

    @property
    def _version(self) -> str:
        return f"{self.spec.first_version}.{self.spec.second_version}"

    def add(self, events: Sequence[Event[int]], cpu: Cpu) -> bool:
        for event in events:
            event.counter = str(event.hw)
        return super().add(events, cpu)

    def rate(self, event: Event[int], task: Task) -> int:
        """The counter's number, not the exclude bits, says which modes it sees."""
        kernel = () if event.hw in PROBLEM_STATE.numbers else (KERNEL, GUEST_KERNEL)
        return self.task_rate(event, task) * task.workload.share((USER, GUEST_USER, *kernel))

    def _active(self, cpu: Cpu) -> list[CounterSet]:
        return [one for one in _SETS if any(e.hw in one.numbers for e in self.placed(cpu))]

    def _sets(self) -> str:
        return "".join(
            f"cpu={cpu.index} active={','.join(one.name for one in self._active(cpu)) or '-'}\n"
            for cpu in self.world.online()
        )

    def files(self) -> Mapping[str, DeviceFile]:
        return {f"hw/{self.name}/sets": DeviceFile(self._sets)}

    def service_level(self) -> list[str]:
        """sl_print_counter."""
        if self.platform.faults.fires("qctri", self.name):
            return []
        mask = self.spec.authorization
        return [f"Counter facility: version={self._version} authorization={mask:04x}"]

    def dump(self, cpu: Cpu) -> list[str]:
        """print_debug_cf."""
        if self.platform.faults.fires("qctri", self.name):
            return []
        active = sum(one.bit for one in self._active(cpu))
        masks = f"A={self.spec.authorization:04x} E={active:04x} C={active:04x}"
        return [f"perf: CPU[{cpu.index}] CPUM_CF: ver={self._version} {masks}"]
