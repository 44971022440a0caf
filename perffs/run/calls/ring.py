"""mmap of an event's ring."""

import mmap

from perffs.run.calls.caller import ThreadCaller
from perffs.run.calls.trap import FilterOptions, Trap
from perffs.run.descriptors.shared_ring import SharedRing
from perffs.run.session import Session
from perffs.run.trap.listener import PASS, Answer, Call


def _mmap(session: Session, call: Call) -> Answer:
    _, length, protection, flags, _, offset = call.args
    high = call.integer(4) >= session.first_fd and not flags & mmap.MAP_ANONYMOUS
    if not high or not (descriptor := session.event_of(call, 4)):
        return PASS
    call.note(length=length, prot=protection, flags=flags, offset=offset)
    session.table.sweep()
    ring = descriptor.file.mmap(ThreadCaller(session, call), length, protection, flags, offset)
    assert isinstance(ring, SharedRing)
    session.table.note_mapped(descriptor, ring)
    session.swaps.put_ring_in_place(call, call.integer(4), descriptor, ring)
    return PASS


def traps(options: FilterOptions) -> list[Trap]:
    return [Trap("mmap", options.if_event(4), _mmap)]
