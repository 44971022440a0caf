"""What the tree shows: one machine's core, with the names that only the tree has."""

import errno
from collections.abc import Callable
from functools import cached_property
from typing import Protocol

from perffs import limits
from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.names import GENERIC_NAMES
from perffs.abi.syntax import PmuStrings, parse_event
from perffs.config.schema import is_file_name
from perffs.core.core import Core
from perffs.core.event import Event, Notice
from perffs.core.opening import candidates
from perffs.errors import PerfError, invalid, quoted, unknown
from perffs.tree.nodes import Scope, Work
from perffs.world.memory import AddressSpace

_HAVE_NO_RATE = ("cpu-clock", "task-clock", "dummy")


class Clock(Protocol):
    realtime: bool

    def advance(self, duration: int) -> Work: ...

    def set_realtime(self, realtime: bool) -> None: ...


class Slot(Scope):
    """A directory under events/, and the event that has been opened in it."""

    def __init__(self, kernel: "Kernel", name: str) -> None:
        super().__init__()
        self.kernel = kernel
        self.name = name
        self.request = ""
        self.event: Event | None = None
        self.records_size: tuple[object, int] = (None, 0)  # of which records, and in bytes
        self.waiter: Callable[[], None] | None = None  # the reader of its ring, in poll

    def opened(self) -> Event:
        if self.event is None:
            raise PerfError(errno.EBADF, f"no event is open in {self.name}; write to its open file")
        return self.event

    def hold(self, event: Event, request: str) -> None:
        self.event, self.request = event, request
        event.name = self.name
        event.watchers.append(self.wake)

    def wake(self, _: Notice = Notice.WAKEUP) -> None:
        waiter, self.waiter = self.waiter, None
        if waiter:
            waiter()


class Kernel(Scope):
    clock: Clock
    journal: Callable[[], bytes]

    def __init__(self, core: Core) -> None:
        super().__init__()
        self.core = core
        self.world = core.world
        self.slots: dict[str, Slot] = {}
        self.ring_readers: set[Slot] = set()
        # The process that maps a simulated user's rings, where no task is named for it.
        self.user_processes: dict[int, AddressSpace] = {}

    @cached_property
    def strings(self) -> dict[str, PmuStrings]:
        return {name: pmu.strings() for name, pmu in self.core.pmus.items()}

    def slot(self, name: str, role: str) -> Slot:
        """The slot that a request names, as a descriptor would: `NAME` or `events/NAME`."""
        name = name.rstrip("/").rpartition("/")[2]
        if name not in self.slots:
            raise unknown(f"event for {role}:", name, list(self.slots)[:1000], errno.EBADF)
        return self.slots[name]

    def add_slot(self, name: str) -> Slot:
        if not is_file_name(name):
            raise invalid(f"{quoted(name)} is too long, or holds a control character")
        limits.check(len(self.slots) + 1, limits.SLOTS, "slots", errno.EMFILE)
        self.slots[name] = Slot(self, name)
        return self.slots[name]

    def drop_slot(self, slot: Slot) -> None:
        """Remove the directory. Closing its event is up to whoever opened it."""
        del self.slots[slot.name]
        slot.gone, slot.event = True, None
        slot.wake()

    def source_of(self, spelling: str) -> str:
        """The key of an event's rate, which is the same for all its spellings."""
        family, slash, terms = spelling.strip().partition("/")
        if slash and family not in self.strings and (first := f"{family}_0") in self.strings:
            # As in perf, uncore_imc stands for uncore_imc_0 and its like.
            return self.source_of(f"{first}/{terms}").replace(first, family, 1)
        attr = parse_event(spelling.strip(), self.strings)
        if attr.flags & ~Attr(freq=1).flags:
            raise invalid(f"{spelling} has a modifier, but a rate is that of the whole event")
        generic = attr.type in (c.TYPE_HARDWARE, c.TYPE_HW_CACHE, c.TYPE_SOFTWARE)
        name = GENERIC_NAMES.get((attr.type, attr.config)) if generic else None
        if name in _HAVE_NO_RATE:
            raise invalid(f"{name} has no rate to set")
        refusal = PerfError(errno.ENOENT, f"no PMU of this machine counts {spelling}")
        for pmu in candidates(list(self.core.pmus.values()), attr):
            try:
                return pmu.source(attr)
            except PerfError as error:
                refusal = error if refusal.code == errno.ENOENT else refusal
        if name is None:
            raise refusal
        return name  # one scenario may serve machines that lack some generic events
