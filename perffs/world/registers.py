"""The registers of a simulated task. Those that tell where it is are set, and the rest are 0."""

from collections.abc import Sequence
from typing import NamedTuple

from perffs.abi.arch import Arch, Family

_USER_STACK_TOP = 0x7FFFFFFFF000  # as in `ordinary_mappings`
_KERNEL_STACK_TOP = 0xFFFFC90000004000
_FRAME_BYTES = 0x40


class _Numbers(NamedTuple):
    """In the architecture's enum perf_event_*_regs."""

    pc: int
    sp: int
    frame: int | None = None
    link: int | None = None


_NUMBERS: dict[Family, _Numbers] = {
    "x86": _Numbers(pc=8, sp=7, frame=6),
    "arm": _Numbers(pc=32, sp=31, frame=29, link=30),
    "power": _Numbers(pc=32, sp=1, link=36),
    "s390": _Numbers(pc=33, sp=15, link=14),
}
# x86's flags, cs and ss.
_X86_USER = {9: 0x202, 10: 0x33, 11: 0x2B}
_X86_KERNEL = {9: 0x202, 10: 0x10, 11: 0x18}


def registers_at(arch: Arch, frames: Sequence[int], *, in_kernel: bool) -> dict[int, int]:
    """By perf_regs number. `frames` are those of one privilege level, leaf first."""
    numbers = _NUMBERS.get(arch.family)
    if numbers is None or not frames:
        return {}
    top = _KERNEL_STACK_TOP if in_kernel else _USER_STACK_TOP
    sp = top - len(frames) * _FRAME_BYTES & arch.address_mask
    registers = {numbers.pc: frames[0], numbers.sp: sp}
    if numbers.frame is not None:
        registers[numbers.frame] = sp + _FRAME_BYTES - 16
    if numbers.link is not None and len(frames) > 1:
        registers[numbers.link] = frames[1]
    if arch.family == "x86":
        registers |= _X86_KERNEL if in_kernel else _X86_USER
    return registers
