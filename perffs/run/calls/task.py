"""The calls by which a thread changes itself or another: prctl, mapping code, affinity, ptrace."""

import contextlib
import math
import mmap
import os

from perffs.errors import invalid
from perffs.host import memory, ptrace, syscalls
from perffs.run.calls.caller import ThreadCaller
from perffs.run.calls.trap import FilterOptions, Trap
from perffs.run.identity.whereabouts import allowed_cpus
from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.listener import LATER, PASS, Answer, Call
from perffs.text import U32, decode, format_cpu_list
from perffs.tree.nodes import finish

_NAME_BYTES = 15
_PRCTLS = (
    syscalls.PR_SET_NAME,
    syscalls.PR_TASK_PERF_EVENTS_DISABLE,
    syscalls.PR_TASK_PERF_EVENTS_ENABLE,
)


def _prctl(session: Session, call: Call) -> Answer:
    if call.integer(0) not in _PRCTLS:
        return PASS  # another module has trapped it
    if not (thread := session.threads.by_tid.get(call.tid)):
        return PASS if call.integer(0) == syscalls.PR_SET_NAME else 0
    session.daemon.set_time()
    thread.credit()
    if call.integer(0) == syscalls.PR_SET_NAME:
        name = memory.read_text(call.tid, call.args[1], _NAME_BYTES, "the name")
        thread.names_itself(decode(name))
        return PASS
    enable = call.integer(0) == syscalls.PR_TASK_PERF_EVENTS_ENABLE
    call.details = {"option": f"PR_TASK_PERF_EVENTS_{'ENABLE' if enable else 'DISABLE'}"}
    files = session.kernel.files_owned_by(thread.task)
    for file in files:
        session.threads.credit(file)
    if (step := session.system.step) and not enable:
        finish(step.before_disabling_all(thread.task))
    session.kernel.prctl(ThreadCaller(session, call), enable=enable)
    for file in files:
        session.threads.enabled(file)
    return 0


def _map_code(session: Session, call: Call) -> Answer:
    is_code = call.args[2] & mmap.PROT_EXEC and call.details is None  # and no ring
    thread = session.threads.by_tid.get(call.tid)
    if is_code and thread and not (thread.runner and thread.runner.maps_for_itself(call.args[0])):
        thread.mappings.before_mmap()
    return PASS


def _named_thread(session: Session, call: Call, argument: int) -> int:
    return session.pids.global_id(call.tid, call.integer(argument)) or call.tid


def _mask_bytes(session: Session) -> int:
    return 8 * math.ceil(len(session.world.cpus) / 64)


def _set_affinity(session: Session, call: Call) -> Answer:
    """The mask is of simulated CPUs. On the host, the thread gets as many as it can have."""
    world, tid = session.world, _named_thread(session, call, 0)
    size = min(call.args[1] & U32, _mask_bytes(session))
    mask = int.from_bytes(memory.read(call.tid, call.args[2], size, "the CPU mask"), "little")
    session.daemon.set_time()
    if not (thread := session.threads.member(tid, session.family)):
        return PASS
    chosen = frozenset(cpu.index for cpu in world.cpus if mask >> cpu.index & 1)
    call.details = {"pid": tid, "cpus": format_cpu_list(sorted(chosen))}
    if not (usable := [cpu for cpu in world.online() if cpu.index in chosen]):
        raise invalid("the mask has no CPU that is online on this machine")
    host = sorted(os.sched_getaffinity(0))
    if len(usable) < len(world.online()):
        host = [host[index % len(host)] for index in chosen]
    with contextlib.suppress(OSError):
        os.sched_setaffinity(tid, host)
    thread.credit()
    thread.affinity = chosen
    preferred = (session.threads.home(), thread.task.cpu, *usable)
    world.migrate(thread.task, next(cpu for cpu in preferred if cpu in usable))
    thread.review()
    session.kernel.follow_migrations()
    return 0


def _get_affinity(session: Session, call: Call) -> Answer:
    tid = _named_thread(session, call, 0)
    room, size = call.args[1] & U32, _mask_bytes(session)
    if room < size or room % 8:
        raise invalid(f"the CPU mask needs {size} bytes or more, in whole words")
    if tid != call.tid and not session.family.includes(tid):
        return PASS
    mask = sum(1 << cpu.index for cpu in allowed_cpus(session, tid))
    memory.write(call.tid, call.args[2], mask.to_bytes(size, "little"), "the CPU mask")
    return size


def _ptrace(session: Session, call: Call) -> Answer:
    tid = call.tid if call.args[0] == syscalls.PTRACE_TRACEME else _named_thread(session, call, 1)
    tracee = session.tracer.tracees.get(tid)
    if not tracee or tracee.family is not session.family:
        return PASS
    if tid == call.tid:
        # It cannot stop for us while it waits here, so it has to make the call again.
        session.tracer.give_way(tracee, lambda: None)
        return -ptrace.ERESTARTNOINTR
    session.tracer.give_way(tracee, lambda: call.answer(PASS))
    return LATER


def traps(options: FilterOptions) -> list[Trap]:
    return [
        Trap("prctl", seccomp.if_among(0, *_PRCTLS), _prctl),
        Trap("mmap", seccomp.if_bits(2, mmap.PROT_EXEC, mmap.PROT_EXEC), _map_code),
        Trap("sched_setaffinity", seccomp.ALWAYS, _set_affinity),
        Trap("sched_getaffinity", seccomp.ALWAYS, _get_affinity),
        Trap("ptrace", seccomp.if_among(0, *syscalls.PTRACE_ATTACHING), _ptrace),
    ]
