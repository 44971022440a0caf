"""The calls by which a thread changes itself or another: prctl, affinity and ptrace."""

import contextlib
import os

from perffs.errors import invalid
from perffs.run import linux, memory, procfs, ptrace
from perffs.run.listener import LATER, PASS, Answer, Call
from perffs.run.services import Handler, Services
from perffs.text import decode, format_cpu_list

_NAME_BYTES = 15


def _prctl(services: Services, call: Call) -> Answer:
    if not (thread := services.census.threads.get(call.tid)):
        return PASS if call.integer(0) == linux.PR_SET_NAME else 0
    services.daemon.set_time()
    thread.credit()
    if call.integer(0) == linux.PR_SET_NAME:
        name = memory.read_text(call.tid, call.args[1], _NAME_BYTES, "the name")
        thread.host_comm = procfs.comm(call.tid)
        services.world.rename(thread.task, decode(name))
        return PASS
    enable = call.integer(0) == linux.PR_TASK_PERF_EVENTS_ENABLE
    call.details = {"option": f"PR_TASK_PERF_EVENTS_{'ENABLE' if enable else 'DISABLE'}"}
    for descriptor in list(services.table.by_link.values()):
        if descriptor.owner is thread.task:
            services.census.credit(descriptor.event)
            (services.core.enable if enable else services.core.disable)(descriptor.event)
            services.census.enabled(descriptor.event)
    return 0


def _mask_bytes(services: Services) -> int:
    return -(-len(services.world.cpus) // 64) * 8


def _set_affinity(services: Services, call: Call) -> Answer:
    """The mask is of simulated CPUs. On the host, the thread gets as many as it can have."""
    world, tid = services.world, call.integer(0) or call.tid
    size = min(call.args[1] & 0xFFFFFFFF, _mask_bytes(services))
    mask = int.from_bytes(memory.read(call.tid, call.args[2], size, "the CPU mask"), "little")
    services.daemon.set_time()
    if not (thread := services.census.member(tid, services.family)):
        return PASS
    chosen = frozenset(cpu.index for cpu in world.cpus if mask >> cpu.index & 1)
    call.details = {"pid": tid, "cpus": format_cpu_list(sorted(chosen))}
    if not (usable := [cpu for cpu in world.online() if cpu.index in chosen]):
        raise invalid("the mask has no CPU that is online on this machine")
    host = sorted(os.sched_getaffinity(0))
    with contextlib.suppress(OSError):
        everywhere = len(usable) == len(world.online())
        os.sched_setaffinity(tid, host if everywhere else {host[n % len(host)] for n in chosen})
    thread.credit()
    thread.affinity = chosen
    preferred = (services.census.home(), thread.task.cpu, *usable)
    world.migrate(thread.task, next(cpu for cpu in preferred if cpu in usable))
    thread.review()
    return 0


def _get_affinity(services: Services, call: Call) -> Answer:
    tid, room, size = call.integer(0) or call.tid, call.args[1] & 0xFFFFFFFF, _mask_bytes(services)
    if room < size or room % 8:
        raise invalid(f"the CPU mask needs {size} bytes or more, in whole words")
    if tid != call.tid and not procfs.is_descendant(tid, services.family.keeper):
        return PASS
    thread, online = services.census.threads.get(tid), {c.index for c in services.world.online()}
    allowed = online & (thread.affinity or online) if thread else online
    mask = sum(1 << index for index in allowed or online)
    memory.write(call.tid, call.args[2], mask.to_bytes(size, "little"), "the CPU mask")
    return size


def _ptrace(services: Services, call: Call) -> Answer:
    tid = call.tid if call.args[0] == linux.PTRACE_TRACEME else call.integer(1)
    thread = services.census.threads.get(tid)
    if not thread or not thread.traced or thread.family is not services.family:
        return PASS
    if tid == call.tid:
        # It cannot stop for us while it waits here, so it has to make the call again.
        services.tracer.release(thread, lambda: None)
        return -ptrace.RESTART
    services.tracer.release(thread, lambda: call.answer(PASS))
    return LATER


HANDLERS: dict[str, Handler] = {
    "prctl": _prctl,
    "sched_setaffinity": _set_affinity,
    "sched_getaffinity": _get_affinity,
    "ptrace": _ptrace,
}
