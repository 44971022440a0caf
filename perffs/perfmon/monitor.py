"""Every context, kept in step with the world.

Counters are brought up to date only when someone looks or something is about to change. A timer
is needed only for what must happen on time: a notification, or a restart that waits for its task.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from perffs import limits
from perffs.perfmon.allocator import Allocator, FaultCheck
from perffs.perfmon.context import INHERIT, Context
from perffs.perfmon.counters import Counters
from perffs.perfmon.flow import Turn, turns_on
from perffs.perfmon.overflow import Run
from perffs.perfmon.sessions import Sessions
from perffs.text import NS_PER_S
from perffs.world.memory import Mapping
from perffs.world.observer import Observer
from perffs.world.task import Cpu, Task, TaskState
from perffs.world.world import World

_HORIZON = 3600 * NS_PER_S  # the least that a timer looks ahead
_EXACT_TIMERS = 16  # beyond this many pending timers, new ones are rounded down


def _roundest_time(now: int, deadline: int) -> int:
    """The time after `now`, and not after `deadline`, that ends in the most zero bits."""
    if deadline == now:
        return now
    highest_differing_bit = (deadline ^ now).bit_length() - 1
    return deadline >> highest_differing_bit << highest_differing_bit


class Monitor(Observer):
    def __init__(self, world: World, check_fault: FaultCheck, seed: int) -> None:
        self.world = world
        self.contexts: dict[Task, Context] = {}
        self.sessions = Sessions()
        self.allocator = Allocator(world, check_fault)
        self.blocked: dict[Context, None] = {}  # their tasks sleep until a restart
        self.restarting: dict[Context, None] = {}  # they restart when their tasks next run
        self.on_release: Callable[[Context], None] = lambda context: None
        self._to_block: dict[Context, None] = {}  # notified; the next timer puts them to sleep
        self._seed = seed
        self._synced = 0
        self._timers: set[int] = set()
        world.observers.append(self)

    # Time

    def _turns(self) -> Iterator[tuple[Context, list[Turn]]]:
        """Each context that has a task to count, with the turns in which it does."""

        @cache
        def on(cpu: Cpu) -> dict[Task, Turn]:
            return {turn.task: turn for turn in turns_on(cpu, self.world.tick)}

        for task, context in self.contexts.items():
            turns = [turn for cpu in context.cpus for turn in on(self.world.cpus[cpu]).values()]
            if not context.cpus and task.state is TaskState.RUNNABLE:
                turns = [on(task.cpu)[task]]
            if turns:
                yield context, turns

    def _runs(self, start: int, end: int) -> list[Run]:
        """One run for each buffer, since contexts that share a buffer affect each other."""
        groups: dict[object, list[Counters]] = {}
        for context, turns in self._turns():
            if context.counting:
                counters = Counters(self.world, context, turns, start)
                groups.setdefault(context.buffer or context, []).append(counters)
        return [Run(members, end, self._seed) for members in groups.values()]

    def _restart_times(self) -> dict[Context, int]:
        """When the task of each restarting context next runs."""
        if not self.restarting:
            return {}
        now, tick_ns = self.world.now, self.world.tick
        tick = now // tick_ns
        return {
            context: max(now, (tick + turns[0].ticks_until(tick)) * tick_ns)
            for context, turns in self._turns()
            if context in self.restarting
        }

    def sync(self) -> None:
        """Bring the contexts up to now. This changes nothing in the world."""
        start, now = self._synced, self.world.now
        self._synced = now
        runs = self._runs(start, now) if start < now else []
        for run in runs:
            for context in run.perform():
                context.signal()
                if context.blocks:
                    self._to_block[context] = None
        for context, time in self._restart_times().items():
            if time == now:
                del self.restarting[context]
                context.restart()
        # Whoever wakes a blocked task ends its wait, as a signal would.
        self.blocked = {c: None for c in self.blocked if c.task.state is TaskState.SLEEPING}

    def touch(self) -> None:
        """Call before any change: counts up to now, and has the timers planned again afterwards."""
        self.sync()
        self._call_by(self.world.now)

    def _call_by(self, time: int) -> None:
        """Make sure that `_on_timer` runs at this time or earlier."""
        if any(other <= time for other in self._timers):
            return
        if len(self._timers) >= _EXACT_TIMERS:
            # Timers cannot be cancelled, so ever earlier deadlines would pile them up. An early
            # timer does no harm, and at most 64 rounded ones can be pending: one for each bit.
            time = _roundest_time(self.world.now, time)
        self._timers.add(time)
        self.world.call_at(time, partial(self._on_timer, time))

    def _on_timer(self, time: int) -> None:
        """Put notified tasks to sleep, and set a timer for the next notification or restart."""
        self.sync()
        due, self._to_block = self._to_block, {}
        for context in due:
            if context.task.alive:
                self.world.sleep(context.task)
                self.blocked[context] = None
        self.sync()
        self._timers.remove(time)
        now = self.world.now
        horizon = min(now + max(now, _HORIZON), limits.TIME_NS)
        times = [run.look_ahead() for run in self._runs(now, horizon)]
        times += self._restart_times().values()
        if times and min(times) > now:
            self._call_by(min(times))

    def unblock(self, context: Context) -> None:
        self._to_block.pop(context, None)
        if context in self.blocked:
            del self.blocked[context]
            self.world.wake(context.task)

    # Lifetime

    def release(self, context: Context) -> None:
        """pfm_context_exit."""
        del self.contexts[context.task]
        self.restarting.pop(context, None)
        self.sessions.release(context.cpus)
        context.task.pinned_by = ""
        context.signals.close()
        self.on_release(context)
        if context.buffer:
            self.allocator.release(context.buffer)

    def before_change(self, cpu: Cpu) -> None:
        if self.contexts:
            self.touch()

    def forked(self, child: Task, parent: Task | None) -> None:
        if parent is None:
            return
        self.allocator.forked(child, parent)
        if (context := self.contexts.get(parent)) and context.flags & INHERIT:
            self.sessions.reserve(child, ())
            self.contexts[child] = context.inherited(child)

    def execed(self, task: Task) -> None:
        self.allocator.remapped(task, task.mappings)

    def mapped(self, task: Task, mappings: Sequence[Mapping]) -> None:
        self.allocator.remapped(task, mappings)

    def exited(self, task: Task) -> None:
        self.allocator.exited(task)

    def reaped(self, task: Task) -> None:
        if context := self.contexts.get(task):
            self.touch()
            self.release(context)
        self.allocator.reaped(task)
