"""The Itanium 2's control (PMC) and data (PMD) registers, as one context sees them."""

import msgspec

from perffs.abi.words import set_bits
from perffs.errors import PerfError, invalid
from perffs.world.workload import GUEST_KERNEL, GUEST_USER, KERNEL, USER, Modes

PMCS, PMDS = 16, 18
COUNTERS = range(4, 8)
WRAP = 2**64

_LEVELS = {0x1: (KERNEL, GUEST_KERNEL), 0x8: (USER, GUEST_USER)}
_OVERFLOW_INTERRUPT = 1 << 5
_PRIVILEGED_MONITOR = 1 << 6
_PMU_ENABLE = 1 << 23  # of PMC4
_RETFL_EINVAL = 1 << 30


class Pmc(msgspec.Struct, frozen=True):
    value: int = 0
    notify: bool = False
    companions: int = 0  # the PMDs that are reset along with this one's

    @property
    def event(self) -> int:
        return self.value >> 8 & 0xFF

    @property
    def modes(self) -> Modes:
        return tuple(mode for bit, modes in _LEVELS.items() if self.value & bit for mode in modes)


class Pmd(msgspec.Struct):
    value: int = 0
    short: int = 0
    long: int = 0
    loaded: int = 0  # the value last written or reset to
    phase: int = 0  # the fraction of an event counted beyond `value`, out of flow.PARTS

    def load(self, value: int) -> None:
        self.value = self.loaded = value


def unimplemented_pmds(mask: int) -> str:
    """Why a mask of PMDs is invalid, or "" if it is valid."""
    highest = mask.bit_length() - 1
    return f"PMD{highest} is not implemented; the last is {PMDS - 1}" if highest >= PMDS else ""


def _flagged(reason: str) -> PerfError:
    """Linux also marks the bad element of the caller's array, with PFM_REG_RETFL_EINVAL."""
    return invalid(f"{reason} (the element's flags get {_RETFL_EINVAL:#x})")


class Registers:
    def __init__(self) -> None:
        self.pmcs: dict[int, Pmc] = {}
        self.pmds = [Pmd() for _ in range(PMDS)]
        self.used: set[int] = set()  # the PMDs that may be read

    def inherited(self) -> "Registers":
        """A child's copy, whose counters start from their last loaded values."""
        child = Registers()
        child.pmcs, child.used = dict(self.pmcs), set(self.used)
        child.pmds = [
            Pmd(value=pmd.loaded, short=pmd.short, long=pmd.long, loaded=pmd.loaded)
            for pmd in self.pmds
        ]
        return child

    def write_pmc(self, number: int, pmc: Pmc, *, system_wide: bool, can_notify: bool) -> None:
        """pfm_write_pmcs, for one register."""
        if number >= PMCS:
            raise _flagged(f"PMC{number} is not implemented; the last is {PMCS - 1}")
        if number < COUNTERS.start:
            raise _flagged(f"PMC{number} holds overflow status, which only the kernel writes")
        if number in COUNTERS and bool(pmc.value & _PRIVILEGED_MONITOR) != system_wide:
            must = "set in a system-wide" if system_wide else "clear in a per-task"
            raise _flagged(f"bit 6 of PMC{number}, privileged monitor, must be {must} context")
        if pmc.notify and not can_notify:
            raise _flagged(f"PMC{number} asks to notify, but the context has no task to notify")
        if problem := unimplemented_pmds(pmc.companions):
            raise _flagged(problem)
        if number in COUNTERS:
            forced = _OVERFLOW_INTERRUPT | (_PMU_ENABLE if number == COUNTERS.start else 0)
            pmc = msgspec.structs.replace(pmc, value=pmc.value | forced)
            self.used.add(number)
        self.pmcs[number] = pmc

    def write_pmd(self, number: int, value: int, short: int, long: int) -> None:
        """pfm_write_pmds, for one register."""
        if number >= PMDS:
            raise _flagged(f"PMD{number} is not implemented; the last is {PMDS - 1}")
        self.pmds[number] = Pmd(value, short, long, loaded=value)
        self.used.add(number)

    def read_pmd(self, number: int) -> int:
        """pfm_read_pmds, for one register."""
        if number not in self.used:
            raise _flagged(f"PMD{number} is not in use: neither it nor its PMC has been written")
        return self.pmds[number].value

    def counting(self) -> dict[int, Pmc]:
        """The PMCs of the counters that count at some privilege level."""
        return {n: pmc for n in COUNTERS if (pmc := self.pmcs.get(n)) and pmc.modes}

    def reset_by(self, overflowed: int) -> int:
        """The mask of the PMDs to reset when these counters overflow: they and their companions."""
        mask = overflowed
        for number in set_bits(overflowed):
            mask |= self.pmcs[number].companions
        return mask
