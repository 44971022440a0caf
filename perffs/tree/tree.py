"""What the files of the tree share: the kernel, its drivers, the clock, and the slots."""

import errno
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Protocol

from perffs import limits
from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.names import GENERIC_NAMES, WITHOUT_RATE
from perffs.abi.syntax import PmuStrings, parse_event
from perffs.config.schema import is_file_name
from perffs.errors import PerfError, invalid, quoted, unknown
from perffs.kernel import EventFile, Kernel, Past, RingReader
from perffs.pmu.base import Driver
from perffs.text import readable
from perffs.tree.nodes import Scope, Work
from perffs.world.memory import AddressSpace
from perffs.world.task import Cpu, Task

MOST_SUGGESTIONS = 1000  # names that a mistyped one is compared with


class Clock(Protocol):
    """See `machine.timekeeper`."""

    realtime: bool

    def advance(self, duration: int) -> Work: ...

    def set_realtime(self, realtime: bool) -> None: ...


class Step(Protocol):
    """The time that --step lets pass before a request. See `machine.step`."""

    def before_read(self, file: EventFile, room: int | None) -> Work: ...

    def before_ioctl(self, file: EventFile, request: int, argument: int) -> Work: ...

    def before_exit(self, tasks: Iterable[Task]) -> Work: ...


class Slot(Scope):
    """A directory under events/. It is the tree's kind of descriptor, and holds one open event."""

    def __init__(self, tree: "Tree", name: str) -> None:
        super().__init__()
        self.tree = tree
        self.name = name
        self.request = ""
        self.file: EventFile | None = None
        self.past: Past | None = None  # of an event that a program has closed, if it is kept
        self.records_size: tuple[object, int] = (None, 0)  # of which records, and in bytes
        self.waiter: Callable[[], None] | None = None  # the reader of its ring, in poll

    def opened(self) -> EventFile:
        if self.file is None:
            raise PerfError(errno.EBADF, f"no event is open in {self.name}; write to its open file")
        return self.file

    def ring(self) -> RingReader | None:
        return self.file.ring() if self.file else None

    def hold(self, file: EventFile, request: str) -> None:
        self.file, self.request = file, request
        file.set_name(self.name)
        file.add_waiter(self.wake)

    def wake(self, revents: int = 0) -> bool:
        """Tell the reader to poll again. That poll, and not this call, consumes the wake-up."""
        waiter, self.waiter = self.waiter, None
        if waiter:
            waiter()
        return False


class Tree(Scope):
    def __init__(
        self,
        kernel: Kernel,
        drivers: Mapping[str, Driver],
        clock: Clock,
        step: Step | None,
        journal: Callable[[], bytes],
    ) -> None:
        super().__init__()
        self.kernel = kernel
        self.world = kernel.world
        self.drivers = drivers
        self.clock = clock
        self.step = step
        self.journal = journal
        self.uts_release: str | None = None  # as uname gives it, if the user chose one
        self.slots: dict[str, Slot] = {}
        self.programs_cpu: Cpu | None = None  # where real tasks go; see programs/cpu
        self.closed_slots: deque[Slot] | None = None  # oldest first, if they are kept
        self.ring_readers: set[Slot] = set()
        self.user_processes: dict[int, AddressSpace] = {}  # by uid; see `RingMapper`

    # Slots

    def slot(self, name: str, role: str) -> Slot:
        """The slot that a request names, as a descriptor would: `NAME` or `events/NAME`."""
        name = name.rstrip("/").rpartition("/")[2]
        if name not in self.slots:
            known = list(self.slots)[:MOST_SUGGESTIONS]
            raise unknown(f"event for {role}:", name, known, errno.EBADF)
        return self.slots[name]

    def add_slot(self, name: str) -> Slot:
        if not is_file_name(name):
            raise invalid(f"{quoted(name)} is too long, or holds a control character")
        if readable(name) != name:
            raise invalid(f"{quoted(name)} is not UTF-8, so no request or journal could name it")
        limits.check(len(self.slots) + 1, limits.SLOTS, "slots", errno.EMFILE)
        self.slots[name] = Slot(self, name)
        return self.slots[name]

    def close_slot(self, slot: Slot) -> None:
        """A program has closed its event. If such are kept, a new directory shows how it ended."""
        if self.closed_slots is None:
            self.drop_slot(slot)
            return
        file, slot.gone, slot.file = slot.opened(), True, None
        slot.wake()
        kept = self.slots[slot.name] = Slot(self, slot.name)  # at the same place in the listing
        kept.past = file.past()
        self.closed_slots.append(kept)
        if len(self.closed_slots) > limits.CLOSED_EVENTS:
            self.drop_slot(self.closed_slots.popleft())

    def drop_slot(self, slot: Slot) -> None:
        """Remove the directory. Releasing its file is up to whoever opened it."""
        del self.slots[slot.name]
        slot.gone, slot.file = True, None
        slot.wake()

    # Event names

    @cached_property
    def strings(self) -> dict[str, PmuStrings]:
        return {name: driver.strings() for name, driver in self.drivers.items()}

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
        if name in WITHOUT_RATE or attr.type == c.TYPE_TRACEPOINT:
            raise invalid(f"{name or spelling} has no rate to set")
        try:
            return self.kernel.source_of(attr, spelling)
        except PerfError:
            if name is None:
                raise
            return name  # one scenario may serve machines that lack some generic events
