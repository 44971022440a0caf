"""The branches of a simulated task: those that its stacks imply, or those that it is given.

Either way the task goes round one loop for ever, so its history is that loop repeated. The loop
of a stack goes down to the sampled function and comes back. For `main;solve;dot`, oldest first:

    dot -> dot (cond), dot -> solve (ret), solve -> main (ret), main -> main (cond),
    main -> solve (call), solve -> dot (call)
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from perffs.abi.branches import MAX_CYCLES, BranchKind
from perffs.errors import invalid, quoted, unknown
from perffs.text import join_words, parse_bool, parse_int, parse_pairs, split_words
from perffs.world.activity import Branch, BranchFilter
from perffs.world.stacks import KERNEL_MARK
from perffs.world.symbols import function_start
from perffs.world.workload import KERNEL, Location

_KINDS = {kind.name.lower(): kind for kind in BranchKind}
_GO_BACK = (BranchKind.RET, BranchKind.SYSRET)
_KERNEL_HALF = 1 << 63

End = str | int  # a function's name, or an address


class BranchLine(NamedTuple):
    """A line of `branches`."""

    kind: BranchKind
    source: End
    target: End
    mispredicted: bool
    cycles: int

    def __str__(self) -> str:
        ends = [end if isinstance(end, str) else hex(end) for end in (self.source, self.target)]
        flag = ["mispredicted"] if self.mispredicted else []
        return join_words([self.kind.name.lower(), *ends, *flag, f"cycles={self.cycles}"])

    @property
    def functions(self) -> list[str]:
        return [end for end in (self.source, self.target) if isinstance(end, str)]


def parse_branch(line: str) -> BranchLine:
    words = split_words(line)
    if len(words) < 3 or not all(words):
        raise invalid(f"{quoted(line)} must be a kind, a source and a target: 'call main solve'")
    if words[0] not in _KINDS:
        raise unknown("kind of branch", words[0], _KINDS)
    source, target = (
        parse_int(end, "an address") if end[0].isdigit() else end for end in words[1:3]
    )
    options = parse_pairs(words[3:], ("mispredicted", "cycles"))
    mispredicted = parse_bool(options.get("mispredicted", "0"), "mispredicted")
    cycles = parse_int(options.get("cycles", "1"), "cycles", 0, MAX_CYCLES)
    return BranchLine(_KINDS[words[0]], source, target, mispredicted, cycles)


class _Frame(NamedTuple):
    address: int  # in the middle of its function
    in_kernel: bool

    @property
    def start(self) -> int:
        return function_start(self.address, in_kernel=self.in_kernel)


def _branch(kind: BranchKind, source: _Frame, target: _Frame) -> Branch:
    """A call lies just before the address that it returns to, and all else goes to a start."""
    is_call = kind in (BranchKind.CALL, BranchKind.SYSCALL)
    return Branch(
        source.address - is_call,
        target.address if kind in _GO_BACK else target.start,
        kind,
        from_kernel=source.in_kernel,
        to_kernel=target.in_kernel,
    )


def _frames(location: Location) -> list[_Frame]:
    """Leaf first."""
    frames = [_Frame(address, True) for address in location.kernel_frames]
    frames += [_Frame(address, False) for address in location.user_frames]
    return frames or [_Frame(location.ip, location.mode == KERNEL)]


def _calls_and_returns(frames: Sequence[_Frame]) -> tuple[list[Branch], list[Branch]]:
    """Those between each frame and its caller, leaf first."""
    calls, returns = [], []
    for callee, caller in itertools.pairwise(frames):
        crosses = callee.in_kernel != caller.in_kernel
        calls.append(_branch(BranchKind.SYSCALL if crosses else BranchKind.CALL, caller, callee))
        returns.append(_branch(BranchKind.SYSRET if crosses else BranchKind.RET, callee, caller))
    return calls, returns


def _repeated(loop: Sequence[Branch], wanted: BranchFilter) -> tuple[Branch, ...]:
    return wanted.kept(itertools.cycle(wanted.kept(loop)))


def implied_branches(location: Location, wanted: BranchFilter) -> tuple[Branch, ...]:
    """What a branch stack holds at a location of the task's stacks, latest first."""
    frames = _frames(location)
    calls, returns = _calls_and_returns(frames)
    if wanted.call_stack:
        return wanted.kept(calls)
    leaf, root = frames[0], frames[-1]
    outer, inner = _branch(BranchKind.COND, root, root), _branch(BranchKind.COND, leaf, leaf)
    return _repeated([*calls, outer, *reversed(returns), inner], wanted)


def given_branches(
    lines: Sequence[BranchLine], addresses: Mapping[str, int], wanted: BranchFilter
) -> tuple[Branch, ...]:
    """What a branch stack holds just after the last of these lines, latest first."""

    def frame(end: End) -> _Frame:
        if isinstance(end, str):
            return _Frame(addresses[end], end.endswith(KERNEL_MARK))
        return _Frame(end, end >= _KERNEL_HALF)

    loop = []
    for kind, source, target, mispredicted, cycles in reversed(lines):
        branch = _branch(kind, frame(source), frame(target))
        loop.append(
            branch._replace(
                source=source if isinstance(source, int) else branch.source,
                target=target if isinstance(target, int) else branch.target,
                mispredicted=mispredicted,
                cycles=cycles,
            )
        )
    return _repeated(loop, wanted)
