"""A ring's unread records as a perf.data file."""

from perffs.abi import constants as c
from perffs.abi import perfdata
from perffs.abi.attr import Attr
from perffs.abi.constants import RecordType
from perffs.core import ring_reader, sideband
from perffs.core.event import Event
from perffs.text import U32, U64
from perffs.world.symbols import KERNEL_TEXT_BYTES
from perffs.world.task import Image
from perffs.world.world import World

_NAMES_AND_CODE = Attr(comm=1, mmap2=1)


def perf_data(world: World, event: Event) -> bytes:
    """The records come behind COMM and MMAP2 records for the tasks that they sample."""
    ring, order = event.ring, event.layout.byte_order
    events = {event.id: event.attr}
    parts = []
    if ring and ring.size:
        unread_from = ring.consumed
        known = ring.provenance
        events |= {key: attr for key, (attr, end) in known.events.items() if end > unread_from}
        images = [entry for entry, end in known.images.values() if end > unread_from]
        parts = [_describe(event, image, time) for image, time in images]
        if images and not all(attr.exclude_kernel for attr in events.values()):
            parts.append(_kernel_text(world, event))
        parts.append(ring_reader.unread(ring))
    size = sum(map(len, parts))
    if not size:
        parts, size = [perfdata.filler(order)], len(perfdata.filler(order))
    return b"".join([perfdata.header(list(events.items()), size, order), *parts])


def _trailer(event: Event, pid: int, tid: int, time: int) -> dict[str, int]:
    ids = dict.fromkeys(("id", "stream_id", "identifier"), event.id)
    return {"pid": pid, "tid": tid, "time": time & U64, "cpu": max(event.cpu, 0), **ids}


def _describe(event: Event, image: Image, time: int) -> bytes:
    """Stamped with the first sample's time: perf lets a FORK erase what comes before it."""
    pid, tid = image.pid, image.tid
    news = [sideband.comm(pid, tid, image.comm)]
    news += [sideband.mmap(pid, tid, mapping, image.build_ids) for mapping in image.mappings]
    records = filter(None, (item(_NAMES_AND_CODE) for item in news))
    trailer = _trailer(event, pid, tid, time)
    return b"".join(event.layout.encode(*record, trailer) for record in records)


def _kernel_text(world: World, event: Event) -> bytes:
    start = world.symbols.kernel_text
    fields = {
        "pid": U32,
        "addr": start,
        "len": KERNEL_TEXT_BYTES,
        "pgoff": start,
        "prot": 5,
        "filename": "[kernel.kallsyms]_text",
    }
    return event.layout.encode(RecordType.MMAP2, c.MISC_KERNEL, fields, _trailer(event, U32, 0, 0))
