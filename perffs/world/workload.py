"""Where a task is when a sample is taken."""

import bisect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from perffs import limits
from perffs.abi import constants as c
from perffs.errors import invalid, quoted
from perffs.text import ONE, format_fixed, parse_fixed
from perffs.world.symbols import SYSCALL_STACK

# A mode is the cpumode of a record's misc field.
USER, KERNEL = c.MISC_USER, c.MISC_KERNEL
GUEST_USER, GUEST_KERNEL = c.MISC_GUEST_USER, c.MISC_GUEST_KERNEL
NO_STACK = -1  # among a sampler's modes: hardware records an address, and no stack pointer
Modes = tuple[int, ...]
Shares = Mapping[int, int]  # mode -> parts of ONE

KERNEL_MARK = "_[k]"
GUEST_IPS = {GUEST_USER: 0x80001234, GUEST_KERNEL: 0x201234}
_MAX_WEIGHT = 10**19


class Location(NamedTuple):
    """Frames are leaf first, and include the sampled address."""

    mode: int
    ip: int
    kernel_frames: tuple[int, ...] = ()
    user_frames: tuple[int, ...] = ()
    # Only real processes have these.
    time: int | None = None
    registers: Mapping[int, int] | None = None  # by perf_regs number
    stack: bytes = b""


class Choices:
    """Locations by weight. A 64-bit hash picks one."""

    def __init__(self, weighted: Sequence[tuple[Location, int]]) -> None:
        self.locations = [location for location, _ in weighted]
        sums = list(itertools.accumulate(weight for _, weight in weighted))
        self.bounds = [(total << 64) // sums[-1] for total in sums[:-1]]

    def pick(self, hashed: int) -> int:
        return bisect.bisect_right(self.bounds, hashed)


class Trail(Protocol):
    """The addresses of a real task, as its sensor saw them."""

    def locate(self, runtime: int, modes: Modes) -> Location | None:
        """Where the task was at this much CPU time. None if in none of these modes."""


class Stack(NamedTuple):
    """A line of folded stacks; frames are root first."""

    frames: tuple[str, ...]
    weight: int

    def __str__(self) -> str:
        return f"{';'.join(self.frames)} {format_fixed(self.weight)}"


DEFAULT_STACKS = (Stack(("main",), ONE),)


def parse_stack(line: str) -> Stack:
    *names, weight = line.rsplit(None, 1)
    if not names or weight[0] not in "+-.0123456789":
        raise invalid(f"{quoted(line)} must be frames and a weight, such as 'main;solve;dot 70'")
    frames = tuple(frame.strip() or "[unknown]" for frame in names[0].split(";"))
    limits.check(len(frames), limits.STACK_DEPTH, "frames in a stack")
    return Stack(frames, parse_fixed(weight, f"the weight of {quoted(line)}", _MAX_WEIGHT))


def shares_of(kernel: int, guest: int, guest_kernel: int) -> dict[int, int]:
    user = ONE - kernel - guest - guest_kernel
    if user < 0:
        raise invalid("kernel, guest and guest_kernel add up to more than 1")
    return {USER: user, KERNEL: kernel, GUEST_USER: guest, GUEST_KERNEL: guest_kernel}


def choices_of(
    stacks: Sequence[Stack],
    shares: Shares,
    modes: Modes,
    addresses: Mapping[str, int],
    in_kernel: Callable[[int], Location] | None = None,
) -> Choices:
    """Weigh each mode by its share of the time, and each stack within its mode.

    Stacks with kernel frames serve kernel mode. A profile's own kernel frames are kept even
    where the task has no kernel share, so that real folded stacks keep their proportions.
    `in_kernel` gives the architecture's own account of a kernel-mode sample at an address.
    """

    def resolved(frames: Sequence[str]) -> tuple[int, ...]:
        return tuple(addresses[frame] for frame in reversed(frames))

    user: list[tuple[Location, int]] = []
    kernel: list[tuple[Location, int]] = []
    for frames, weight in [stack for stack in stacks if stack.weight] or DEFAULT_STACKS:
        split = next((at for at, f in enumerate(frames) if f.endswith(KERNEL_MARK)), len(frames))
        inner, outer = resolved(frames[split:]), resolved(frames[:split])
        location = Location(KERNEL if inner else USER, (inner or outer)[0], inner, outer)
        (kernel if inner else user).append((location, weight))
    by_mode = {mode: [(Location(mode, ip), 1)] for mode, ip in GUEST_IPS.items()}
    syscall = resolved([name + KERNEL_MARK for name in SYSCALL_STACK])
    main = resolved(DEFAULT_STACKS[0].frames)
    by_mode[KERNEL] = kernel or [
        (Location(KERNEL, syscall[0], syscall, location.user_frames), w) for location, w in user
    ]
    by_mode[USER] = user + (kernel if KERNEL in modes and not shares[KERNEL] else [])
    by_mode[USER] = by_mode[USER] or [(Location(USER, main[0], (), main), 1)]
    weighted = []
    for mode in modes:
        if shares.get(mode):
            total = sum(weight for _, weight in by_mode[mode])
            weighted += [(at, (shares[mode] * w << 64) // total) for at, w in by_mode[mode]]
    weighted = weighted or by_mode[USER]
    if NO_STACK in modes:
        weighted = [(Location(at.mode, at.ip), w) for at, w in weighted]
    elif in_kernel:
        weighted = [(in_kernel(at.ip) if at.mode == KERNEL else at, w) for at, w in weighted]
    return Choices(weighted)
