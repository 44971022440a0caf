"""perf_event_open."""

import contextlib
import struct

from perffs.abi import attr as attrs
from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.errors import PerfError, invalid
from perffs.host import memory
from perffs.kernel import BpfOutput, EventFile
from perffs.run.calls.caller import ThreadCaller
from perffs.run.calls.trap import FilterOptions, Trap
from perffs.run.host_events.requests import HostRequests
from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.listener import Answer, Call


def _peek_at_attr(call: Call) -> dict[str, int]:
    """The fields that are set, as the program gave them. Judging them is up to the kernel."""
    data = memory.read_some(call.tid, call.args[0], attrs.SIZE)
    if len(data) < attrs.SIZE_VER0:
        return {}
    (size,) = struct.unpack_from("I", data, attrs.OFFSETS["size"])
    attr = attrs.unpack(data[: max(size, attrs.SIZE_VER0)])
    fields = {name: getattr(attr, name) for name in Attr.__struct_fields__}
    return {name: value for name, value in fields.items() if value or name in ("type", "config")}


def _catch_up_with_target(session: Session, call: Call, tid: int, fields: dict[str, int]) -> None:
    with contextlib.suppress(PerfError):  # it has exited, as the kernel will find
        if thread := session.threads.member(tid or call.tid, session.family):
            thread.before_open(wants_mappings=bool(fields.keys() & {"mmap", "mmap2", "mmap_data"}))


def _request(file: EventFile, cpu: int, fields: dict[str, int]) -> str:
    """For the slot's `open` file."""
    words = [file.source, f"pid={file.task.tid if file.task else -1}", f"cpu={cpu}"]
    words.append(f"type={file.attr.type}")
    for name, value in fields.items():
        if name != "type":
            words.append(f"{name}={value:#x}" if value > 9 else f"{name}={value}")
    return " ".join(words)


def open_event(session: Session, call: Call) -> Answer:
    pid, cpu, group_fd, flags = call.integer(1), call.integer(2), call.integer(3), call.args[4]
    call.details = {"pid": pid, "cpu": cpu, "group_fd": group_fd, "flags": flags}
    if fields := _peek_at_attr(call):
        call.details["attr"] = fields
    session.caller(call)  # it is a task from now on, even if the call is refused
    caller = ThreadCaller(session, call)
    session.table.sweep()
    if pid != -1 and not flags & c.FLAG_PID_CGROUP:
        _catch_up_with_target(session, call, session.pids.global_id(call.tid, pid), fields)
    try:
        return _open(session, call, caller, fields)
    except BpfOutput as refusal:
        if not caller.host:
            raise
        return _open_bpf_output(call, caller.host, refusal)


def _open_bpf_output(call: Call, host: HostRequests, wanted: BpfOutput) -> int:
    cpu, group_fd, flags = call.integer(2), call.integer(3), call.args[4]
    if group_fd != -1 or flags & c.FLAG_PID_CGROUP:
        raise invalid("a bpf-output event is the host's, and cannot have a group or a cgroup")
    attr, task = wanted.event.attr, wanted.event.task
    ours = host.open_bpf_output(attr, task.tid if task else -1, cpu)
    return call.hand_over(ours, close_on_exec=bool(flags & c.FLAG_FD_CLOEXEC))


def _open(session: Session, call: Call, caller: ThreadCaller, fields: dict[str, int]) -> Answer:
    pid, cpu, group_fd, flags = call.integer(1), call.integer(2), call.integer(3), call.args[4]
    opening = session.kernel.perf_event_open(caller, call.args[0], pid, cpu, group_fd, flags)
    with contextlib.ExitStack() as on_failure, opening as file:
        counterpart = caller.host.open(file) if caller.host and file.hosted else None
        if counterpart:
            on_failure.callback(counterpart.close)
        if file.task is None and file.counts_tasks:
            session.threads.follow_all(session.family)
            session.threads.credit(file)
        session.check_room()
        descriptor = session.table.add(file, caller.task.pid, _request(file, cpu, fields))
        try:
            close_on_exec = bool(flags & c.FLAG_FD_CLOEXEC)
            reader = descriptor.pipe.open()
            number = session.numbers.give(call, descriptor, reader, close_on_exec=close_on_exec)
        except OSError:
            session.table.remove(descriptor)
            raise
        on_failure.pop_all()
    if counterpart:
        session.threads.counterparts[file.id] = counterpart
    session.threads.review(file)
    if recorder := session.program.recorder:
        recorder.opened(file)
    call.note(event=descriptor.slot.name)
    if session.options.executed:
        from perffs.run.engine.executor import Executor

        call.note(counts=session.family.observer(Executor).sources.origin(file.source))
    return number


def traps(options: FilterOptions) -> list[Trap]:
    return [Trap("perf_event_open", seccomp.ALWAYS, open_event)]
