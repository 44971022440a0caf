"""The five kinds of hardware that keep a branch stack: what each accepts, and what it reports."""

from collections.abc import Sequence

from perffs.abi import branches as abi
from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.branches import BranchKind
from perffs.config.pmus import CpuSpec
from perffs.errors import invalid
from perffs.pmu.assignment import Setting
from perffs.pmu.base import unsupported
from perffs.text import parse_int
from perffs.world.activity import Branch, BranchFilter

_CALLS = {BranchKind.CALL, BranchKind.IND_CALL}
_KINDS = {
    "any": set(BranchKind),
    "any_call": {*_CALLS, BranchKind.SYSCALL},
    "any_return": {BranchKind.RET, BranchKind.SYSRET},
    "ind_call": {BranchKind.IND_CALL},
    "cond": {BranchKind.COND},
    "ind_jump": {BranchKind.IND},
    "call": {BranchKind.CALL},
    "call_stack": _CALLS,
}
_LEVELS = {"user", "kernel", "hv"}
_TRANSACTIONS = {"abort_tx", "in_tx", "no_tx"}
_TAKEN_BRANCHES, _AMD_RAW_MASK = 0xC4, 0xFFF84FFFF
_MAX_DEPTH = 1024


def _bits(attr: Attr) -> set[str]:
    return {name for name, bit in c.BRANCH_BITS.items() if attr.branch_sample_type & bit}


def _kinds(bits: set[str]) -> frozenset[BranchKind]:
    return frozenset(kind for name in bits & _KINDS.keys() for kind in _KINDS[name])


class BranchUnit:
    """Subclasses refuse what their hardware lacks, and leave out what it does not record."""

    usual_depth = 32

    def __init__(self, spec: CpuSpec) -> None:
        self.name = spec.name
        given = spec.caps.get("branches", str(self.usual_depth))
        self.depth = parse_int(given, "caps.branches", 1, _MAX_DEPTH)

    def is_needed(self, attr: Attr) -> bool:
        """Whether the event takes the hardware: has_branch_stack."""
        return bool(attr.sample_type & c.SAMPLE_BRANCH_STACK)

    def check(self, attr: Attr, code: int) -> None:
        """`code` is the event's raw config."""
        raise NotImplementedError

    def filter(self, attr: Attr) -> BranchFilter:
        bits = _bits(attr)
        kinds = _kinds(bits)
        if "in_tx" in bits and "no_tx" not in bits:
            kinds = frozenset()  # no task is ever in a transaction
        return BranchFilter(
            self.depth, kinds, "user" in bits, "kernel" in bits, "call_stack" in bits
        )

    def settings(self, attr: Attr) -> tuple[Setting, ...]:
        """The registers that events which run together must agree on."""
        return ()

    def field(self, attr: Attr, branches: Sequence[Branch]) -> dict[str, object]:
        """A sample's `branch_stack`."""
        bits = _bits(attr)
        entries = [
            {"from": branch.source, "to": branch.target, **self._flags(bits, branch)}
            for branch in branches
        ]
        return {"hw_idx": self._hw_idx(len(entries)), "entries": entries}

    def _flags(self, bits: set[str], branch: Branch) -> dict[str, int]:
        return {"mispred": branch.mispredicted, "predicted": not branch.mispredicted}

    def _hw_idx(self, count: int) -> int:
        return abi.NO_HW_INDEX


class Lbr(BranchUnit):
    """Intel's last branch record, as from Skylake."""

    def is_needed(self, attr: Attr) -> bool:
        """intel_pmu_hw_config goes by the filter, even if no sample is to have the branches."""
        is_only_read = not attr.sample_period and attr.sample_type & c.SAMPLE_READ
        return bool(attr.branch_sample_type) and not is_only_read

    def check(self, attr: Attr, code: int) -> None:
        bits = _bits(attr)
        if "counters" in bits:
            raise invalid(f"{self.name} logs no counters with a branch", rule="intel_pmu_hw_config")
        # Linux looks at ind_jump and call only after this check.
        clashing = bits & ({"any", "any_call", "any_return", "ind_call", "cond"} | _TRANSACTIONS)
        if "call_stack" in bits and clashing:
            reason = f"call_stack cannot be combined with {min(clashing)}"
            raise invalid(reason, rule="intel_pmu_setup_sw_lbr_filter")

    def settings(self, attr: Attr) -> tuple[Setting, ...]:
        """intel_pmu_setup_hw_lbr_filter: one filter serves all the events of a CPU."""
        bits = _bits(attr)
        kinds = _kinds(bits)
        switches = [kind in kinds for kind in BranchKind]
        switches += [name in bits for name in ("user", "kernel", "call_stack")]
        switches.append(self._has_info(bits))
        value = sum(is_on << index for index, is_on in enumerate(switches))
        return (Setting(("the branch filter",), value),)

    def _has_info(self, bits: set[str]) -> bool:
        """LBR_NO_INFO needs both."""
        return not {"no_flags", "no_cycles"} <= bits

    def _has_type(self, bits: set[str]) -> bool:
        return "type_save" in bits

    def _flags(self, bits: set[str], branch: Branch) -> dict[str, int]:
        flags: dict[str, int] = {"type": branch.kind} if self._has_type(bits) else {}
        if self._has_info(bits):
            flags |= super()._flags(bits, branch)
            flags["cycles"] = branch.cycles
        return flags

    def _hw_idx(self, count: int) -> int:
        """The top of a stack whose first entry went to index 0."""
        return (count - 1) % self.depth


class ArchLbr(Lbr):
    """Intel's architectural LBR, from Alder Lake. It always has types, and has no top."""

    def _has_info(self, bits: set[str]) -> bool:
        return True

    def _has_type(self, bits: set[str]) -> bool:
        return True

    def _hw_idx(self, count: int) -> int:
        return 0


class AmdLbr(BranchUnit):
    """AMD's LbrExtV2, from Zen 4."""

    usual_depth = 16

    def check(self, attr: Attr, code: int) -> None:
        if lacking := _bits(attr) & {"call_stack", "no_flags", "no_cycles", *_TRANSACTIONS}:
            reason = f"the branch stack of {self.name} has no {min(lacking)}"
            raise unsupported(reason, "amd_pmu_lbr_setup_filter")

    def _flags(self, bits: set[str], branch: Branch) -> dict[str, int]:
        flags = super()._flags(bits, branch)
        flags["spec"] = abi.SPEC_NON_SPEC_CORRECT_PATH
        if "type_save" in bits:
            flags["type"] = branch.kind
        return flags

    def _hw_idx(self, count: int) -> int:
        return 0


class Brs(BranchUnit):
    """AMD's branch sampling, on Zen 3: the branches after an overflow of one event."""

    usual_depth = 16

    def check(self, attr: Attr, code: int) -> None:
        rule = "amd_brs_hw_config"
        if code & _AMD_RAW_MASK != _TAKEN_BRANCHES:
            raise invalid(f"only config {_TAKEN_BRANCHES:#x} can have a branch stack", rule=rule)
        if attr.freq or attr.sample_period <= self.depth:
            raise invalid(f"a branch stack needs a fixed period above {self.depth}", rule=rule)
        if _bits(attr) - _LEVELS != {"any"}:
            raise invalid("the only branch filter is any", rule="amd_brs_setup_filter")

    def _flags(self, bits: set[str], branch: Branch) -> dict[str, int]:
        return {}


class Bhrb(BranchUnit):
    """POWER's branch history rolling buffer."""

    def check(self, attr: Attr, code: int) -> None:
        if _bits(attr) - _LEVELS not in ({"any"}, {"any_call"}):
            reason = "the branch filter must be either any or any_call, and nothing else"
            raise unsupported(reason, "power_pmu_event_init")

    def filter(self, attr: Attr) -> BranchFilter:
        """It follows the counter's own privilege levels."""
        asked = super().filter(attr)
        return asked._replace(user=not attr.exclude_user, kernel=not attr.exclude_kernel)


_UNITS: dict[str, type[BranchUnit]] = {
    "lbr": Lbr,
    "arch_lbr": ArchLbr,
    "amd_lbr": AmdLbr,
    "brs": Brs,
    "bhrb": Bhrb,
}


def branch_unit(spec: CpuSpec) -> BranchUnit | None:
    """A table that names no kind, yet tells tools of a depth, gets what they would expect."""
    kind = spec.branch_stack or ("lbr" if "branches" in spec.caps else "none")
    return _UNITS[kind](spec) if kind in _UNITS else None
