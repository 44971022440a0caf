"""A workload says what a task does: how many of each event, and where its samples land.

The kernel asks `Task.workload` and does not know which kind it has. There are two ways to be
given CPU time, and a workload may use both:

- In turn, on the simulated run queue. Rates are then constant until the world is told otherwise,
  so the kernel can leap over time and build samples in batches. `rates.RateWorkload` is this.
- In `stretches`, reported after the fact and counted by `Kernel.account`. A real thread under
  `perffs run` reports the CPU time that the host gave it, or with executed counts, a
  `Measurement` of what it ran.
"""

import bisect
import itertools
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol, runtime_checkable

from perffs.abi import constants as c
from perffs.errors import invalid
from perffs.text import ONE, U64
from perffs.world.activity import Access, AccessFilter, Branch

# A mode is the cpumode of a record's misc field.
USER, KERNEL = c.MISC_USER, c.MISC_KERNEL
GUEST_USER, GUEST_KERNEL = c.MISC_GUEST_USER, c.MISC_GUEST_KERNEL
NO_STACK = -1  # among a sampler's modes: hardware records an address, and no stack pointer
Modes = tuple[int, ...]
Shares = Mapping[int, int]  # mode -> parts of ONE

GUEST_IPS = {GUEST_USER: 0x80001234, GUEST_KERNEL: 0x201234}

# The constants of SplitMix64.
GOLDEN = 0x9E3779B97F4A7C15
MIX = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)


def splitmix(key: int, index: int) -> int:
    """The hash behind every random choice. Having no state, it can be asked in any order."""
    x = (key + index * GOLDEN) & U64
    x = ((x ^ (x >> 30)) * MIX[0]) & U64
    x = ((x ^ (x >> 27)) * MIX[1]) & U64
    return x ^ (x >> 31)


def shares_of(kernel: int, guest: int, guest_kernel: int) -> dict[int, int]:
    user = ONE - kernel - guest - guest_kernel
    if user < 0:
        raise invalid("kernel, guest and guest_kernel add up to more than 1")
    return {USER: user, KERNEL: kernel, GUEST_USER: guest, GUEST_KERNEL: guest_kernel}


class Location(NamedTuple):
    """What a sample finds. Frames are leaf first, and include the sampled address."""

    mode: int
    ip: int
    kernel_frames: tuple[int, ...] = ()
    user_frames: tuple[int, ...] = ()
    # Only real processes have these.
    time: int | None = None
    registers: Mapping[int, int] | None = None  # by perf_regs number
    stack: bytes = b""
    addr: int = 0  # of the data, such as a page that faulted
    raw: bytes = b""  # a tracepoint's data
    # What a PMU may record besides. See `activity`.
    branches: Sequence[Branch] = ()  # the latest first; in call-stack mode, the open calls
    access: Access | None = None  # that the sampled instruction made


class Choices:
    """Sites that are known in advance: locations by weight. A 64-bit hash picks one."""

    def __init__(self, weighted: Sequence[tuple[Location, int]]) -> None:
        self.locations = [location for location, _ in weighted]
        sums = list(itertools.accumulate(weight for _, weight in weighted))
        self.bounds = [(total << 64) // sums[-1] for total in sums[:-1]]

    @cached_property
    def ips(self) -> set[int]:
        return {location.ip for location in self.locations}

    def weighted(self) -> list[tuple[Location, int]]:
        """The weights add up to 2**64."""
        spans = itertools.pairwise([0, *self.bounds, 1 << 64])
        return [(at, end - start) for at, (start, end) in zip(self.locations, spans, strict=True)]

    def pick(self, hashed: int) -> int:
        return bisect.bisect_right(self.bounds, hashed)


class Locator(Protocol):
    """Sites that are known only as the task runs."""

    def locate(self, runtime: int, modes: Modes) -> Location | None:
        """Where the task was at this much CPU time. None if in none of these modes."""


class Occurrence(NamedTuple):
    """Something that happened a whole number of times, such as page faults."""

    source: str
    times: int
    in_kernel: bool = False
    location: Location | None = None  # for its samples, in place of the workload's sites


class Measurement(Protocol):
    """The hardware events of one stretch, counted one by one. Their rates must be 0."""

    @property
    def clock(self) -> tuple[int, int]:
        """The workload's own, in ns, at the start and the end. It runs even with no CPU time."""

    def count(self, source: str, accesses: AccessFilter | None) -> int:
        """0 for a source that is not measured. With a filter, only the accesses that pass it."""

    def locate(self, source: str, accesses: AccessFilter | None, events: range) -> list[Location]:
        """Where each of these events happened, with its time. The stretch's first is number 1."""


class Stretch(NamedTuple):
    """CPU time that a task has just used. Its rates apply, and its occurrences come at the end."""

    cpu_time: int
    occurrences: Sequence[Occurrence] = ()
    new_shares: bool = False  # `Workload.share` has other answers from this stretch on
    overhead: int = 0  # how much of the time went on being simulated
    measured: Measurement | None = None


class Workload(Protocol):
    """If a rate or a share changes, the world must be told: see `World.set_workload`."""

    @property
    def when_asleep(self) -> str:
        """For people: what it means that the task is not on the run queue."""

    def rate(self, source: str) -> int | None:
        """Events for each second of CPU time, in parts of ONE. None for the machine's default."""

    def share(self, modes: Modes) -> int:
        """How much of its time it spends in these modes, in parts of ONE."""

    def sites(self, modes: Modes) -> Choices | Locator:
        """Where samples limited to these modes land. The same object while that stays the same."""

    def stretches(self) -> Iterable[Stretch]:
        """What it has done out of turn since it was last asked. Must not call the kernel.

        The kernel is done with one stretch, samples and all, before it asks for the next.
        """


@runtime_checkable
class Measuring(Protocol):
    """A workload with a `Measurement` in its stretches."""

    def origin(self, source: str) -> str:
        """For people: where the counts of such an event come from."""
