"""events/: a directory for each event."""

import errno
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from perffs.abi import record_json
from perffs.core import ring_reader
from perffs.core.profile import Profile
from perffs.core.ring import Ring
from perffs.errors import PerfError, invalid
from perffs.tree import event_ctl
from perffs.tree.event_text import attr_text, status_text
from perffs.tree.kernel import Kernel, Slot
from perffs.tree.nodes import Content, Dir, File, Link, Node, Stream, table_dir
from perffs.tree.open_request import open_event
from perffs.tree.streams import RingStream

RINGS = ".rings"
_SIZED_RING_BYTES = 128 * 1024


def _count(slot: Slot) -> bytes:
    return b"%d %d %d\n" % slot.kernel.core.read(slot.event)[0][:3] if slot.event else b""


def _read_bytes(slot: Slot) -> bytes:
    return slot.kernel.core.read_bytes(slot.event) if slot.event else b""


def _ring(slot: Slot) -> Ring | None:
    slot.kernel.core.state.sync_event(slot.opened())
    return slot.opened().ring


def _records(slot: Slot) -> Iterator[bytes]:
    ring = _ring(slot)
    records = ring_reader.unread_records(ring) if ring else ()
    return (record_json.to_line(layout, record) for layout, record in records)


def _records_size(slot: Slot, must: bool) -> int | None:
    """Finding it means writing every line, so it is kept."""
    ring = _ring(slot)
    if not ring or not ring.size:
        return 0
    if not must and ring.written - ring.consumed > _SIZED_RING_BYTES:
        return None
    unread = (ring, ring.consumed, ring.written, ring.reading_back)
    if slot.records_size[0] != unread:
        slot.records_size = (unread, sum(map(len, _records(slot))))
    return slot.records_size[1]


def _profile(slot: Slot) -> Profile:
    _ring(slot)
    return Profile(slot.kernel.world, slot.opened())


def _shown(
    show: Callable[[Slot], Content],
    size: Callable[[Slot, bool], int | None] | None = None,
    **flags: Any,
) -> Callable[[Slot], File]:
    """A file that is empty until an event is opened, so that browsing meets no errors."""
    return lambda slot: File(
        lambda: show(slot) if slot.event else "",
        size=size and (lambda must: size(slot, must) if slot.event else 0),
        **flags,
    )


def _read(show: Callable[[Slot], Content]) -> Callable[[Slot], File]:
    def file(slot: Slot) -> File:
        matters = bool(slot.event and slot.event.pmu.reads_matter)
        return File(partial(show, slot), journal_reads=matters)

    return file


_FILES: dict[str, Callable[[Slot], Node]] = {
    "open": lambda slot: File(
        lambda: slot.request and slot.request + "\n", partial(open_event, slot), sized=True
    ),
    "error": lambda slot: File(lambda: slot.error, sized=True),
    "attr": _shown(attr_text, sized=True),
    "id": _shown(lambda slot: f"{slot.opened().id}\n", sized=True),
    "status": lambda slot: File(partial(status_text, slot)),
    "count": _read(_count),
    "truth": _shown(lambda slot: f"{slot.kernel.core.truth(slot.opened())}\n"),
    "read": _read(_read_bytes),
    "ring": lambda slot: Link(f"../../{RINGS}/{slot.name}/bytes"),
    "records": _shown(_records, _records_size),
    "perf.data": _shown(
        lambda slot: _profile(slot).content(), lambda slot, _: _profile(slot).size, mappable=True
    ),
    "inject": lambda slot: File(store=lambda line: slot.kernel.core.inject(slot.opened(), line)),
    "ctl": lambda slot: table_dir(event_ctl.FILES, slot),
}


def _stream(as_json: bool) -> Callable[[Slot], Node]:
    return lambda slot: Stream(
        partial(RingStream, slot, as_json=as_json), f"events/{slot.name}/ring"
    )


_STREAMS = {"bytes": _stream(as_json=False), "json": _stream(as_json=True)}


def events_dir(kernel: Kernel) -> Dir:
    def find(name: str) -> Dir | None:
        slot = kernel.slots.get(name)
        return table_dir(_FILES, slot, slot) if slot else None

    def make(name: str) -> None:
        if name.startswith("@"):
            raise invalid("names that start with @ are for the events of programs under perffs run")
        kernel.add_slot(name)

    def remove(name: str) -> None:
        if name.startswith("@"):
            raise PerfError(errno.EBUSY, f"{name} belongs to a program, which has not closed it")
        slot = kernel.slots[name]
        event = slot.event
        kernel.drop_slot(slot)
        if event:
            kernel.core.close(event)

    return Dir(names=kernel.slots.keys, find=find, mkdir=make, rmdir=remove, volatile=True)


def rings_dir(kernel: Kernel) -> Dir:
    """Where `ring` links lead. It lists as empty, so that no walk of the tree consumes a record."""

    def find(name: str) -> Dir | None:
        slot = kernel.slots.get(name)
        return table_dir(_STREAMS, slot, slot) if slot else None

    return Dir(names=tuple, find=find, volatile=True)
