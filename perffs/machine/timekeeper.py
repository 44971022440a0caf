"""Moving the world's time, in pieces small enough that requests are answered in between."""

import heapq
from collections.abc import Callable, Sequence

from perffs.kernel import Kernel
from perffs.tree.nodes import Work, finish
from perffs.world.task import Task


class Timekeeper:
    def __init__(self, kernel: Kernel, *, realtime: bool) -> None:
        self._kernel = kernel
        self.world = kernel.world
        self.in_timed_step = False
        self.realtime = realtime
        self.on_mode_change: Callable[[], None] = lambda: None
        # The tasks that an advance runs though they are on no run queue. See `step`.
        self.running_alone: Callable[[], Sequence[Task]] = tuple
        self._promised = 0  # where the advances under way will end

    def set_realtime(self, realtime: bool) -> None:
        self.realtime = realtime
        self.on_mode_change()

    def advance(self, duration: int) -> Work:
        """Advances that overlap add up."""
        self._promised = target = max(self._promised, self.world.now) + duration
        try:
            yield from self.advance_to(target, self.running_alone())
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
        world = self.world
        while world.timers and world.timers[0][0] <= time:
            due, _, _, action = heapq.heappop(world.timers)
            world.now = max(world.now, due)
            # A timed step may itself advance the clock, and so run others.
            was_in_one, self.in_timed_step = self.in_timed_step, True
            try:
                action()
            finally:
                self.in_timed_step = was_in_one
            yield
        world.now = max(world.now, time)

    def advance_to(self, target: int, alone: Sequence[Task] = ()) -> Work:
        """Simulate every CPU up to the target. Each of the tasks in `alone` runs all that time."""
        world = self.world
        while alone and world.now < target:
            # What a timer does must find them where they are at its time.
            end = min(target, max(world.now, world.timers[0][0])) if world.timers else target
            elapsed, world.now = end - world.now, end
            for task in alone:
                if task.alive and elapsed:
                    self._kernel.run_alone(task, elapsed)
            yield from self._simulate_to(end)
        yield from self._simulate_to(target)

    def _simulate_to(self, target: int) -> Work:
        world, pace = self.world, self._kernel.pace()
        while True:
            end = pace.next_end(target)
            if world.timers:  # what they do may make time costly
                end = min(end, max(world.timers[0][0], world.now + world.tick))
            yield from self._run_timers(end)
            yield from pace.simulate()
            if world.now >= target:
                return
            yield
