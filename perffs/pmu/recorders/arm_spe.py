"""Arm's Statistical Profiling Extension in its first version, as arm_spe_pmu.c drives it."""

import errno
from collections.abc import Callable, Mapping

from perffs.config.pmus import ArmSpeSpec
from perffs.errors import PerfError, invalid
from perffs.kernel.driver import AuxHandle, AuxWindow, Event, Platform, not_mine
from perffs.pmu.base import unsupported
from perffs.pmu.recorders.trace import TracePmu
from perffs.text import format_cpu_list, parse_cpu_list

_RULE = "arm_spe_pmu_event_init"
_PERF_AUXTRACE_ARM_SPE = 4
_PRIVILEGED = {"pa_enable": 1 << 1, "pct_enable": 1 << 2}
_RESERVED_EVENTS = 0xFFFF_00FF_0F55  # PMSEVFR_EL1_RES0_IMP


class ArmSpePmu(TracePmu):
    spec: ArmSpeSpec
    feature = "driver.arm_spe"

    def __init__(self, spec: ArmSpeSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        listed = None if spec.cpumask is None else parse_cpu_list(spec.cpumask)
        self._cpus = {cpu.index for cpu in self.world.cpus if listed is None or cpu.index in listed}

    def covers(self, cpu: int) -> bool:
        return cpu in self._cpus

    def cpu_files(self) -> Mapping[str, Callable[[], str]]:
        return {"cpumask": lambda: format_cpu_list(self._cpus)}

    def event_init(self, event: Event) -> None:
        attr = event.attr
        self.require_own_type(attr)
        if event.cpu >= 0 and not self.covers(event.cpu):
            raise not_mine(f"CPU {event.cpu} is not in the cpumask of {self.name}")
        if reserved := attr.config1 & _RESERVED_EVENTS:
            raise unsupported(f"event_filter cannot have the bits {reserved:#x}", _RULE)
        if attr.config3:
            raise unsupported(f"{self.name} has no inv_event_filter", _RULE)
        if attr.exclude_idle:
            raise unsupported(f"{self.name} cannot exclude idle time", _RULE)
        if attr.freq:
            raise invalid(f"{self.name} takes a period, and no frequency", rule=_RULE)
        self.check_exclusive(event)
        event.source = self.source(attr)

    def sees_the_kernel(self, event: Event) -> str | None:
        return next((term for term, bit in _PRIVILEGED.items() if event.attr.config & bit), None)

    def check_area(self, pages: int, *, snapshot: bool) -> None:
        if pages < 2:
            reason = f"{self.name} needs an AUX area of at least two pages"
            raise PerfError(errno.ENOMEM, reason, rule="arm_spe_pmu_setup_aux")

    def decoder_settings(self, event: Event, *, snapshot: bool) -> tuple[int, list[int]]:
        """As arm_spe_info_fill writes them."""
        return _PERF_AUXTRACE_ARM_SPE, [self.type, event.cpu >= 0]

    def window(self, handle: AuxHandle) -> AuxWindow:
        """__arm_spe_pmu_next_off: it writes up to a page boundary, and never round the end."""
        size, page, head = handle.area_size, handle.page_size, handle.head
        if handle.snapshot:  # arm_spe_pmu_next_snapshot_off
            return AuxWindow(size // 2 - head % (size // 2))
        end_of_room = head + handle.room
        limit = min(head - head % size + size, end_of_room - end_of_room % page)
        if head < handle.wakeup < end_of_room:
            limit = min(limit, handle.wakeup + -handle.wakeup % page)
        return AuxWindow(limit - head) if limit > head else AuxWindow(0, skip=handle.room)
