"""The ioctls of an event."""

import errno
import os
import struct
import termios
from collections.abc import Callable

from perffs.abi import constants as c
from perffs.core import real
from perffs.errors import PerfError, invalid
from perffs.host import memory, procfs, syscalls
from perffs.run.calls.open import fetch_attr, identity
from perffs.run.calls.trap import FilterOptions, Trap
from perffs.run.descriptors.descriptor import Descriptor
from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.listener import PASS, Answer, Call
from perffs.text import U32

Request = Callable[[Session, Call, Descriptor], None]
_NAMES = {value: name[4:] for name, value in vars(c).items() if name.startswith("IOC_")}
_ABOUT_THE_RING = (
    c.IOC_SET_OUTPUT,
    c.IOC_PAUSE_OUTPUT,
    c.IOC_EMIT_SIDEBAND,
    c.IOC_EMIT_SIDEBAND_32,
)
_FILE_FLAGS = {termios.FIONBIO: os.O_NONBLOCK, termios.FIOASYNC: os.O_ASYNC}


def _fetch(call: Call, layout: str) -> tuple[int, ...]:
    data = memory.read(call.tid, call.args[2], struct.calcsize(layout), "the ioctl's argument")
    return struct.unpack(layout, data)


def _whole_group(call: Call) -> bool:
    return bool(call.args[2] & c.IOC_FLAG_GROUP)


def _id(session: Session, call: Call, descriptor: Descriptor) -> None:
    session.core.shared.faults.check("ioctl", descriptor.event.pmu.name)
    memory.write(call.tid, call.args[2], struct.pack("Q", descriptor.event.id), "the id")


def _period(session: Session, call: Call, descriptor: Descriptor) -> None:
    session.core.set_period(descriptor.event, *_fetch(call, "Q"))
    session.threads.review(descriptor.event)


def _set_output(session: Session, call: Call, descriptor: Descriptor) -> None:
    fd = call.integer(2)
    target = None if fd == -1 else session.table.named(call.tid, fd, "the output").event
    session.core.set_output(descriptor.event, target)


def _emit_sideband(session: Session, call: Call, descriptor: Descriptor) -> None:
    tid, flags = _fetch(call, "II")
    thread = session.caller(call)
    if target := session.threads.target(tid, session.family) if tid else thread:
        identity(target)
        target.read_name()
        target.read_mappings()
    thread.credit()
    with real.visiting(session.core.state, thread.task):
        session.core.emit_sideband(descriptor.event, tid, flags, identity(thread), thread.task.cpu)


def _set_filter(session: Session, call: Call, descriptor: Descriptor) -> None:
    memory.read_text(call.tid, call.args[2], syscalls.PAGE, "the filter")
    raise invalid("filters are for tracepoints and AUX areas, which are not simulated")


def _set_bpf(session: Session, call: Call, descriptor: Descriptor) -> None:
    is_open = procfs.fd_link(call.tid, call.integer(2))
    raise PerfError(errno.EINVAL if is_open else errno.EBADF, "BPF is not simulated")


def _query_bpf(session: Session, call: Call, descriptor: Descriptor) -> None:
    if not identity(session.caller(call)).privileged:
        raise PerfError(errno.EPERM, "QUERY_BPF needs CAP_PERFMON")
    raise invalid("QUERY_BPF is for tracepoints, which are not simulated")


def _modify(session: Session, call: Call, descriptor: Descriptor) -> None:
    if fetch_attr(session, call.tid, call.args[2]).type != descriptor.event.attr.type:
        raise invalid("an event's type cannot be modified")
    raise PerfError(errno.EOPNOTSUPP, "only breakpoints can be modified, and none is simulated")


_REQUESTS: dict[int, Request] = {
    c.IOC_ENABLE: lambda s, call, d: s.core.enable(d.event, group=_whole_group(call)),
    c.IOC_DISABLE: lambda s, call, d: s.core.disable(d.event, group=_whole_group(call)),
    c.IOC_RESET: lambda s, call, d: s.core.reset(d.event, group=_whole_group(call)),
    c.IOC_REFRESH: lambda s, call, d: s.core.refresh(d.event, call.integer(2)),
    c.IOC_PAUSE_OUTPUT: lambda s, call, d: s.core.pause_output(d.event, bool(call.args[2])),
    c.IOC_PERIOD: _period,
    c.IOC_SET_OUTPUT: _set_output,
    c.IOC_ID: _id,
    c.IOC_SET_FILTER: _set_filter,
    c.IOC_SET_BPF: _set_bpf,
    c.IOC_QUERY_BPF: _query_bpf,
    c.IOC_MODIFY_ATTRIBUTES: _modify,
    c.IOC_EMIT_SIDEBAND: _emit_sideband,
    c.IOC_EMIT_SIDEBAND_32: _emit_sideband,
}


def _ioctl(session: Session, call: Call) -> Answer:
    code = call.args[1] & U32
    if code in (termios.FIOCLEX, termios.FIONCLEX) or not (descriptor := session.event_of(call)):
        return PASS
    call.note(request=_NAMES.get(code, hex(code)), argument=call.args[2])
    if flag := _FILE_FLAGS.get(code):
        flags = descriptor.flags | flag if _fetch(call, "i")[0] else descriptor.flags & ~flag
        session.table.set_flags(descriptor, flags, call.integer(0))
    elif code in _REQUESTS:
        if code in _ABOUT_THE_RING:
            session.table.sweep()
        _REQUESTS[code](session, call, descriptor)
        if code in (c.IOC_ENABLE, c.IOC_REFRESH):
            session.threads.enabled(descriptor.event)
    else:
        raise PerfError(errno.ENOTTY, f"{code:#x} is not an ioctl of perf events")
    return 0


def traps(options: FilterOptions) -> list[Trap]:
    of_perf = seccomp.if_bits(1, 0xFF00, ord("$") << 8)
    return [Trap("ioctl", options.if_event(0) + of_perf, _ioctl)]
