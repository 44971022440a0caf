"""The answer that a real kernel never gives: why an event is not counting."""

from collections.abc import Iterable, Sequence

from perffs.kernel.event import ACTIVE, EXIT, INACTIVE, OFF, Event
from perffs.kernel.sched.scheduler import Scheduler
from perffs.text import format_duration
from perffs.world.task import Cpu, TaskState

_MOST_NAMES = 12


def some_of(names: Sequence[str], most: int) -> str:
    return ", ".join([*names[:most], "..."] if len(names) > most else names)


def beyond_rotation(holders: Iterable[Event], event: Event) -> list[Event]:
    """Those that keep their counters: rotation moves only the flexible groups of its context."""
    return [one for one in holders if one.pmu_ctx is not event.pmu_ctx or one.leader.attr.pinned]


def why_not_counting(scheduler: Scheduler, event: Event) -> str | None:
    """None if it is counting. `scheduler` is that of the event's CPU."""
    leader = event.leader
    if event.state is ACTIVE:
        return event.sampler.throttle.explanation() if event.sampler else None
    if event.state is EXIT:
        return "its task has exited or, with remove_on_exec, has called exec"
    if event.detached:
        return f"CPU {event.cpu} went offline, which detached it for good"
    if event.state is OFF and event.enable_on_exec:
        return "it is disabled until its task calls exec"
    if event.state is OFF and event.tracer and event.tracer.pending_disable:
        return "its AUX area filled up, which disabled it; read the area and enable it again"
    if event.state is OFF:
        return "it is disabled"
    if leader.state is OFF:
        return f"its leader, {leader}, is disabled"
    if event.in_error and event.pmu.needs_leader(event):
        return "it is read through its leader's counter, and that leader was closed"
    if event.in_error and event.attr.aux_sample_size and not event.attr.pinned:
        return "it samples its leader's trace, and that leader was closed"
    if waiting := next((one for one in event.group() if one.lacks_aux_area), None):
        return f"{waiting} has no AUX area to write to"
    if leader.in_error:
        holders = _holders(scheduler.cpu, event)
        return f"its pinned group did not fit, and waits to be enabled again; {holders}"
    return event.pmu.obstacle(event) or _absent(scheduler, event) or _outranked(scheduler, event)


def _holders(cpu: Cpu, event: Event) -> str:
    """Who has the counters that the event's group wants."""
    pmu = event.pmu_ctx.pmu
    names = [f"{one}{' (pinned)' if one.leader.attr.pinned else ''}" for one in pmu.placed(cpu)]
    if not names:
        return f"no event holds a counter of {pmu.name} on CPU {cpu.index}"
    listed = some_of(names, _MOST_NAMES)
    return f"the counters of {pmu.name} on CPU {cpu.index} are held by {listed}"


def _absent(scheduler: Scheduler, event: Event) -> str | None:
    """What it measures is not running where it can count."""
    task, cpu, pmu = event.task, scheduler.cpu, event.pmu_ctx.pmu
    if task and task.state is TaskState.SLEEPING:
        return f"{task} is {task.workload.when_asleep}"
    if task and event.cpu not in (-1, cpu.index):
        return f"it is bound to CPU {event.cpu}, and {task} is on CPU {cpu.index}"
    if not pmu.covers(cpu.index):
        return f"{task} is on CPU {cpu.index}, which {pmu.name} does not cover"
    if task and not task.running:
        return f"{task} is waiting for its turn on CPU {cpu.index}, behind {cpu.current}"
    if event.cgroup is not None and event.cgroup not in scheduler.cgroups:
        return f"CPU {cpu.index} is running {cpu.current}, outside the cgroup {event.cgroup}"
    return None


def _outranked(scheduler: Scheduler, event: Event) -> str:
    """Other groups have the counters."""
    pmu_ctx, cpu = event.pmu_ctx, scheduler.cpu
    pmu = pmu_ctx.pmu
    if blocker := scheduler.exclusive.get(pmu):
        return f"the exclusive group of {blocker} has {pmu.name} on CPU {cpu.index} to itself"
    if not pmu_ctx.rotate_necessary:
        return "its old leader was closed, so it waits for the next scheduling pass"
    members = [one for one in event.group() if one.pmu is pmu and one.state >= INACTIVE]
    staying = beyond_rotation(pmu.placed(cpu), event)
    needs = f"its group needs {len(members)} counter{'' if len(members) == 1 else 's'}"
    if not pmu.fits([*staying, *members]):
        return f"{needs}, and rotation cannot free enough: {_holders(cpu, event)}"
    every = format_duration(pmu.mux_interval)
    return f"it is multiplexed out ({needs}; groups rotate every {every}): {_holders(cpu, event)}"
