"""The PMUs of --host-events. The host judges their events and reports their hits."""

from perffs.abi.attr import Attr
from perffs.kernel.driver import Event, Overflow
from perffs.pmu.base import Driver
from perffs.world.task import Task


class HostPmu(Driver):
    software = True
    unlimited = True
    hosted = True

    def source(self, attr: Attr) -> str:
        if self.name == "breakpoint":
            return f"mem:{attr.config1:#x}"
        return f"{self.name}/config={attr.config:#x}/"

    def event_init(self, event: Event) -> None:
        self.refuse_branch_stack(event.attr)
        event.source = self.source(event.attr)

    def overflow(self, event: Event) -> Overflow:
        return Overflow.OCCURRENCE

    def rate(self, event: Event, task: Task) -> int:
        return 0
