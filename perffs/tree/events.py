"""events/: a directory for each event."""

import errno
from collections.abc import Callable, Iterator
from functools import partial

from perffs.abi import record_json
from perffs.abi.readformat import Reading
from perffs.errors import PerfError, invalid
from perffs.kernel import EventFile, Past
from perffs.text import U64
from perffs.tree import event_ctl
from perffs.tree.event_text import attr_text, status_text
from perffs.tree.nodes import Content, Dir, File, Link, Node, Stream, Work, finish, table_dir
from perffs.tree.open_request import open_event
from perffs.tree.streams import AuxStream, RingStream
from perffs.tree.tree import Slot, Tree

RINGS = ".rings"
_SIZED_RING_BYTES = 128 * 1024


def _count_text(reading: Reading) -> bytes:
    return b"%d %d %d\n" % (reading.value, reading.time_enabled, reading.time_running)


def _records(slot: Slot) -> Iterator[bytes]:
    ring = slot.ring()
    records = ring.unread_records() if ring else ()
    return (record_json.to_line(layout, record) for layout, record in records)


def _measure_records(slot: Slot) -> Work:
    """Finding their size means writing every line, so it is kept."""
    ring = slot.ring()
    if ring and slot.records_size[0] != ring.version:
        version, size = ring.version, 0
        for line in _records(slot):
            size += len(line)
            yield
        slot.records_size = (version, size)


def _records_size(slot: Slot, must: bool) -> int | None:
    """A long ring has been measured beforehand. In real time it may have grown since."""
    ring = slot.ring()
    if not ring:
        return 0
    if ring.unread_at_most <= _SIZED_RING_BYTES:
        finish(_measure_records(slot))
    elif not must:
        return None
    return slot.records_size[1]


def _records_file(slot: Slot) -> File:
    return File(
        partial(_records, slot),
        size=partial(_records_size, slot),
        before_size=partial(_measure_records, slot),
        grows=True,
    )


def _profile_file(slot: Slot) -> File:
    return File(
        lambda: slot.file.profile().content() if slot.file else b"",
        size=lambda _: slot.file.profile().size if slot.file else 0,
        mappable=True,
    )


def _shown(show: Callable[[Slot], Content], *, sized: bool = False) -> Callable[[Slot], File]:
    """A file that is empty until an event is opened, so that browsing meets no errors."""
    return lambda slot: File(lambda: show(slot) if slot.file else "", sized=sized)


def _read_of(
    slot: Slot,
    read: Callable[[EventFile], bytes],
    room: int | None,
    *,
    peek: Callable[[], bytes | None] | None = None,
    size: Callable[[bool], int] | None = None,
) -> File:
    """A file whose reading is a read(2) of the event, with a buffer of this size."""
    step = slot.tree.step

    def wait() -> Work:
        if step and slot.file:
            yield from step.before_read(slot.file, room)

    return File(
        lambda: read(slot.file) if slot.file else b"",
        before_show=wait if step else None,
        peek=peek,
        size=size,
        journal_reads=bool(slot.file and slot.file.reads_matter),
    )


def _count_file(slot: Slot) -> File:
    def peek() -> bytes | None:
        if not slot.file:
            return b""
        reading = None if slot.tree.step else slot.file.peek()  # a read would move that clock
        return reading and _count_text(reading)

    return _read_of(slot, lambda file: _count_text(file.read_value()), None, peek=peek)


def _read_file(slot: Slot) -> File:
    return _read_of(
        slot, EventFile.read, U64, size=lambda _: slot.file.read_size if slot.file else 0
    )


_FILES: dict[str, Callable[[Slot], Node]] = {
    "open": lambda slot: File(
        lambda: slot.request and slot.request + "\n", partial(open_event, slot), sized=True
    ),
    "error": lambda slot: File(lambda: slot.error, sized=True),
    "attr": _shown(attr_text, sized=True),
    "id": _shown(lambda slot: f"{slot.opened().id}\n", sized=True),
    "status": lambda slot: File(partial(status_text, slot)),
    "count": _count_file,
    "truth": _shown(lambda slot: f"{slot.opened().truth()}\n"),
    "read": _read_file,
    "ring": lambda slot: Link(f"../../{RINGS}/{slot.name}/bytes"),
    "aux": lambda slot: Link(f"../../{RINGS}/{slot.name}/aux"),
    "records": _records_file,
    "perf.data": _profile_file,
    "inject": lambda slot: File(store=lambda line: slot.opened().inject(line)),
    "ctl": lambda slot: table_dir(event_ctl.FILES, slot),
}


def _final(show: Callable[[Past], str]) -> Callable[[Slot], Node]:
    return lambda slot: File(f"{show(slot.past)}\n" if slot.past else "")


# Of an event that a program has closed, where its directory is kept.
_CLOSED_FILES: dict[str, Callable[[Slot], Node]] = {
    "error": _FILES["error"],
    "status": _FILES["status"],
    "count": _final(
        lambda past: f"{past.now.value} {past.now.time_enabled} {past.now.time_running}"
    ),
    "truth": _final(lambda past: str(past.now.truth)),
}


def _stream(as_json: bool) -> Callable[[Slot], Node]:
    return lambda slot: Stream(
        partial(RingStream, slot, as_json=as_json), f"events/{slot.name}/ring"
    )


def _aux_stream(slot: Slot) -> Node:
    return Stream(
        partial(AuxStream, slot),
        f"events/{slot.name}/aux",
        lambda data: slot.opened().feed_trace(data),
        f"events/{slot.name}/ctl/trace",
    )


_STREAMS = {"bytes": _stream(as_json=False), "json": _stream(as_json=True), "aux": _aux_stream}


def events_dir(tree: Tree) -> Dir:
    def find(name: str) -> Dir | None:
        slot = tree.slots.get(name)
        return table_dir(_CLOSED_FILES if slot.past else _FILES, slot, slot) if slot else None

    def make(name: str) -> None:
        if name.startswith("@"):
            raise invalid("names that start with @ are for the events of programs under perffs run")
        tree.add_slot(name)

    def remove(name: str) -> None:
        if name.startswith("@"):
            raise PerfError(errno.EBUSY, f"{name} belongs to a program, which has not closed it")
        slot = tree.slots[name]
        file = slot.file
        tree.drop_slot(slot)
        if file:
            file.release()

    return Dir(names=tree.slots.keys, find=find, mkdir=make, rmdir=remove, volatile=True)


def rings_dir(tree: Tree) -> Dir:
    """Where `ring` links lead. It lists as empty, so that no walk of the tree consumes a record."""

    def find(name: str) -> Dir | None:
        slot = tree.slots.get(name)
        return table_dir(_STREAMS, slot, slot) if slot else None

    return Dir(names=tuple, find=find, volatile=True)
