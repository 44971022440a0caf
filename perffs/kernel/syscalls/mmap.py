"""Giving events rings: mmap of a ring or its AUX area, locked memory, munmap, and SET_OUTPUT.

A ring's pages are locked in memory. Each user may lock perf_event_mlock_kb for every online CPU.
What goes beyond that is charged to the mapping process, against its RLIMIT_MEMLOCK.
"""

import errno
import mmap
from collections import Counter
from typing import NamedTuple

from perffs import limits
from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.errors import PerfError
from perffs.kernel.arithmetic import ceil_div
from perffs.kernel.caller import Caller, Capability
from perffs.kernel.event import Event
from perffs.kernel.platform import Platform
from perffs.kernel.ring.aux_area import AuxArea
from perffs.kernel.ring.buffer import Ring
from perffs.kernel.ring.user_counter import UserCounter
from perffs.kernel.stats import Stats
from perffs.kernel.time.lazy import LazyTime
from perffs.world.memory import AddressSpace

Memory = mmap.mmap
_MAP_TYPE = 0xF
_MAP_SHARED_VALIDATE = 3


class Vma(NamedTuple):
    """mmap's arguments."""

    length: int
    prot: int
    flags: int
    offset: int


class _Charge(NamedTuple):
    """Who pays for a ring, in the machine's pages."""

    uid: int
    user_pages: int
    mm: AddressSpace
    mm_pages: int


def _invalid(reason: str, rule: str = "perf_mmap") -> PerfError:
    return PerfError(errno.EINVAL, reason, rule=rule)


def clock_of(attr: Attr) -> int:
    return attr.clockid if attr.use_clockid else c.CLOCK_PERF


class Rings:
    def __init__(
        self,
        platform: Platform,
        time: LazyTime,
        user_counters: dict[Event, UserCounter],
        stats: Stats,
    ) -> None:
        self._world, self._release, self._sysctls, self._faults = platform
        self._time = time
        self._user_counters = user_counters
        self._stats = stats
        self._page_size = self._world.machine.page_size
        self._locked_vm: dict[int, int] = {}  # by uid
        self.charges: dict[Ring | AuxArea, _Charge] = {}

    # Mapping

    def mmap(self, event: Event, caller: Caller, vma: Vma) -> Ring:
        """perf_mmap: the control page and the data pages. Each success needs one `munmap`."""
        self._check_mapping(event, caller, vma)
        ring = event.ring
        page_size = caller.page_size or self._page_size
        size = _data_size(event, vma.length, page_size)
        if ring is None:
            # A reader who cannot write data_tail gets a ring that overwrites itself.
            overwrite = not vma.prot & mmap.PROT_WRITE
            ring = self._allocate(event, caller, size, page_size, overwrite=overwrite)
        elif ring.size != size:
            raise _invalid(f"the event's ring has {ring.size // page_size} data pages")
        event.mmap_count += 1
        if event.id:  # one that is still being opened has nothing to show
            event.update_user_page()
        return ring

    def _check_mapping(self, event: Event, caller: Caller, vma: Vma) -> None:
        if not vma.length or vma.flags & _MAP_TYPE not in (mmap.MAP_SHARED, _MAP_SHARED_VALIDATE):
            raise _invalid("a ring must be mapped with MAP_SHARED, and with a length")
        if event.ring and not caller.can_map(event.ring.memory):
            raise _invalid("the event writes to a ring of the tree, which a program cannot map")
        self._faults.check_event("mmap", event)

    def would_mmap(self, event: Event, caller: Caller, length: int) -> bool:
        """Whether Linux would allow a new ring, leaving aside faults and perffs's own caps."""
        page_size = caller.page_size or self._page_size
        try:
            self._charge(caller, _data_size(event, length, page_size) + page_size)
        except PerfError:
            return False
        return True

    def _allocate(
        self, event: Event, caller: Caller, size: int, page_size: int, *, overwrite: bool
    ) -> Ring:
        """rb_alloc."""
        charge = self._charge(caller, size + page_size)
        memory = self._memory(caller, size, page_size)
        ring = Ring(memory, page_size, event, self._release, overwrite=overwrite)
        self._pay(ring, charge)
        self._attach(event, ring)
        return ring

    def _memory(self, caller: Caller, size: int, before: int) -> Memory:
        limits.check(size, limits.RING_BYTES, "bytes in one ring", errno.ENOMEM)
        total = self._stats.ring_bytes + size
        limits.check(total, limits.TOTAL_RING_BYTES, "bytes in all rings", errno.ENOMEM)
        try:
            return caller.allocate_ring(before + size)
        except OSError as error:
            raise PerfError(errno.ENOMEM, f"the host gave no memory: {error.strerror}") from None

    def munmap(self, event: Event) -> None:
        """perf_mmap_close: a ring goes with its last mapping, and leaves all its writers."""
        ring = event.ring
        assert ring is not None and event.mmap_count
        event.mmap_count -= 1
        if event.user_counter and not event.mmap_count:  # x86_pmu_event_unmapped
            del self._user_counters[event]
            event.user_counter = None
        writers = list(ring.wakeups.events)
        if not any(writer.mmap_count for writer in writers):
            for writer in writers:
                self._attach(writer, None)
            event.history.unread += ring.unread
            self._refund(ring)
            ring.release()

    def release(self, event: Event) -> None:
        """Drop all that a closing event has."""
        while event.ring and event.ring.aux and event in event.ring.aux.mappers:
            self.munmap_aux(event)
        while event.mmap_count:
            self.munmap(event)
        if event.ring:
            self._attach(event, None)

    # The AUX area

    def mmap_aux(self, event: Event, caller: Caller, vma: Vma) -> AuxArea:
        """perf_mmap at an offset. It also holds the ring. Each success needs one `munmap_aux`."""
        self._check_mapping(event, caller, vma)
        ring = event.ring
        if ring is None:
            raise _invalid("only an AUX area is mapped at an offset, and only after the ring")
        size = _aux_size(event, ring, vma)
        area = ring.aux or self._allocate_aux(event, ring, caller, size, vma)
        area.mappers[event] += 1
        event.mmap_count += 1
        return area

    def _allocate_aux(
        self, event: Event, ring: Ring, caller: Caller, size: int, vma: Vma
    ) -> AuxArea:
        """rb_alloc_aux."""
        charge = self._charge(caller, size)
        if not event.pmu.aux:
            reason = f"{event.pmu.name} has no AUX area here"
            raise PerfError(errno.EOPNOTSUPP, reason, rule="rb_alloc_aux")
        snapshot = not vma.prot & mmap.PROT_WRITE
        event.pmu.aux.check_area(size // ring.page_size, snapshot=snapshot)
        # The memory before the offset is never touched. It lets a program's own mmap find the area.
        limits.check(vma.offset, limits.TOTAL_RING_BYTES, "bytes before an AUX area", errno.ENOMEM)
        memory = self._memory(caller, size, vma.offset)
        self._before_changing_area(ring)
        ring.aux = AuxArea(ring, memory, vma.offset, event.attr.aux_watermark, snapshot=snapshot)
        self._pay(ring.aux, charge)
        return ring.aux

    def munmap_aux(self, event: Event) -> None:
        """perf_mmap_close: the area goes with its last mapping, and its writer stops."""
        ring = event.ring
        assert ring and ring.aux
        area = ring.aux
        area.mappers -= Counter([event])
        if not area.mappers:
            self._before_changing_area(ring)
            if area.writer:  # perf_pmu_output_stop
                area.writer.stop()
            ring.aux = None
            self._refund(area)
            area.memory.close()
        self.munmap(event)

    def _before_changing_area(self, ring: Ring) -> None:
        for writer in ring.wakeups.events:
            if writer.id:
                self._time.before_changing(writer)

    # Locked memory

    def _pay(self, buffer: Ring | AuxArea, charge: _Charge) -> None:
        self.charges[buffer] = charge
        self._book(charge, 1)
        self._stats.ring_bytes += buffer.size

    def _refund(self, buffer: Ring | AuxArea) -> None:
        self._book(self.charges.pop(buffer), -1)
        self._stats.ring_bytes -= buffer.size

    def _charge(self, caller: Caller, size: int) -> _Charge:
        """perf_mmap's accounting. Nothing is booked yet."""
        pages, mm = ceil_div(size, self._page_size), caller.mm
        for_each_cpu = self._sysctls.perf_event_mlock_kb * 1024 // self._page_size
        allowance = for_each_cpu * len(self._world.online())
        user_pages = min(pages, max(0, allowance - self._locked_vm.get(caller.uid, 0)))
        mm_pages = pages - user_pages
        limit = caller.memlock // self._page_size
        exempt = caller.capable(Capability.IPC_LOCK) or self._sysctls.perf_event_paranoid <= -1
        if mm.pinned_pages + mm_pages > limit and not exempt:
            reason = (
                f"{pages} more locked pages exceed the {allowance} of perf_event_mlock_kb"
                f" plus the {limit} of RLIMIT_MEMLOCK"
            )
            raise PerfError(errno.EPERM, reason, rule="perf_mmap")
        return _Charge(caller.uid, user_pages, mm, mm_pages)

    def _book(self, charge: _Charge, sign: int) -> None:
        locked = self._locked_vm.pop(charge.uid, 0) + sign * charge.user_pages
        if locked:
            self._locked_vm[charge.uid] = locked
        charge.mm.pinned_pages += sign * charge.mm_pages

    # Sharing

    def set_output(self, event: Event, target: Event | None) -> None:
        """perf_event_set_output."""
        rule = "perf_event_set_output"
        if target:
            _check_can_share(event, target)
        if event.mmap_count:
            raise _invalid("the event has a ring mapped, so its output cannot be redirected", rule)
        if target and not target.ring:
            raise _invalid(f"{target} has no ring", rule)
        self._attach(event, target.ring if target else None)

    def _attach(self, event: Event, ring: Ring | None) -> None:
        """ring_buffer_attach."""
        self._time.before_changing_ring(event, will_have_one=ring is not None)
        if event.tracer:
            for copy in event.family():
                assert copy.tracer
                copy.tracer.stop()
        if event.ring:
            del event.ring.wakeups.events[event]
        event.ring = ring
        if ring:
            ring.wakeups.events[event] = None
        event.waitq.wake()


def _check_not_spread(event: Event) -> None:
    if event.attr.inherit and event.cpu == -1:
        raise _invalid("an inherited event can have a ring only with a cpu")


def _aux_size(event: Event, ring: Ring, vma: Vma) -> int:
    """The mapping must be the one that the user has described in the control page."""
    _check_not_spread(event)
    offset, size = ring.page_word(c.PAGE_AUX_OFFSET), ring.page_word(c.PAGE_AUX_SIZE)
    pages = ceil_div(vma.length, ring.page_size)
    if offset != vma.offset or size != pages * ring.page_size:
        raise _invalid(
            f"an AUX area is mapped at aux_offset, {offset}, with the length aux_size, {size};"
            " set both in the control page first"
        )
    if offset < ring.page_size + ring.size or offset % ring.page_size:
        raise _invalid(f"aux_offset, {offset}, must be a whole page that lies past the ring")
    if ring.aux and (ring.aux.offset, ring.aux.size) != (offset, size):
        raise _invalid(f"the ring has an AUX area of {ring.aux.size} bytes at {ring.aux.offset}")
    if pages.bit_count() != 1:
        raise _invalid(f"an AUX area needs a power of two of pages, not {pages}")
    return size


def _data_size(event: Event, length: int, page_size: int) -> int:
    """The bytes of data in a mapping of this length, if the event may have such a ring."""
    _check_not_spread(event)
    pages = ceil_div(length, page_size) - 1
    if pages.bit_count() > 1:
        raise _invalid(f"a ring needs a power of two of data pages, not {pages}")
    return pages * page_size


def _check_can_share(event: Event, target: Event) -> None:
    rule = "perf_event_set_output"
    if target is event:
        raise _invalid("an event cannot be redirected to itself", rule)
    for what, same in (
        ("cpu", event.cpu == target.cpu),
        ("task, since cpu is -1", event.cpu != -1 or event.task is target.task),
        ("clock", clock_of(event.attr) == clock_of(target.attr)),
        ("write_backward", event.attr.write_backward == target.attr.write_backward),
        (
            "PMU, since both trace",
            event.pmu is target.pmu or not (event.pmu.aux and target.pmu.aux),
        ),
    ):
        if not same:
            raise _invalid(f"to share a ring with {target}, the event needs the same {what}", rule)
