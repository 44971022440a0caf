"""A ring's unread records as a perf.data file."""

from collections.abc import Iterator

from perffs.abi import constants as c
from perffs.abi import perfdata
from perffs.abi.attr import Attr
from perffs.abi.constants import RecordType
from perffs.kernel.event import Event
from perffs.kernel.ring.buffer import Ring
from perffs.kernel.ring.provenance import Sighting
from perffs.kernel.ring.reader import RingReader
from perffs.kernel.sideband import records as sideband
from perffs.text import U32, U64
from perffs.world.memory import PROT_EXEC, PROT_READ, Mapping
from perffs.world.symbols import KERNEL_TEXT_BYTES
from perffs.world.world import World

_NAMES_AND_CODE = Attr(comm=1, mmap2=1)
_WITH_DATA = _NAMES_AND_CODE.copy(mmap_data=1)


class Profile:
    """The file starts with COMM and MMAP2 records for each task that is sampled in it.

    Where a task has changed since, the change comes just before its first sample.
    """

    def __init__(self, world: World, event: Event) -> None:
        self._event = event
        self._ring = ring = event.ring if event.ring and event.ring.size else None
        events = {event.id: event.attr} | _read_with(event)
        self._added: list[tuple[int, bytes]] = []  # each before this offset of the records
        if ring:
            known = ring.provenance.events.items()
            events |= {key: attr for key, (attr, end) in known if end > ring.consumed}
            self._added = sorted(_descriptions(event, ring), key=lambda added: added[0])
            if self._added and not all(attr.exclude_kernel for attr in events.values()):
                at = sum(offset == 0 for offset, _ in self._added)
                self._added.insert(at, (0, _kernel_text(world, event)))
        size = RingReader(ring).unread_length() if ring else 0
        if not size:
            self._added = [(0, perfdata.filler(event.layout.byte_order))]
        if trace := _trace(event):
            self._added.insert(0, (0, trace))
        size += sum(len(data) for _, data in self._added)
        order = event.layout.byte_order
        features: perfdata.Features = {}
        if event.pmu.traces_scheduler or (ring and ring.provenance.has_tracepoints):
            features = perfdata.tracepoint_features(len(world.cpus), world.machine.page_size, order)
        self._header = perfdata.header(list(events.items()), size, order, features)
        self._trailer = perfdata.trailer(features, len(self._header) + size, order)
        self.size = len(self._header) + size + len(self._trailer)

    def content(self) -> bytes:
        records = memoryview(RingReader(self._ring).unread() if self._ring else b"")
        parts: list[bytes | memoryview] = [self._header]
        done = 0
        for offset, data in self._added:
            parts += [records[done:offset], data]
            done = offset
        return b"".join([*parts, records[done:], self._trailer])


def _read_with(event: Event) -> dict[int, Attr]:
    """The group's other members, if samples carry their values and perf can tell them apart."""
    attr = event.attr
    reads_group = attr.sample_type & c.SAMPLE_READ and attr.read_format & c.FORMAT_GROUP
    if not reads_group or not attr.sample_type & (c.SAMPLE_ID | c.SAMPLE_IDENTIFIER):
        return {}
    alike = {name: getattr(attr, name) for name in ("sample_type", "read_format", "sample_id_all")}
    return {member.id: member.attr.copy(**alike) for member in event.group()}


def _trace(event: Event) -> bytes:
    """What is unread in a tracing event's AUX area, as perf record would have saved it."""
    area = event.ring and event.ring.aux
    if not area or not event.pmu.aux:
        return b""
    order, tid = event.layout.byte_order, event.task.tid if event.task else -1
    settings = event.pmu.aux.decoder_settings(event, snapshot=area.snapshot)
    offset, trace = area.unread()
    piece = perfdata.auxtrace(trace, offset, tid, event.cpu, order) if trace else b""
    return perfdata.auxtrace_info(*settings, order) + piece


def _trailer(event: Event, pid: int, tid: int, time: int) -> dict[str, int]:
    ids = dict.fromkeys(("id", "stream_id", "identifier"), event.id)
    return {"pid": pid, "tid": tid, "time": time & U64, "cpu": max(event.cpu, 0), **ids}


def _descriptions(event: Event, ring: Ring) -> Iterator[tuple[int, bytes]]:
    """The records that name each sampled task, and before which offset they go."""
    unread_from = ring.consumed
    latest: dict[int, Sighting] = {}
    for seen, end in ring.provenance.sightings.values():
        if end <= unread_from:
            continue
        before = latest.get(seen.image.tid)
        latest[seen.image.tid] = seen
        if before is None:
            yield 0, _describe(event, seen, set())
        else:
            offset = 0 if ring.backward else max(0, seen.position - unread_from)
            yield offset, _describe(event, seen, set(before.image.mappings))


def _describe(event: Event, seen: Sighting, known: set[Mapping]) -> bytes:
    """Stamped with the first sample's time: perf lets a FORK erase what comes before it."""
    pid, tid, comm, mappings, build_ids = seen.image
    news = [sideband.comm(pid, tid, comm)]
    news += [sideband.mmap(pid, tid, one, build_ids) for one in mappings if one not in known]
    wanted = _WITH_DATA if event.attr.sample_type & c.SAMPLE_DATA_SRC else _NAMES_AND_CODE
    records = filter(None, (item(wanted) for item in news))
    trailer = _trailer(event, pid, tid, seen.time)
    return b"".join(event.layout.encode(*record, trailer) for record in records)


def _kernel_text(world: World, event: Event) -> bytes:
    start = world.symbols.kernel_text
    fields = {
        "pid": U32,
        "addr": start,
        "len": KERNEL_TEXT_BYTES,
        "pgoff": start,
        "prot": PROT_READ | PROT_EXEC,
        "filename": "[kernel.kallsyms]_text",
    }
    return event.layout.encode(RecordType.MMAP2, c.MISC_KERNEL, fields, _trailer(event, U32, 0, 0))
