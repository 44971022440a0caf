"""The first kind of workload: constant rates, and stacks to pick samples from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from perffs.world.accesses import USUAL_ACCESSES, AccessLine, with_accesses
from perffs.world.activity import AccessFilter, Detail
from perffs.world.branches import BranchLine, given_branches, implied_branches
from perffs.world.s390_frames import Frames
from perffs.world.stacks import DEFAULT_STACKS, KERNEL_MARK, Stack, choices_of
from perffs.world.symbols import SYSCALL_STACK, Symbols
from perffs.world.workload import Choices, Modes, Stretch, shares_of

if TYPE_CHECKING:
    from perffs.world.task import Task

_NO_MAPPING = 0x1000  # where functions lie when no mapping can hold them
_ALWAYS_NAMED = ("main", *(name + KERNEL_MARK for name in SYSCALL_STACK))


class RateWorkload:
    """What a scenario and the tree say of a task. Change it through World."""

    when_asleep = "asleep"

    def __init__(self, task: Task, symbols: Symbols) -> None:
        self.rates: dict[str, int] = {}
        self.shares = shares_of(0, 0, 0)
        self.stacks: list[Stack] = []
        self.frames: Frames | None = None
        self.branches: Sequence[BranchLine] = ()
        self.accesses: Sequence[AccessLine] = ()
        self._task = task
        self._symbols = symbols
        self._text_version: object = None  # of the mappings that the addresses lie in
        self._addresses: dict[str, int] = {}
        self._choices: dict[Modes, Choices] = {}

    def inherit_from(self, parent: RateWorkload) -> None:
        self.rates, self.stacks = dict(parent.rates), list(parent.stacks)
        self.shares, self.branches, self.accesses = parent.shares, parent.branches, parent.accesses

    # The Workload protocol

    def rate(self, source: str) -> int | None:
        return self.rates.get(source)

    def share(self, modes: Modes) -> int:
        return sum(self.shares.get(mode, 0) for mode in modes)

    def sites(self, modes: Modes) -> Choices:
        if modes not in self._choices:
            stacks = self.stacks if self._task.memory else self._kernel_thread_stacks()
            in_kernel = self.frames.locate if self.frames else None
            self._choices[modes] = choices_of(
                stacks, self.shares, modes, self._addresses, in_kernel
            )
        return self._choices[modes]

    def stretches(self) -> Iterable[Stretch]:
        return ()  # it runs only when the run queue says so

    # Branches and accesses

    def makes(self, wanted: AccessFilter, modes: Modes) -> bool:
        """Whether it makes an access of this kind anywhere that it is found in these modes."""
        return any(
            line.function is None or self._addresses[line.function] in self.sites(modes).ips
            for line in self.accesses or USUAL_ACCESSES
            if line.weight and wanted.passes(line.first)
        )

    def in_detail(self, sites: Choices, detail: Detail) -> Choices:
        """The same sites, each with the branches and the access that a PMU finds there."""
        weighted, wanted = sites.weighted(), detail.branches
        if wanted and self.branches and not wanted.call_stack:
            given = given_branches(self.branches, self._addresses, wanted)
            weighted = [(at._replace(branches=given), weight) for at, weight in weighted]
        elif wanted:
            weighted = [
                (at._replace(branches=implied_branches(at, wanted)), w) for at, w in weighted
            ]
        if detail.accesses:
            lines = self.accesses or USUAL_ACCESSES
            found = with_accesses(weighted, lines, self._addresses, detail.accesses)
            weighted = list(found) or weighted
        return Choices(weighted)

    # Addresses

    def _functions(self) -> Iterable[str]:
        for stack in self.stacks:
            yield from stack.frames
        yield from _ALWAYS_NAMED
        for line in self.branches:
            yield from line.functions
        yield from (line.function for line in self.accesses if line.function)

    def bind(self, added: Iterable[str] | None = None) -> int:
        """Give addresses to the added functions, or to all.

        Returns how many functions found no room in any mapping. This is done at each change, not
        at the first sample, so that addresses depend on the order of the changes alone.
        """
        self._choices = {}
        version = self._task.memory.text_version if self._task.memory else None
        if added is None or version is not self._text_version:
            self._text_version, self._addresses, added = version, {}, self._functions()
        without_room = 0
        for name in added:
            if name not in self._addresses:
                address = self._address_of(name)
                if address is None and name not in _ALWAYS_NAMED:
                    without_room += 1
                self._addresses[name] = address or _NO_MAPPING
        return without_room

    def _address_of(self, name: str) -> int | None:
        if self._task.memory is None or name.endswith(KERNEL_MARK):
            return self._symbols.kernel_address(name.removesuffix(KERNEL_MARK))
        # A real program's files have symbols of their own, so none is made up in them.
        return self._symbols.user_address(name, () if self._task.real else self._task.memory.text)

    def _kernel_thread_stacks(self) -> list[Stack]:
        """Every frame of a task with no address space is the kernel's, marked or not."""
        stacks = []
        for frames, weight in self.stacks or DEFAULT_STACKS:
            marked = tuple(frame.removesuffix(KERNEL_MARK) + KERNEL_MARK for frame in frames)
            self._addresses |= {name: self._address_of(name) or 0 for name in marked}
            stacks.append(Stack(marked, weight))
        return stacks
