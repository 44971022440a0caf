"""struct perf_branch_entry, and the kinds of branch that it can name."""

from collections.abc import Mapping
from enum import IntEnum

# The bit fields of an entry's third word, with their widths, in the header's order.
FLAG_WIDTHS = {
    "mispred": 1,
    "predicted": 1,
    "in_tx": 1,
    "abort": 1,
    "cycles": 16,
    "type": 4,
    "spec": 2,
    "new_type": 4,
    "priv": 3,
}
MAX_CYCLES = 0xFFFF
SPEC_NON_SPEC_CORRECT_PATH = 2
NO_HW_INDEX = 2**64 - 1


class BranchKind(IntEnum):
    """PERF_BR_*, as far as a task can take them."""

    COND = 1
    UNCOND = 2
    IND = 3
    CALL = 4
    IND_CALL = 5
    RET = 6
    SYSCALL = 7
    SYSRET = 8


def _shifts(*, big_endian: bool) -> dict[str, int]:
    """A big-endian compiler hands out bit fields from the top of the word."""
    shifts, used = {}, 0
    for name, width in FLAG_WIDTHS.items():
        shifts[name] = 64 - used - width if big_endian else used
        used += width
    return shifts


_SHIFTS = {"<": _shifts(big_endian=False), ">": _shifts(big_endian=True)}


def pack_flags(entry: Mapping[str, int], order: str) -> int:
    """`order` is the `struct` module's sign for the byte order."""
    return sum(entry[name] << shift for name, shift in _SHIFTS[order].items() if name in entry)


def unpack_flags(word: int, order: str) -> dict[str, int]:
    shifts = _SHIFTS[order]
    return {name: word >> shifts[name] & (1 << width) - 1 for name, width in FLAG_WIDTHS.items()}
