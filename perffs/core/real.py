"""Real tasks, which run when the bridge says that they did and not in turn."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from perffs.core.core import Core
from perffs.core.event import ACTIVE, INACTIVE, Event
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


class Visitor:
    """Runs one real task."""

    def __init__(self, core: Core, task: Task) -> None:
        self._core = core
        self._task = task
        # If the last visit only counted: the events that did, and the core's changes by then.
        self._counted: list[Event] = []
        self._changes = -1

    def run(self, cpu_time: int, occurrences: Mapping[str, int]) -> None:
        """It has used this much CPU time, and done what these software events count."""
        state, task = self._core.state, self._task
        with visiting(state, task, cpu_time):
            for source, count in occurrences.items():
                if count > 0:
                    self._core.lifecycle.occur(task, source, count, in_kernel=source in _IN_KERNEL)
            scheduler = state.engines[task.cpu.index].scheduler
            context = scheduler.task_context
            unnoticed = not task.cpu.queue and not scheduler.context.events
            eventful = scheduler.samplers or any(home.marked for home in scheduler.homes())
            if context and unnoticed and not eventful and not context.occurrences:
                self._counted = [event for event in context.events if event.state is ACTIVE]
                self._changes = state.changes

    def only_counts(self, cpu_time: int) -> bool:
        """In place of `run`, where that would only place the same events and let them count."""
        if self._changes != self._core.state.changes:
            return False
        for event in self._counted:
            event.set_state(ACTIVE)
            if event.mappings and event.ring:
                event.ring.update_user_page(event)
        self._task.runtime.ns += cpu_time
        for event in self._counted:
            event.set_state(INACTIVE)
        return True
