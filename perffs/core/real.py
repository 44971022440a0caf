"""Real tasks, which run when the bridge says that they did and not in turn."""

from collections.abc import Iterator
from contextlib import contextmanager

from perffs.core.state import CoreState
from perffs.world.task import Task


@contextmanager
def visiting(state: CoreState, task: Task) -> Iterator[None]:
    """Give a real task its CPU out of turn. No time passes unless `run_real` says so."""
    engine = state.engines[task.cpu.index]
    if state.coupled:
        state.sync(task.cpu)
    engine.leaper.forget()
    was_visited, displaced, engine.visited = engine.visited, task.cpu.current, True
    state.world.dispatch(task.cpu, task)
    try:
        yield
    finally:
        state.world.dispatch(task.cpu, displaced)
        engine.visited = was_visited


def run_real(state: CoreState, task: Task, cpu_time: int) -> None:
    """A real task has used this much CPU time, ending about now.

    It takes the place of the latest time that its CPU has not simulated yet. Any excess is
    worked with the CPU's time standing still.
    """
    engine = state.engines[task.cpu.index]
    if not state.coupled:
        engine.run(max(0, state.world.now - task.cpu.time.ns - cpu_time))
    with visiting(state, task):
        engine.run(cpu_time)
