"""events/: a directory for each event."""

import errno
from collections.abc import Callable, Iterator
from functools import partial

from perffs.abi import record_json
from perffs.core import ring_reader
from perffs.core.profile import perf_data
from perffs.errors import PerfError, invalid
from perffs.tree import event_ctl
from perffs.tree.event_text import attr_text, status_text
from perffs.tree.kernel import Kernel, Slot
from perffs.tree.nodes import Content, Dir, File, Link, Node, Stream, table_dir
from perffs.tree.open_request import open_event
from perffs.tree.streams import RingStream

RINGS = ".rings"


def _count(slot: Slot) -> str:
    (reading,) = slot.kernel.core.read(slot.opened())
    return f"{reading.value} {reading.time_enabled} {reading.time_running}\n"


def _records(slot: Slot) -> Iterator[bytes]:
    event = slot.opened()
    slot.kernel.core.state.sync_event(event)
    records = ring_reader.unread_records(event.ring) if event.ring else ()
    return (record_json.to_line(layout, record) for layout, record in records)


def _perf_data(slot: Slot) -> bytes:
    slot.kernel.core.state.sync_event(slot.opened())
    return perf_data(slot.kernel.world, slot.opened())


def _shown(show: Callable[[Slot], Content], **options: bool) -> Callable[[Slot], File]:
    """A file that is empty until an event is opened, so that browsing meets no errors."""
    return lambda slot: File(lambda: show(slot) if slot.event else "", None, **options)


def _read(show: Callable[[Slot], Content]) -> Callable[[Slot], File]:
    def file(slot: Slot) -> File:
        return _shown(show, journal_reads=bool(slot.event and slot.event.pmu.reads_matter))(slot)

    return file


_FILES: dict[str, Callable[[Slot], Node]] = {
    "open": lambda slot: File(
        lambda: slot.request and slot.request + "\n", partial(open_event, slot), sized=True
    ),
    "error": lambda slot: File(lambda: slot.error, sized=True),
    "attr": _shown(attr_text),
    "id": _shown(lambda slot: f"{slot.opened().id}\n", sized=True),
    "status": lambda slot: File(partial(status_text, slot)),
    "count": _read(_count),
    "truth": _shown(lambda slot: f"{slot.kernel.core.truth(slot.opened())}\n"),
    "read": _read(lambda slot: slot.kernel.core.read_bytes(slot.opened())),
    "ring": lambda slot: Link(f"../../{RINGS}/{slot.name}/bytes"),
    "records": _shown(_records),
    "perf.data": _shown(_perf_data, mappable=True),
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
