"""The PMUs of --host-events. The host judges their events and reports their hits."""

from collections.abc import Mapping

from perffs.abi.attr import Attr
from perffs.kernel.driver import Event, Overflow
from perffs.pmu.base import Driver
from perffs.world.accesses import physical_address
from perffs.world.task import Task
from perffs.world.workload import Location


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

    def sample_fields(self, event: Event, task: Task, location: Location) -> Mapping[str, object]:
        """A breakpoint's sample has an address, whose page is described as the machine's."""
        if not location.addr:
            return {}
        size = self.world.machine.page_size
        physical = physical_address(task.pid, location.addr, size)
        return {"phys_addr": physical, "data_page_size": size}
