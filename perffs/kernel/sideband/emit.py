"""PERF_EVENT_IOC_EMIT_SIDEBAND: one thread's present state, into one event's ring.

The request was proposed for Linux and never merged, so its rules name no function of 6.12.
"""

import errno
from collections.abc import Callable
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.constants import RecordType
from perffs.errors import PerfError, invalid
from perffs.kernel.caller import Caller, check_may_inspect, task_of_pid
from perffs.kernel.core import Core
from perffs.kernel.event import ACTIVE, Event
from perffs.kernel.explain import why_not_counting
from perffs.kernel.ring.output import no_space
from perffs.kernel.sideband import records
from perffs.kernel.sideband.records import Sideband
from perffs.world.task import Cpu, Task, cgroup_lineage


class _Kind(NamedTuple):
    name: str  # of its flag
    needs: str  # the attr bits that the event must have, for the reason
    is_wanted: Callable[[Attr], object]
    describe: Callable[[Task], list[Sideband]]


def _fork(task: Task) -> list[Sideband]:
    parent = (task.ppid, task.ptid) if task.tid == task.pid else (task.pid, task.pid)
    return [records.fork_or_exit(RecordType.FORK, task, *parent)]


def _namespaces(task: Task) -> list[Sideband]:
    return [records.namespaces(task)]


def _comm(task: Task) -> list[Sideband]:
    return [records.comm(task.pid, task.tid, task.comm)]


# In the order that they are written.
_KINDS = (
    _Kind("fork", "task, comm, mmap, mmap2 or mmap_data", records.tracks_tasks, _fork),
    _Kind("namespaces", "namespaces", lambda attr: attr.namespaces, _namespaces),
    _Kind("comm", "comm", lambda attr: attr.comm, _comm),
    _Kind("mmap", "mmap, mmap2 or mmap_data", records.tracks_mappings, records.mappings_of),
)


def emit_sideband(core: Core, event: Event, caller: Caller, pid: int, flags: int) -> None:
    """The first error ends the request; earlier records stay. The caller must have a task."""
    task, cpu = caller.task, caller.cpu
    assert task is not None and cpu is not None
    if flags & ~sum(c.EMIT_BITS.values()):
        raise invalid(f"emit flags {flags:#x} has a bit outside 0xf")
    core.time.catch_up(cpu)
    target = task_of_pid(core.world, caller, pid)
    check_may_inspect(caller, target, core.release)
    if not flags:
        raise PerfError(errno.EACCES, "no emit flag is set, which the proposed ioctl calls EACCES")
    for kind in _KINDS:
        if not flags & c.EMIT_BITS[kind.name]:
            continue
        if not kind.is_wanted(event.attr):
            raise invalid(f"to emit {kind.name}, the event must be opened with {kind.needs}")
        for item in kind.describe(target):
            if record := item(event.attr):
                _check_active(core, event, task, cpu)
                misc = record.misc | c.MISC_STATUS_ONLY
                if not core.output.emit(event, record.kind, misc, record.fields, task, cpu):
                    raise no_space(event, record.kind.name)


def _check_active(core: Core, event: Event, caller: Task, cpu: Cpu) -> None:
    if event.task and event.task is not caller:
        reason = f"it counts {event.task}, but the caller is {caller}"
    elif core.time.cpu_of(event) is not cpu:
        reason = f"it is on CPU {core.time.cpu_of(event).index}"
    elif event.cgroup is not None and event.cgroup not in cgroup_lineage(caller.cgroup):
        reason = f"the caller is outside the cgroup {event.cgroup}"
    elif event.state is ACTIVE or (not caller.running and _would_follow_its_task(event, cpu)):
        return
    else:
        reason = why_not_counting(core.time.scheduler_of(event), event) or ""
    where = f"the caller's CPU, {cpu.index}"
    raise PerfError(errno.ENOENT, f"the event is not active on {where}: {reason}")


def _would_follow_its_task(event: Event, cpu: Cpu) -> bool:
    """Whether the event would be active if its task had the CPU.

    A task that makes a call is running, even when the simulated run queue says that it waits.
    """
    follows_task = event.task is not None or event.cgroup is not None
    always_fits = event.pmu_ctx.pmu.unlimited
    return follows_task and always_fits and event.enabled and event.cpu in (-1, cpu.index)
