"""The fields of a sample that perf_prepare_sample derives: registers, and facts of an address."""

from collections.abc import Mapping

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.config.machine import Machine
from perffs.world.accesses import physical_address
from perffs.world.registers import registers_at
from perffs.world.task import Task
from perffs.world.workload import GUEST_KERNEL, KERNEL, Location

WANTS_REGISTERS = c.SAMPLE_REGS_USER | c.SAMPLE_REGS_INTR


def _dump(registers: Mapping[int, int] | None, mask: int) -> dict[str, object] | None:
    if not registers:
        return None
    chosen = [registers.get(bit, 0) for bit in range(64) if mask >> bit & 1]
    return {"abi": c.REGS_ABI_64, "regs": chosen}


def register_fields(
    machine: Machine, attr: Attr, task: Task, location: Location
) -> dict[str, object]:
    """perf_sample_regs_user and perf_sample_regs_intr. A real task's are never invented."""
    user = interrupted = location.registers
    if not task.real:
        arch = machine.architecture
        if location.mode in (KERNEL, GUEST_KERNEL):
            frames = location.kernel_frames or (location.ip,)
            interrupted = registers_at(arch, frames, in_kernel=True)
            user = registers_at(arch, location.user_frames, in_kernel=False)
        else:
            frames = location.user_frames or (location.ip,)
            user = interrupted = registers_at(arch, frames, in_kernel=False)
    return {
        "regs_user": _dump(user, attr.sample_regs_user),
        "regs_intr": _dump(interrupted, attr.sample_regs_intr),
    }


def page_fields(machine: Machine, task: Task, location: Location) -> dict[str, int]:
    """perf_virt_to_phys and perf_get_page_size, for the access that a driver has reported."""
    assert location.access is not None
    size = location.access.page_size or machine.page_size
    physical = physical_address(task.pid, location.access.address, size)
    return {"phys_addr": physical, "data_page_size": size}
