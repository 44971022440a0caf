"""The workload of a thread that runs under the engine: what its slot says that it did."""

from collections.abc import Iterator

from perffs.abi.branches import MAX_CYCLES, BranchKind
from perffs.run.engine import protocol
from perffs.run.engine.protocol import KINDS, Kind
from perffs.run.engine.slot import Counts, Record, Slot
from perffs.run.engine.sources import Sources
from perffs.world.activity import Access, AccessFilter, Branch, Level
from perffs.world.task import Task
from perffs.world.workload import USER, Location, Locator, Modes, Stretch

_SAMPLED_REGISTERS = (*range(12), *range(16, 24))  # perf refuses ds, es, fs and gs

_LEVELS = {
    protocol.Level.L1: Level.L1,
    protocol.Level.LL: Level.L3,
    protocol.Level.MEMORY: Level.RAM,
}


def _access(head: protocol.Record, wanted: AccessFilter | None) -> Access | None:
    """An instruction can both load and store, and an event may be for only one of them."""
    touches = [(head.load, False), (head.store, True)]
    if head.store_first:
        touches.reverse()
    for touch, is_store in touches:
        if touch.level:
            access = Access(touch.address, is_store, _LEVELS[touch.level])
            if not wanted or wanted.passes(access):
                return access
    return None


class Clock:
    """A thread's own time, which follows from its cycles."""

    def __init__(self, mhz: int) -> None:
        self._mhz = mhz

    def ns(self, cycles: int) -> int:
        return cycles * 1000 // self._mhz

    def cycles(self, ns: int) -> int:
        """The fewest at which it reads that much."""
        return -(-ns * self._mhz // 1000)


class Batch:
    """A `Measurement`: what lies between two looks at a slot."""

    def __init__(
        self,
        workload: "ExecutedWorkload",
        counts: tuple[Counts, Counts],
        records: list[Record],
        last_ip: int,
        times: tuple[int, int],
    ) -> None:
        self.records = records
        self._workload = workload
        self._before, self._after = counts
        self._last_ip = last_ip
        began, ended = (workload.clock.ns(one[Kind.CYCLES]) for one in counts)
        self.clock = (began, ended)
        self.duration = ended - began
        # On the machine's clock it ends now, and is squeezed if less time than that has passed.
        earliest, self._end = times
        self._span = min(self.duration, self._end - earliest)
        self._cycles = max(1, self._after[Kind.CYCLES] - self._before[Kind.CYCLES])

    def happened_just_now(self) -> None:
        self._span = 0

    def count(self, source: str, accesses: AccessFilter | None) -> int:
        kind = self._workload.sources.kind(source, accesses)
        return 0 if kind is None else self._after[kind] - self._before[kind]

    def locate(self, source: str, accesses: AccessFilter | None, events: range) -> list[Location]:
        kind = self._workload.sources.kind(source, accesses)
        assert kind is not None
        records, before = iter(self.records), self._before[kind]
        record = next(records, None)
        locations = []
        for event in events:
            while record and record.count(kind) < before + event:
                record = next(records, None)
            location = self._location(record, accesses) if record else self._where_it_left_off()
            locations.append(location)
        return locations

    def last_location(self) -> Location:
        if self.records and self.records[-1].counts() == self._after:
            return self._location(self.records[-1])
        return self._where_it_left_off()

    def _where_it_left_off(self) -> Location:
        """For an overflow that the engine heard of too late to stop for."""
        return Location(USER, self._last_ip, (), (self._last_ip,), self._end)

    def _location(self, record: Record, accesses: AccessFilter | None = None) -> Location:
        head = record.head
        cycles_ago = self._after[Kind.CYCLES] - record.count(Kind.CYCLES)
        time = self._end - cycles_ago * self._span // self._cycles
        frames = (head.ip, *record.callers(head)) if head.frame_count else (head.ip,)
        location = Location(USER, frames[0], (), frames, time)
        if self._workload.wants_registers:
            registers = {number: head.registers[number] for number in _SAMPLED_REGISTERS}
            location = location._replace(registers=registers, stack=record.stack(head))
        if self._workload.wants_accesses:
            location = location._replace(access=_access(head, accesses))
        if head.branch_count:
            branches = tuple(
                Branch(source, target, BranchKind(kind), bool(missed), min(cycles, MAX_CYCLES))
                for source, target, kind, missed, cycles in record.branches(head)
            )
            location = location._replace(branches=branches)
        return location


class ExecutedWorkload:
    """`collect` looks at the slot, and the kernel then asks for `stretches`."""

    when_asleep = "a real thread, which counts the instructions that it runs"

    def __init__(self, task: Task, sources: Sources, mhz: int, now: int) -> None:
        self.sources = sources
        self.clock = Clock(mhz)
        self.counts: Counts = [0] * KINDS  # as far as they have been collected
        self.wants_registers = self.wants_accesses = False  # in the locations of samples
        self._task = task
        self._collected_at = now
        self._pending: list[Stretch] = []
        self._latest: Batch | None = None

    @property
    def now(self) -> int:
        """By its own clock."""
        return self.clock.ns(self.counts[Kind.CYCLES])

    def collect(self, slot: Slot, now: int, *, takes_time: bool) -> Batch | None:
        """Unless it `takes_time`, the task gets its time from the simulated run queue."""
        counts, ip = slot.published()
        records = slot.take_records()
        since, self._collected_at = self._collected_at, now
        # A record can be ahead of what is published. All counts only rise, so lists compare.
        counts = max(counts, self.counts, records[-1].counts() if records else [])
        if counts == self.counts:
            return None
        batch = self._latest = Batch(self, (self.counts, counts), records, ip, (since, now))
        self.counts = counts
        self._pending.append(Stretch(batch.duration if takes_time else 0, measured=batch))
        return batch

    # For the kernel

    def rate(self, source: str) -> int | None:
        return 0 if self.sources.counts(source) else self._task.model.rate(source)

    def origin(self, source: str) -> str:
        return self.sources.origin(source)

    def share(self, modes: Modes) -> int:
        return self._task.model.share(modes)

    def sites(self, modes: Modes) -> Locator:
        return self

    def locate(self, runtime: int, modes: Modes) -> Location | None:
        """For a clock, or an event with a rate. Its overflow has ended the latest stretch."""
        return self._latest.last_location() if self._latest and USER in modes else None

    def stretches(self) -> Iterator[Stretch]:
        while self._pending:
            yield self._pending.pop(0)
