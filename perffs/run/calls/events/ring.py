"""mmap of an event's ring, or of the ring's AUX area."""

import errno
import mmap
import signal

from perffs.errors import PerfError
from perffs.host import procfs, ptrace, syscalls
from perffs.run.calls.caller import ThreadCaller
from perffs.run.calls.trap import FilterOptions, Sleeps, Trap
from perffs.run.descriptors.descriptor import Descriptor
from perffs.run.descriptors.shared_ring import SharedRing
from perffs.run.session import Session
from perffs.run.trap.listener import PASS, Answer, AtStop, Call
from perffs.run.trap.observer import Observer
from perffs.run.trap.tracee import Tracee

_SEGV_ACCERR = _BUS_ADRERR = 2


def _mmap(session: Session, call: Call) -> Answer:
    _, length, protection, flags, _, offset = call.args
    could_be_an_event = session.table.by_link and not flags & mmap.MAP_ANONYMOUS
    if not could_be_an_event or not (descriptor := session.event_of(call, 4)):
        return PASS
    call.note(length=length, prot=protection, flags=flags, offset=offset)
    session.table.sweep()
    if offset or not descriptor.file.has_ring:
        session.check_room()
    ring = descriptor.file.mmap(ThreadCaller(session, call), length, protection, flags, offset)
    assert isinstance(ring, SharedRing)
    if offset:
        session.table.note_mapped_aux(descriptor, ring)
    else:
        session.table.note_mapped(descriptor, ring)
    if call.tracee and (fd := _lend(call, descriptor, ring)) is not None:
        return AtStop(lambda tracee: _map(tracee, call, descriptor, fd), logged=False)
    session.swaps.put_ring_in_place(call, call.integer(4), descriptor, ring)
    return PASS


def _lend(call: Call, descriptor: Descriptor, ring: SharedRing) -> int | None:
    """Give the caller the ring's memory as one more descriptor, if it has room for one."""
    try:
        return call.hand_over(ring.lend(descriptor.file.id), close_on_exec=True)
    except PerfError as error:
        if error.code != errno.EMFILE:
            raise
        return None


def _map(tracee: Tracee, call: Call, descriptor: Descriptor, fd: int) -> int:
    """Make the thread's call again on the lent descriptor, and give the mapping perf's rules."""
    wanted_address, length, protection, flags, _, offset = call.args
    try:
        address = tracee.inject("mmap", wanted_address, length, protection, flags, fd, offset)
    finally:
        tracee.inject("close", fd)
    tracee.inject("madvise", address, length, mmap.MADV_DONTFORK)  # perf_mmap's VM_DONTCOPY
    data = range(address if offset else address + syscalls.PAGE, address + length)
    if protection & mmap.PROT_WRITE and data:
        tracee.inject("mprotect", data.start, len(data), protection & ~mmap.PROT_WRITE)
        descriptor.protected.add((tracee.pid, data))
    return address


class DataPageFaults(Observer):
    """perf_mmap_fault answers a write to a data page with SIGBUS. Our protection gives SIGSEGV."""

    def __init__(self, session: Session) -> None:
        self._table = session.table

    def at_signal(self, tracee: Tracee, number: int) -> None:
        if number != signal.SIGSEGV or not self._table.tended:
            return
        info = ptrace.signal_info(tracee.tid)
        pages = (one for descriptor in self._table.tended for one in descriptor.protected)
        in_a_ring = any(pid == tracee.pid and info.address in data for pid, data in pages)
        if in_a_ring and info.code == _SEGV_ACCERR and _takes(tracee.tid, signal.SIGBUS):
            tracee.signal = signal.SIGBUS
            ptrace.set_signal_info(
                tracee.tid, info._replace(number=signal.SIGBUS, code=_BUS_ADRERR)
            )


def _takes(tid: int, number: int) -> bool:
    """If it blocks or ignores the signal, it would only fault again."""
    return not procfs.has_signal(procfs.status(tid), number, "SigBlk", "SigIgn")


def _not_on_the_ring(session: Session, call: Call) -> Answer:
    """The pipe gives ESPIPE, as an event does. The ring's memory, in its place, would not."""
    session.swaps.find_as_pipe(call, call.integer(0))
    return PASS


def traps(options: FilterOptions) -> list[Trap]:
    on_event = options.if_event(0)
    positioned = ("pread64", "pwrite64", "preadv", "pwritev")
    return [
        Trap("mmap", options.if_event(4), _mmap),
        Trap("lseek", on_event, _not_on_the_ring),
        *(Trap(name, on_event, _not_on_the_ring, Sleeps.ON_ITS_FILE) for name in positioned),
    ]
