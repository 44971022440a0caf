"""Moving the world's time, in pieces small enough that requests are answered in between."""

import heapq
from collections import deque
from collections.abc import Callable

from perffs.core.core import Core
from perffs.tree.nodes import Work

_EFFORT_PER_PIECE = 1000  # in engine steps, which take some tens of microseconds each
_EFFORT_PER_PAUSE = 200
_GROWTH = 4


def finish(work: Work) -> None:
    deque(work, maxlen=0)


class Timekeeper:
    def __init__(self, core: Core, *, realtime: bool) -> None:
        self.core = core
        self.world = core.world
        self.realtime = realtime
        self.on_mode_change: Callable[[], None] = lambda: None
        self._promised = 0  # where the advances under way will end

    def set_realtime(self, realtime: bool) -> None:
        self.realtime = realtime
        self.on_mode_change()

    def advance(self, duration: int) -> Work:
        """Advances that overlap add up."""
        self._promised = target = max(self._promised, self.world.now) + duration
        try:
            yield from self.advance_to(target)
        finally:
            if self._promised == target:
                self._promised = 0

    def jump(self, time: int) -> None:
        """Set the time and run what is due. Each CPU catches up when something needs it."""
        timers = self.world.timers
        if timers and timers[0][0] <= time:
            finish(self._run_timers(time))
        elif time > self.world.now:
            self.world.now = time

    def _run_timers(self, time: int) -> Work:
        world, core = self.world, self.core
        while world.timers and world.timers[0][0] <= time:
            due, _, _, action = heapq.heappop(world.timers)
            world.now = max(world.now, due)
            step, core.step = core.step, None  # a timed write happens at its own time
            try:
                action()
            finally:
                core.step = step
            yield
        world.now = max(world.now, time)

    def advance_to(self, target: int) -> Work:
        """Simulate every CPU up to the target. The pieces grow while they are cheap."""
        world, state = self.world, self.core.state
        span, changes = world.tick, state.changes
        while True:
            if changes != state.changes:
                span, changes = world.tick, state.changes
            end = min(target, world.now + span)
            if not state.coupled and all(engine.unbounded for engine in state.engines):
                end = target
            if world.timers:
                end = min(end, max(world.timers[0][0], world.now + world.tick))
            began = paused = self._effort()
            yield from self._run_timers(end)
            for cpu in world.cpus:
                state.sync(cpu)
                if self._effort() - paused > _EFFORT_PER_PAUSE:
                    paused = self._effort()
                    yield
            if world.now >= target:
                return
            cheap = self._effort() - began < _EFFORT_PER_PIECE + 16 * len(world.cpus)
            span = span * _GROWTH if cheap else max(span // 2, world.tick // 16)
            yield

    def _effort(self) -> int:
        stats = self.core.shared.stats
        return stats.steps + stats.records_offered // 4 + stats.samples_built // 256
