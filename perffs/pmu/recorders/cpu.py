"""A core PMU that can add a branch stack and a memory access to its samples."""

import errno
from collections.abc import Collection, Mapping

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.config.pmus import CpuSpec, MemoryEvent
from perffs.errors import PerfError
from perffs.kernel.driver import Event, Platform
from perffs.pmu.assignment import Need
from perffs.pmu.core import CorePmu
from perffs.pmu.recorders import memory
from perffs.pmu.recorders.branch_stack import branch_unit
from perffs.world.activity import Detail
from perffs.world.task import Task
from perffs.world.workload import Location


def _has_branch_stack(attr: Attr) -> bool:
    return bool(attr.sample_type & c.SAMPLE_BRANCH_STACK)


class RecordingPmu(CorePmu):
    spec: CpuSpec

    def __init__(self, spec: CpuSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self._branch_unit = branch_unit(spec)
        self.branch_stack_users: dict[Event[Need], None] = {}
        # Open events of another PMU, with which the branch stack shares hardware.
        self.branch_stack_rivals: Collection[Event] = ()

    # Opening

    def check_branch_stack(self, attr: Attr) -> None:
        if self._branch_unit is None:
            self.refuse_branch_stack(attr)
        elif self._branch_unit.is_needed(attr):
            self._branch_unit.check(attr, self.code(attr))
            for rival in self.branch_stack_rivals:
                reason = f"this CPU has no branch stack while {rival} traces"
                raise PerfError(errno.EBUSY, reason, rule="x86_add_exclusive")

    def need_of(self, code: int, event: Event[Need]) -> Need:
        need = super().need_of(code, event)
        if self._branch_unit and self._branch_unit.is_needed(event.attr):
            return need._replace(settings=need.settings + self._branch_unit.settings(event.attr))
        return need

    def opened(self, event: Event[Need]) -> None:
        super().opened(event)
        if self._branch_unit and self._branch_unit.is_needed(event.attr):
            self.branch_stack_users[event] = None

    def closed(self, event: Event[Need]) -> None:
        super().closed(event)
        self.branch_stack_users.pop(event, None)

    # Sampling

    def _memory_event(self, attr: Attr) -> MemoryEvent | None:
        if not attr.sample_period or not self.spec.memory_events:
            return None
        code = self.code(attr)
        return next((m for m in self.spec.memory_events if m.selects(code, attr.precise_ip)), None)

    def detail(self, event: Event[Need]) -> Detail:
        attr, unit = event.attr, self._branch_unit
        kind = self._memory_event(attr)
        return Detail(
            unit.filter(attr) if unit and _has_branch_stack(attr) else None,
            memory.access_filter(kind, self.config1(attr)) if kind else None,
        )

    def task_rate(self, event: Event[Need], task: Task) -> int:
        """An event for loads that a simulated task never makes counts nothing."""
        if not task.real and (kind := self._memory_event(event.attr)):
            wanted = memory.access_filter(kind, self.config1(event.attr))
            if not task.model.makes(wanted, self.modes(event.attr)):
                return 0
        return super().task_rate(event, task)

    def sample_fields(
        self, event: Event[Need], task: Task, location: Location
    ) -> Mapping[str, object]:
        attr, unit = event.attr, self._branch_unit
        fields: dict[str, object] = {}
        if unit and _has_branch_stack(attr):
            fields["branch_stack"] = unit.field(attr, unit.filter(attr).kept(location.branches))
        if location.access and (kind := self._memory_event(attr)):
            fields |= memory.access_fields(kind, attr, location.access)
        return fields
