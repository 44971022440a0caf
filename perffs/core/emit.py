"""PERF_EVENT_IOC_EMIT_SIDEBAND: one thread's present state, into one event's ring."""

import errno
from collections.abc import Callable

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.constants import RecordType
from perffs.core import output, sideband
from perffs.core.event import ACTIVE, Caller, Event
from perffs.core.explain import why_not_counting
from perffs.core.opening import check_may_inspect
from perffs.core.sideband import Sideband
from perffs.core.state import CoreState
from perffs.errors import PerfError, invalid
from perffs.world.task import Cpu, Task, cgroup_lineage


def _fork(task: Task) -> list[Sideband]:
    parent = (task.ppid, task.ptid) if task.tid == task.pid else (task.pid, task.pid)
    return [sideband.fork_or_exit(RecordType.FORK, task, *parent)]


# In the order that they are written: the flag, the attr bits that it needs, and its records.
_KINDS: tuple[tuple[int, str, Callable[[Attr], object], Callable[[Task], list[Sideband]]], ...] = (
    (c.EMIT_FORK, "task, comm, mmap, mmap2 or mmap_data", sideband.tracks_tasks, _fork),
    (c.EMIT_NAMESPACES, "namespaces", lambda a: a.namespaces, lambda t: [sideband.namespaces(t)]),
    (c.EMIT_COMM, "comm", lambda a: a.comm, lambda t: [sideband.comm(t.pid, t.tid, t.comm)]),
    (c.EMIT_MMAP, "mmap, mmap2 or mmap_data", sideband.tracks_mappings, sideband.mappings_of),
)


def emit_sideband(
    state: CoreState, event: Event, tid: int, flags: int, caller: Caller, cpu: Cpu
) -> None:
    """The first error ends the request; earlier records stay. The caller must have a task."""
    assert caller.task is not None
    if flags & ~sum(c.EMIT_BITS.values()):
        raise invalid(f"emit flags {flags:#x} has a bit outside 0xf")
    state.sync(cpu)
    target = state.world.task(tid) if tid else caller.task
    check_may_inspect(target, caller)
    if not flags:
        raise PerfError(errno.EACCES, "no emit flag is set, which the proposed ioctl calls EACCES")
    names = {bit: name for name, bit in c.EMIT_BITS.items()}
    for flag, needs, has_bits, records_of in _KINDS:
        if not flags & flag:
            continue
        if not has_bits(event.attr):
            raise invalid(f"to emit {names[flag]}, the event must be opened with {needs}")
        for record in filter(None, (item(event.attr) for item in records_of(target))):
            _check_active(state, event, caller.task, cpu)
            misc = record.misc | c.MISC_STATUS_ONLY
            if not output.emit(state.shared, event, *record._replace(misc=misc), caller.task, cpu):
                raise no_space(event, record.kind.name)


def no_space(event: Event, what: str) -> PerfError:
    ring = event.ring
    if not ring or not ring.size:
        return PerfError(errno.ENOSPC, f"the event has no data pages for the {what} record")
    why = "is paused" if ring.paused else "is full, or a rule in faults dropped the record"
    return PerfError(errno.ENOSPC, f"the ring {why}; the {what} record is counted as lost")


def _check_active(state: CoreState, event: Event, caller: Task, cpu: Cpu) -> None:
    if event.task and event.task is not caller:
        reason = f"it counts {event.task}, but the caller is {caller}"
    elif state.cpu_of(event) is not cpu:
        reason = f"it is on CPU {state.cpu_of(event).index}"
    elif event.cgroup is not None and event.cgroup not in cgroup_lineage(caller.cgroup):
        reason = f"the caller is outside the cgroup {event.cgroup}"
    elif event.state is ACTIVE or (not caller.running and _fits_unseen(event, cpu)):
        return
    else:
        reason = why_not_counting(state, event) or ""
    where = f"the caller's CPU, {cpu.index}"
    raise PerfError(errno.ENOENT, f"the event is not active on {where}: {reason}")


def _fits_unseen(event: Event, cpu: Cpu) -> bool:
    """A caller is running by definition, even when it is not its turn; software would follow it."""
    follows_task = event.task is not None or event.cgroup is not None
    return (
        follows_task and event.enabled and event.cpu in (-1, cpu.index) and event.home.pmu.unlimited
    )
