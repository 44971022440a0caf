"""What any descriptor allows: read, write, mmap, fcntl and dup."""

import errno
import fcntl
import mmap
import os
import resource
import signal
import struct

from perffs.core.mapping import Mapper
from perffs.errors import PerfError, invalid
from perffs.host import memory, syscalls
from perffs.run.calls.open import identity
from perffs.run.calls.trap import FilterOptions, Handler, Trap
from perffs.run.descriptors import fasync
from perffs.run.descriptors.descriptor import Descriptor
from perffs.run.descriptors.shared_ring import SharedRing
from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.listener import PASS, Answer, Call
from perffs.text import U64
from perffs.world.task import DEFAULT_MEMLOCK

_MOST_VECTORS = 1024
_MAP_SHARED_OR_VALIDATE = (1, 3)
_MAP_TYPE = 0xF


def _read(session: Session, call: Call) -> Answer:
    if not (descriptor := session.event_of(call, reading=True)):
        return PASS
    return _read_into(session, call, descriptor, call.args[1], call.args[2])


def _read_into(session: Session, call: Call, descriptor: Descriptor, at: int, room: int) -> int:
    data = session.core.read_bytes(descriptor.event, room)
    memory.write(call.tid, at, data, "the buffer")
    call.data = data
    return len(data)


def _readv(session: Session, call: Call) -> Answer:
    """One read for each vector, until one is left with room to spare."""
    if not (descriptor := session.event_of(call)):
        return PASS
    if call.args[2] > _MOST_VECTORS:
        raise invalid(f"readv takes at most {_MOST_VECTORS} vectors")
    vectors, total = memory.read(call.tid, call.args[1], 16 * call.args[2], "the vectors"), 0
    for at, room in struct.iter_unpack("QQ", vectors):
        try:
            length = _read_into(session, call, descriptor, at, room) if room else 0
        except PerfError:
            if not total:
                raise
            break
        total += length
        if length < room:
            break
    return total


def _write(session: Session, call: Call) -> Answer:
    if session.event_of(call):
        raise invalid("an event cannot be written to")
    return PASS


def _unless_positioned(handler: Handler) -> Handler:
    """Offset -1 means the plain call. For any other, a pipe gives ESPIPE as an event does."""
    return lambda session, call: handler(session, call) if call.args[3] == U64 else PASS


def _memlock(pid: int) -> int:
    try:
        return resource.prlimit(pid, resource.RLIMIT_MEMLOCK)[0] & U64
    except OSError:
        return DEFAULT_MEMLOCK


def _mmap(session: Session, call: Call) -> Answer:
    _, length, protection, flags, _, offset = call.args
    high = call.integer(4) >= session.table.first_fd and not flags & mmap.MAP_ANONYMOUS
    if not (descriptor := session.event_of(call, 4) if high else None):
        if protection & mmap.PROT_EXEC and (thread := session.threads.by_tid.get(call.tid)):
            thread.await_mapping()
        return PASS
    call.note(length=length, prot=protection, flags=flags, offset=offset)
    if not length or flags & _MAP_TYPE not in _MAP_SHARED_OR_VALIDATE:
        raise invalid("a ring must be mapped with MAP_SHARED, and with a length")
    if offset:
        raise invalid("a ring is mapped from offset 0; AUX areas are not simulated")
    session.table.sweep()
    event, rings, thread = descriptor.event, session.core.rings, session.caller(call)
    if event.ring and not isinstance(event.ring.memory, SharedRing):
        raise invalid("the event writes to a ring of the tree, which a program cannot map")
    assert thread.task.memory is not None
    thread.task.memlock = _memlock(thread.task.pid)
    mapper = Mapper(identity(thread).uid, thread.task.memory, thread.task.memlock, syscalls.PAGE)
    ring = rings.map(
        event,
        -(-length // syscalls.PAGE) - 1,
        mapper,
        writable=bool(protection & mmap.PROT_WRITE),
        allocate=SharedRing.allocate,
    )
    if descriptor.ring:
        rings.unmap(event)  # all of a descriptor's mappings count as one
    assert isinstance(ring.memory, SharedRing)
    session.table.displace(call, call.integer(4), descriptor, ring.memory)
    return PASS


def _duplicate(session: Session, call: Call, lowest: int, *, close_on_exec: bool) -> Answer:
    table, fd = session.table, call.integer(0)
    if not (descriptor := table.for_waiting(call, fd)):
        return PASS
    call.details = {"fd": fd, "event": descriptor.slot.name}
    pid = session.caller(call).task.pid
    if lowest < 0 or lowest >= resource.prlimit(pid, resource.RLIMIT_NOFILE)[0]:
        raise invalid(f"descriptor {lowest} is outside RLIMIT_NOFILE")
    copy = table.copy_of(call, fd, descriptor)
    return table.give(call, copy, pid, close_on_exec=close_on_exec, lowest=lowest)


def _dup(session: Session, call: Call) -> Answer:
    return _duplicate(session, call, 0, close_on_exec=False)


def _dup_to(session: Session, call: Call) -> Answer:
    table, number = session.table, call.integer(1)
    if (descriptor := table.for_waiting(call, call.integer(0))) and 0 <= number < table.first_fd:
        call.details = {"fd": call.integer(0), "event": descriptor.slot.name, "to": number}
        session.low_descriptors.watch(session.caller(call).task.pid)
    return PASS


def _set_owner(session: Session, call: Call, descriptor: Descriptor, kind: int, id_: int) -> int:
    if kind not in (fasync.OWNER_THREAD, fasync.OWNER_PROCESS, fasync.OWNER_GROUP):
        raise invalid(f"{kind} is not a kind of owner")
    # The daemon sends the signals, and must not lend a program its reach.
    own_group = kind == fasync.OWNER_GROUP and id_ == os.getpgid(call.tid)
    if id_ and not own_group and not session.family.includes(id_):
        raise PerfError(errno.ESRCH, f"{id_} is not a process in the tree of this program")
    descriptor.fasync.owner = (kind, id_)
    return 0


def _fcntl(session: Session, call: Call) -> Answer:
    """The flags and the owner belong to the event, and never reach its pipe."""
    command, value = call.integer(1), call.integer(2)
    if command in (fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC):
        return _duplicate(session, call, value, close_on_exec=command != fcntl.F_DUPFD)
    if not (descriptor := session.table.find(call.tid, call.integer(0))):
        return PASS
    call.details = {"fd": call.integer(0), "event": descriptor.slot.name, "command": command}
    signals = descriptor.fasync
    match command:
        case fcntl.F_GETFL:
            return descriptor.flags
        case fcntl.F_SETFL:
            session.table.set_flags(descriptor, value, call.integer(0))
        case fcntl.F_GETSIG:
            return signals.signal
        case fcntl.F_SETSIG:
            if not 0 <= value < signal.NSIG:
                raise invalid(f"{value} is not a signal")
            signals.signal = value
        case fcntl.F_GETOWN:
            return signals.owner[1] * (-1 if signals.owner[0] == fasync.OWNER_GROUP else 1)
        case fcntl.F_SETOWN:
            kind = fasync.OWNER_GROUP if value < 0 else fasync.OWNER_PROCESS
            return _set_owner(session, call, descriptor, kind, abs(value))
        case fasync.F_GETOWN_EX:
            memory.write(call.tid, call.args[2], fasync.OWNER.pack(*signals.owner), "the owner")
        case fasync.F_SETOWN_EX:
            owner = memory.read(call.tid, call.args[2], fasync.OWNER.size, "the owner")
            return _set_owner(session, call, descriptor, *fasync.OWNER.unpack(owner))
        case fcntl.F_GETPIPE_SZ | fcntl.F_SETPIPE_SZ:
            raise PerfError(errno.EBADF, "an event is not a pipe")
        case _:
            call.details = None
            return PASS
    return 0


def traps(options: FilterOptions) -> list[Trap]:
    on_event = options.if_event(0)
    maps_code = seccomp.if_bits(2, mmap.PROT_EXEC, mmap.PROT_EXEC)
    return [
        Trap("read", on_event, _read),
        Trap("readv", on_event, _readv),
        Trap("write", on_event, _write),
        Trap("writev", on_event, _write),
        Trap("preadv2", on_event, _unless_positioned(_readv)),
        Trap("pwritev2", on_event, _unless_positioned(_write)),
        Trap("mmap", options.if_event(4) + maps_code, _mmap),
        Trap("fcntl", on_event, _fcntl),
        Trap("dup", on_event, _dup),
        Trap("dup2", on_event, _dup_to),
        Trap("dup3", on_event, _dup_to),
    ]
