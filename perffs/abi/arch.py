"""What differs from one architecture to the next. Code asks these fields, and never the name."""

from typing import Literal, NamedTuple

Family = Literal["x86", "arm", "power", "s390", "ia64"]


class Arch(NamedTuple):
    name: str  # as `uname -m` spells it
    family: Family  # decides the form of /proc/cpuinfo, and which files only it has
    elf_machine: int  # e_machine
    kernel_text: int  # the address of _text
    sample_registers: int  # the bits of sample_regs_* that perf_reg_validate accepts
    address_mask: int = 2**64 - 1
    extended_registers: int = 0  # PERF_REG_EXTENDED_MASK: only some PMUs can sample these


def _first(registers: int) -> int:
    return (1 << registers) - 1


# A 64-bit task cannot ask for DS, ES, FS or GS, which are bits 12 to 15.
X86_64 = Arch(
    "x86_64",
    "x86",
    62,
    0xFFFFFFFF81000000,
    _first(24) & ~0xF000,
    extended_registers=_first(32) << 32,  # XMM0 to XMM15, two bits each
)

BY_NAME = {
    arch.name: arch
    for arch in (
        X86_64,
        Arch("aarch64", "arm", 183, 0xFFFF800080000000, _first(33)),
        Arch("ppc64le", "power", 21, 0xC000000000000000, _first(45)),
        Arch("ppc64", "power", 21, 0xC000000000000000, _first(45)),
        Arch("s390x", "s390", 22, 0x100000, _first(34)),
        Arch("s390", "s390", 22, 0x100000, _first(34), address_mask=0x7FFFFFFF),
        # IA-64 never had perf_event, so Linux gives no mask to copy.
        Arch("ia64", "ia64", 50, 0xA000000100000000, _first(45)),
    )
}
ALIASES = {"arm64": "aarch64"}


def named(name: str) -> Arch:
    """One that we do not know gets the rules of x86-64."""
    return BY_NAME.get(ALIASES.get(name, name), X86_64)
