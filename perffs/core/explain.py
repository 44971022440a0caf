"""The answer that a real kernel never gives: why an event is not counting."""

from perffs.core.event import ACTIVE, ERROR, EXIT, INACTIVE, OFF, Event
from perffs.core.state import CoreState
from perffs.text import format_duration
from perffs.world.task import TaskState

_MOST_NAMES = 12


def holders(state: CoreState, event: Event) -> str:
    """Who has the counters that the event's group wants."""
    cpu, pmu = state.cpu_of(event), event.home.pmu
    placed = pmu.placed(cpu)
    names = [f"{one}{' (pinned)' if one.leader.attr.pinned else ''}" for one in placed]
    if not names:
        return f"no event holds a counter of {pmu.name} on CPU {cpu.index}"
    listed = ", ".join(names[:_MOST_NAMES]) + (", ..." if names[_MOST_NAMES:] else "")
    return f"the counters of {pmu.name} on CPU {cpu.index} are held by {listed}"


def why_not_counting(state: CoreState, event: Event) -> str | None:
    leader = event.leader
    if event.state is ACTIVE:
        if event.sampler and event.sampler.throttled:
            return "it is throttled until the next tick, having passed perf_event_max_sample_rate"
        return None
    if event.state is EXIT:
        return "its task has exited or, with remove_on_exec, has called exec"
    if event.detached:
        return f"CPU {event.cpu} went offline, which detached it for good"
    if event.state is OFF:
        return "it is disabled until its task calls exec" if event.on_exec else "it is disabled"
    if leader.state is OFF:
        return f"its leader, {leader}, is disabled"
    if leader.state is ERROR:
        return (
            f"its pinned group did not fit, and waits to be enabled again; {holders(state, event)}"
        )
    return event.pmu.obstacle(event) or _absent(state, event) or _outranked(state, event)


def _absent(state: CoreState, event: Event) -> str | None:
    task, cpu, scheduler = event.task, state.cpu_of(event), state.scheduler_of(event)
    if task and task.state is TaskState.SLEEPING:
        return f"{task} is {'a real process, off the CPU right now' if task.real else 'asleep'}"
    if task and event.cpu not in (-1, cpu.index):
        return f"it is bound to CPU {event.cpu}, and {task} is on CPU {cpu.index}"
    if not event.home.pmu.covers(cpu.index):
        return f"{task} is on CPU {cpu.index}, which {event.home.pmu.name} does not cover"
    if task and not task.running:
        return f"{task} is waiting for its turn on CPU {cpu.index}, behind {cpu.current}"
    if event.cgroup is not None and event.cgroup not in scheduler.cgroups:
        return f"CPU {cpu.index} is running {cpu.current}, outside the cgroup {event.cgroup}"
    return None


def _outranked(state: CoreState, event: Event) -> str:
    home, cpu = event.home, state.cpu_of(event)
    pmu = home.pmu
    if blocker := state.scheduler_of(event).exclusive.get(pmu):
        return f"the exclusive group of {blocker} has {pmu.name} on CPU {cpu.index} to itself"
    if not home.marked:
        return "its old leader was closed, so it waits for the next scheduling pass"
    members = [one for one in event.group() if one.pmu is pmu and one.state >= INACTIVE]
    ahead = [one for one in pmu.placed(cpu) if one.home is not home or one.leader.attr.pinned]
    needs = f"its group needs {len(members)} counter{'' if len(members) == 1 else 's'}"
    if not pmu.fits([*ahead, *members]):
        return f"{needs}, and rotation cannot free enough: {holders(state, event)}"
    every = format_duration(pmu.mux_interval)
    return f"it is multiplexed out ({needs}; groups rotate every {every}): {holders(state, event)}"
