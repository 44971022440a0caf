"""perf_event_open: fetching its arguments, in the order in which the kernel refuses them."""

import contextlib
import errno
import struct

from perffs import limits
from perffs.abi import attr as attrs
from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.core.event import Caller, Event
from perffs.core.opening import Target
from perffs.core.sideband import tracks_mappings
from perffs.errors import PerfError, invalid
from perffs.host import memory, procfs, syscalls
from perffs.run.calls.trap import FilterOptions, Trap
from perffs.run.session import Session
from perffs.run.threads.thread import Thread
from perffs.run.trap import seccomp
from perffs.run.trap.listener import Answer, Call
from perffs.world.task import cgroup_path

_SIZE_AT = attrs.OFFSETS["size"]
_BLANK = Attr(size=0)


def fetch_attr(session: Session, tid: int, address: int) -> Attr:
    """perf_copy_attr, which answers a wrong size with its own."""
    release = session.core.shared.release
    (size,) = struct.unpack("I", memory.read(tid, address + _SIZE_AT, 4, "the attr"))
    try:
        size = attrs.checked_size(size, syscalls.PAGE)
        return attrs.unpack(memory.read(tid, address, size, "the attr"), release)
    except PerfError as error:
        if error.code == errno.E2BIG:
            with contextlib.suppress(PerfError):
                memory.write(tid, address + _SIZE_AT, struct.pack("I", release.attr_size), "size")
        raise


def identity(thread: Thread) -> Caller:
    """Looked up afresh, since a process may have changed its user."""
    if status := procfs.status(thread.task.tid):
        thread.task.uid = thread.family.uid_of(status)
    return Caller(thread.task.uid, thread.task)


def _set_fields(attr: Attr) -> dict[str, int]:
    fields = {name: getattr(attr, name) for name in Attr.__struct_fields__}
    return {name: value for name, value in fields.items() if value or name in ("type", "config")}


def _target(session: Session, call: Call, attr: Attr, caller: Thread) -> Target:
    pid, cpu = call.integer(1), call.integer(2)
    if call.args[4] & c.FLAG_PID_CGROUP:
        if (path := procfs.cgroup_of_directory(call.tid, pid)) is None:
            raise PerfError(errno.EBADF, f"descriptor {pid} is not an open cgroup directory")
        return Target(-1, cpu, cgroup_path(path))
    if pid != -1 and (thread := session.threads.target(pid, session.family) if pid else caller):
        # What it did before now is none of the new event's business.
        thread.credit()
        if thread.stale_mappings or tracks_mappings(attr):
            thread.read_mappings()
        identity(thread)
    return Target(pid, cpu)


def _request(event: Event, target: Target, fields: dict[str, int]) -> str:
    """For the slot's `open` file."""
    words = [f"{k}={v:#x}" if v > 9 else f"{k}={v}" for k, v in fields.items() if k != "type"]
    where = [f"pid={event.task.tid if event.task else -1}", f"cpu={target.cpu}"]
    return " ".join([event.source, *where, f"type={event.attr.type}", *words])


def _open(session: Session, call: Call) -> Answer:
    core, table = session.core, session.table
    pid, cpu, group_fd, flags = call.integer(1), call.integer(2), call.integer(3), call.args[4]
    call.details = {"pid": pid, "cpu": cpu, "group_fd": group_fd, "flags": flags}
    if not session.world.machine.perf_event:
        core.check_attr(_BLANK, Caller())  # the call itself is missing
    if flags & ~c.FLAG_ALL:
        raise invalid(f"flags {flags:#x} has a bit outside {c.FLAG_ALL:#x}")
    attr = fetch_attr(session, call.tid, call.args[0])
    call.details["attr"] = fields = _set_fields(attr)
    thread = session.caller(call)
    caller = identity(thread)
    core.check_attr(attr, caller)
    if flags & c.FLAG_PID_CGROUP and -1 in (pid, cpu):
        raise invalid("a cgroup event needs a descriptor as its pid, and a cpu")
    table.sweep()
    other = None if group_fd == -1 else table.named(call.tid, group_fd, "group_fd").event
    target = _target(session, call, attr, thread)
    leader = None if flags & c.FLAG_FD_NO_GROUP else other
    limits.check(len(session.system.kernel.slots) + 1, limits.SLOTS, "slots", errno.EMFILE)
    with core.opening(attr, target, leader, caller) as event:
        if other and flags & c.FLAG_FD_OUTPUT:
            core.rings.set_output(event, other)
        if event.task is None and event.pmu.task_context:
            session.threads.follow_all(session.family)
            session.threads.credit(event)
        close_on_exec = bool(flags & c.FLAG_FD_CLOEXEC)
        request = _request(event, target, fields)
        descriptor = table.add(call, event, thread.task, request, close_on_exec=close_on_exec)
    session.threads.review(event)
    call.details["event"] = descriptor.slot.name
    return descriptor.number


def traps(options: FilterOptions) -> list[Trap]:
    return [Trap("perf_event_open", seccomp.ALWAYS, _open)]
