"""Moving the world's time, in pieces small enough that requests are answered in between."""

import heapq
from collections.abc import Callable, Sequence

from perffs.kernel import Kernel
from perffs.tree.nodes import Work, finish
from perffs.world.task import Task

_FIRST_PIECE_NS = 1_000_000_000
_EFFORT_PER_PIECE = 1000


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
        world, piece = self.world, _FIRST_PIECE_NS
        while alone and world.now < target:
            end = min(target, world.now + piece)
            if world.timers:  # what they do must find the tasks where they are at that time
                end = min(end, max(world.now, world.timers[0][0]))
            elapsed, world.now = end - world.now, end
            piece = max(piece, self._run_piece(alone, elapsed))
            yield from self._simulate_to(end)
            yield
        yield from self._simulate_to(target)

    def run_alone(self, tasks: Sequence[Task], duration: int) -> Work:
        """Each runs for this long, while the machine's clock stands still."""
        piece = _FIRST_PIECE_NS
        while duration:
            elapsed = min(piece, duration)
            piece, duration = self._run_piece(tasks, elapsed), duration - elapsed
            yield

    def _run_piece(self, tasks: Sequence[Task], duration: int) -> int:
        """Returns how long the next may be."""
        before = self._kernel.stats()
        for task in tasks:
            if task.alive and duration:
                self._kernel.run_alone(task, duration)
        after = self._kernel.stats()
        effort = sum(after[work] - before[work] for work in ("steps", "records_offered"))
        return duration * 4 if effort < _EFFORT_PER_PIECE else duration

    def keep_up(self, target: int) -> Work:
        """An advance in real time, which leaves out the CPUs that can catch up later at no cost."""
        return self._simulate_to(target, only_if_needed=True)

    def _simulate_to(self, target: int, *, only_if_needed: bool = False) -> Work:
        world, pace = self.world, self._kernel.pace()
        while True:
            end = pace.next_end(target)
            if world.timers:  # what they do may make time costly
                end = min(end, max(world.timers[0][0], world.now + world.tick))
            yield from self._run_timers(end)
            yield from pace.simulate(only_if_needed=only_if_needed)
            if world.now >= target:
                return
            yield
