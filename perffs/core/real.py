"""Real tasks, which run when the bridge says that they did and not in turn."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from perffs.core.core import Core
from perffs.core.event import Event
from perffs.core.state import CoreState
from perffs.world.task import Task

_IN_KERNEL = ("context-switches",)


def events_of(state: CoreState, task: Task) -> list[Event]:
    """The events that can see a task where it is now."""
    cpu, context = task.cpu.index, state.contexts.get(task)
    own = [event for event in context.events if event.cpu in (-1, cpu)] if context else []
    return [*state.engines[cpu].scheduler.context.events, *own]


@contextmanager
def visiting(state: CoreState, task: Task, cpu_time: int = 0) -> Iterator[None]:
    """Give a real task its CPU out of turn, for this much CPU time that ends about now.

    That takes the place of the latest time that the CPU has not simulated yet. Any excess is
    worked with the CPU's time standing still.
    """
    cpu = task.cpu
    engine = state.engines[cpu.index]
    if state.coupled:
        state.sync(cpu)
    else:
        engine.run(state.world.now - cpu.time.ns - cpu_time)
    engine.leaper.forget()
    was_visited, displaced, engine.visited = engine.visited, cpu.current, True
    state.world.dispatch(cpu, task)
    try:
        engine.run(cpu_time)
        yield
    finally:
        state.world.dispatch(cpu, displaced)
        engine.visited = was_visited


def run_real(core: Core, task: Task, cpu_time: int, occurrences: Mapping[str, int]) -> None:
    """A real task has used this much CPU time, and done what these software events count."""
    with visiting(core.state, task, cpu_time):
        for source, count in occurrences.items():
            if count > 0:
                core.lifecycle.occur(task, source, count, in_kernel=source in _IN_KERNEL)
