"""Folded stacks, and the locations that they give a simulated task's samples."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from perffs import limits
from perffs.errors import invalid, quoted
from perffs.text import ONE, format_fixed, parse_fixed
from perffs.world.symbols import SYSCALL_STACK
from perffs.world.workload import (
    GUEST_IPS,
    KERNEL,
    NO_STACK,
    USER,
    Choices,
    Location,
    Modes,
    Shares,
)

KERNEL_MARK = "_[k]"
_MAX_WEIGHT = 10**19

Weighted = list[tuple[Location, int]]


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
    # Stacks share most of their frames, so each name is kept once.
    frames = tuple(sys.intern(frame.strip() or "[unknown]") for frame in names[0].split(";"))
    limits.check(len(frames), limits.STACK_DEPTH, "frames in a stack")
    return Stack(frames, parse_fixed(weight, f"the weight of {quoted(line)}", _MAX_WEIGHT))


def _location(frames: Sequence[str], addresses: Mapping[str, int]) -> Location:
    """The first marked frame, and all that it calls, are the kernel's."""
    marked = (at for at, frame in enumerate(frames) if frame.endswith(KERNEL_MARK))
    first_kernel = next(marked, len(frames))
    user = tuple(addresses[frame] for frame in reversed(frames[:first_kernel]))
    kernel = tuple(addresses[frame] for frame in reversed(frames[first_kernel:]))
    return (
        Location(KERNEL, kernel[0], kernel, user) if kernel else Location(USER, user[0], (), user)
    )


def _by_mode(
    stacks: Sequence[Stack], shares: Shares, modes: Modes, addresses: Mapping[str, int]
) -> dict[int, Weighted]:
    """Some locations for every mode, made up where the stacks have none."""
    used = [stack for stack in stacks if stack.weight] or DEFAULT_STACKS
    located = [(_location(stack.frames, addresses), stack.weight) for stack in used]
    user = [(location, weight) for location, weight in located if location.mode == USER]
    kernel = [(location, weight) for location, weight in located if location.mode == KERNEL]
    if kernel and KERNEL in modes and not shares[KERNEL]:
        # A real profile's kernel frames keep their proportion, though the task has no such share.
        user += kernel
    if not kernel:
        syscall = _location([name + KERNEL_MARK for name in SYSCALL_STACK], addresses)
        kernel = [(syscall._replace(user_frames=at.user_frames), weight) for at, weight in user]
    if not user:
        user = [(_location(DEFAULT_STACKS[0].frames, addresses), 1)]
    guests = {mode: [(Location(mode, ip), 1)] for mode, ip in GUEST_IPS.items()}
    return {USER: user, KERNEL: kernel, **guests}


def choices_of(
    stacks: Sequence[Stack],
    shares: Shares,
    modes: Modes,
    addresses: Mapping[str, int],
    in_kernel: Callable[[int], Location] | None = None,
) -> Choices:
    """Weigh each mode by its share of the time, and each stack within its mode.

    `in_kernel` gives the architecture's own account of a kernel-mode sample at an address.
    """
    by_mode = _by_mode(stacks, shares, modes, addresses)
    weighted: Weighted = []
    for mode in modes:
        if shares.get(mode):
            total = sum(weight for _, weight in by_mode[mode])
            # Scaled by 2**64 first, so that the division loses nothing that a hash could see.
            weighted += [(at, (shares[mode] * w << 64) // total) for at, w in by_mode[mode]]
    weighted = weighted or by_mode[USER]
    if NO_STACK in modes:
        weighted = [(Location(at.mode, at.ip), w) for at, w in weighted]
    elif in_kernel:
        weighted = [(in_kernel(at.ip) if at.mode == KERNEL else at, w) for at, w in weighted]
    return Choices(weighted)
