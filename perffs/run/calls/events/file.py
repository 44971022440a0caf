"""What any descriptor allows: read, write, fcntl and dup."""

import fcntl
from functools import partial

from perffs.host.memory import ProcessMemory
from perffs.kernel import EventFile
from perffs.run.calls.caller import ThreadCaller
from perffs.run.calls.trap import FilterOptions, Handler, Sleeps, Trap
from perffs.run.session import Session
from perffs.run.trap.listener import PASS, Answer, AtStop, Call
from perffs.text import U64
from perffs.tree.nodes import finish


def _before_read(session: Session, file: EventFile, room: int) -> None:
    if step := session.system.step:
        finish(step.before_read(file, room))


def _read(session: Session, call: Call) -> Answer:
    if not (descriptor := session.event_of(call, count_only=True)):
        return PASS
    _before_read(session, descriptor.file, call.args[2])
    call.data = descriptor.file.read_into(ProcessMemory(call.tid), call.args[1], call.args[2])
    return len(call.data)


def _readv(session: Session, call: Call) -> Answer:
    if not (descriptor := session.event_of(call)):
        return PASS
    memory, vectors, count = ProcessMemory(call.tid), call.args[1], call.args[2]
    file = descriptor.file
    call.data = file.readv(memory, vectors, count, partial(_before_read, session, file))
    return len(call.data)


def _write(session: Session, call: Call) -> Answer:
    if descriptor := session.event_of(call):
        descriptor.file.write()
    return PASS


def _unless_positioned(handler: Handler) -> Handler:
    """Offset -1 means the plain call. For any other, a pipe gives ESPIPE as an event does."""

    def serve(session: Session, call: Call) -> Answer:
        if call.args[3] == U64:
            return handler(session, call)
        session.swaps.find_as_pipe(call, call.integer(0))
        return PASS

    return serve


def _duplicate(session: Session, call: Call, lowest: int, *, close_on_exec: bool) -> Answer:
    fd, numbers = call.integer(0), session.numbers
    descriptor = session.swaps.find_as_pipe(call, fd)
    if not descriptor or not 0 <= lowest < session.first_fd:
        return PASS
    call.details = {"fd": fd, "event": descriptor.slot.name}
    if call.tracee:
        return AtStop(
            lambda tracee: numbers.duplicate(tracee, descriptor, fd, lowest, close_on_exec)
        )
    copy = descriptor.pipe.copy_from(call.tid, fd)
    return numbers.give(call, descriptor, copy, close_on_exec=close_on_exec)


def _dup(session: Session, call: Call) -> Answer:
    return _duplicate(session, call, 0, close_on_exec=False)


def _dup_to(session: Session, call: Call) -> Answer:
    fd, number = call.integer(0), call.integer(1)
    if (descriptor := session.swaps.find_as_pipe(call, fd)) and 0 <= number < session.first_fd:
        call.details = {"fd": fd, "event": descriptor.slot.name, "to": number}
        if call.tracee:
            session.low_descriptors.watch(call.tracee.pid, descriptor)
        else:
            session.family.warn(f"without ptrace, an event cannot be read as descriptor {number}")
    return PASS


def _fcntl(session: Session, call: Call) -> Answer:
    """The flags and the owner belong to the event, and never reach its pipe."""
    fd, command = call.integer(0), call.integer(1)
    if command in (fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC):
        return _duplicate(session, call, call.integer(2), close_on_exec=command != fcntl.F_DUPFD)
    if not (descriptor := session.table.find(call.tid, fd)):
        return PASS
    call.details = {"fd": fd, "event": descriptor.slot.name, "command": command}
    result = descriptor.file.fcntl(ThreadCaller(session, call), fd, command, call.args[2])
    if result is None:
        call.details = None
        return PASS
    if descriptor.file.wants_signals:
        session.table.tended[descriptor] = None
        session.threads.enabled(descriptor.file)
    return result


def traps(options: FilterOptions) -> list[Trap]:
    on_event = options.if_event(0)
    may_sleep = {
        "read": _read,
        "readv": _readv,
        "write": _write,
        "writev": _write,
        "preadv2": _unless_positioned(_readv),
        "pwritev2": _unless_positioned(_write),
        "fcntl": _fcntl,
    }
    return [
        *(Trap(name, on_event, handler, Sleeps.ON_ITS_FILE) for name, handler in may_sleep.items()),
        Trap("dup", on_event, _dup),
        Trap("dup2", on_event, _dup_to),
        Trap("dup3", on_event, _dup_to),
    ]
