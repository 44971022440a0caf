"""Giving events rings: mmap with its locked-memory accounting, and SET_OUTPUT."""

import contextlib
import errno
import mmap
from typing import NamedTuple

from perffs import limits
from perffs.core.event import Event, Notice
from perffs.core.opening import clock_of
from perffs.core.ring import Ring
from perffs.core.shared import Allocator
from perffs.core.state import CoreState
from perffs.errors import PerfError, invalid
from perffs.world.memory import AddressSpace

_LARGE_RING = 2 * limits.MIB


class Mapper(NamedTuple):
    """Who maps a ring."""

    uid: int
    memory: AddressSpace  # the process that pays for what the user's allowance does not cover
    memlock: int  # its RLIMIT_MEMLOCK, in bytes
    page_size: int | None = None  # a real program's pages are the host's, not the machine's


class _Charge(NamedTuple):
    mapper: Mapper
    user_pages: int
    process_pages: int


def private_memory(size: int) -> mmap.mmap:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if size > _LARGE_RING:
        # Filling a large ring page by page costs more than making its samples.
        with contextlib.suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE, _LARGE_RING)
    return memory


class Rings:
    def __init__(self, state: CoreState) -> None:
        self.state = state
        self.shared = state.shared
        self.page_size = state.world.machine.page_size
        self._user_pages: dict[int, int] = {}
        self._charges: dict[Ring, _Charge] = {}

    def map(
        self,
        event: Event,
        pages: int,
        mapper: Mapper,
        *,
        writable: bool = True,
        allocate: Allocator = private_memory,
    ) -> Ring:
        """Map the control page and this many data pages. Each success needs one `unmap`."""
        self.shared.faults.check("mmap", event.pmu.name)
        _check_shape(event, pages)
        ring, page_size = event.ring, mapper.page_size or self.page_size
        if ring is None:
            ring = self._create(event, pages, mapper, writable, allocate)
        elif ring.size != pages * page_size:
            raise invalid(f"the event's ring has {ring.size // page_size} data pages")
        event.mappings += 1
        if event.id:
            ring.update_user_page(event)
        return ring

    def would_map(self, event: Event, pages: int, mapper: Mapper) -> bool:
        """Whether Linux would allow a new ring, leaving aside faults and perffs's own caps."""
        try:
            _check_shape(event, pages)
            self._charge(pages + 1, mapper)
        except PerfError:
            return False
        return True

    def _create(
        self, event: Event, pages: int, mapper: Mapper, writable: bool, allocate: Allocator
    ) -> Ring:
        page_size = mapper.page_size or self.page_size
        charge = self._charge(-(-(pages + 1) * page_size // self.page_size), mapper)
        size, stats = pages * page_size, self.shared.stats
        limits.check(size, limits.RING_BYTES, "bytes in one ring", errno.ENOMEM)
        total = stats.ring_bytes + size
        limits.check(total, limits.TOTAL_RING_BYTES, "bytes in all rings", errno.ENOMEM)
        try:
            memory = allocate(size + page_size)
        except OSError as error:
            raise PerfError(errno.ENOMEM, f"the host gave no memory: {error.strerror}") from None
        ring = Ring(memory, page_size, event, overwrite=not writable)
        stats.ring_bytes = total
        self._charges[ring] = charge
        self._book(charge, 1)
        self._attach(event, ring)
        return ring

    def _charge(self, pages: int, mapper: Mapper) -> _Charge:
        sysctls = self.shared.sysctls
        each = sysctls.perf_event_mlock_kb * 1024 // self.page_size
        allowance = each * len(self.state.world.online())
        from_user = min(pages, max(0, allowance - self._user_pages.get(mapper.uid, 0)))
        locked = mapper.memory.pinned_pages + pages - from_user
        limit = mapper.memlock // self.page_size
        if locked > limit and mapper.uid != 0 and sysctls.perf_event_paranoid > -1:
            raise PerfError(
                errno.EPERM,
                f"{pages} more locked pages exceed the {allowance} of perf_event_mlock_kb"
                f" plus the {limit} of RLIMIT_MEMLOCK",
            )
        return _Charge(mapper, from_user, pages - from_user)

    def _book(self, charge: _Charge, sign: int) -> None:
        uid = charge.mapper.uid
        self._user_pages[uid] = self._user_pages.get(uid, 0) + sign * charge.user_pages
        if not self._user_pages[uid]:
            del self._user_pages[uid]
        charge.mapper.memory.pinned_pages += sign * charge.process_pages

    def unmap(self, event: Event) -> None:
        """The ring goes with its last mapping, and leaves every event that wrote to it."""
        ring = event.ring
        assert ring is not None
        event.mappings -= 1
        if not any(other.mappings for other in ring.events):
            for other in list(ring.events):
                self._attach(other, None)
            self._book(self._charges.pop(ring), -1)
            self.shared.stats.ring_bytes -= ring.size
            ring.release()

    def set_output(self, event: Event, target: Event | None) -> None:
        if target:
            _check_redirect(event, target)
        if event.mappings:
            raise invalid("the event has a ring mapped, so its output cannot be redirected")
        if target and not target.ring:
            raise invalid(f"{target} has no ring")
        self._attach(event, target.ring if target else None)

    def _attach(self, event: Event, ring: Ring | None) -> None:
        spans = event.attr.inherit and event.cpu == -1
        if spans:
            self.state.touch_all()
        elif event.id:
            self.state.touch_event(event)
        if event.ring:
            del event.ring.events[event]
        self.state.spanning.pop(event, None)
        event.ring = ring
        if ring:
            ring.events[event] = None
            if spans:
                self.state.spanning[event] = None
        event.notify(Notice.WAKEUP)

    def forget(self, event: Event) -> None:
        """Drop all that a closing event has."""
        while event.mappings:
            self.unmap(event)
        if event.ring:
            self._attach(event, None)


def _check_shape(event: Event, pages: int) -> None:
    if event.attr.inherit and event.cpu == -1:
        raise invalid("an inherited event can have a ring only with a cpu")
    if pages.bit_count() > 1:
        raise invalid(f"a ring needs a power of two of data pages, not {pages}")


def _check_redirect(event: Event, target: Event) -> None:
    if target is event:
        raise invalid("an event cannot be redirected to itself")
    for what, same in (
        ("cpu", event.cpu == target.cpu),
        ("task, since cpu is -1", event.cpu != -1 or event.task is target.task),
        ("clock", clock_of(event.attr) == clock_of(target.attr)),
        ("write_backward", event.attr.write_backward == target.attr.write_backward),
    ):
        if not same:
            raise invalid(f"to share a ring with {target}, the event needs the same {what}")
