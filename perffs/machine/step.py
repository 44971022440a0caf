"""--step: a clock that moves by itself, so that every measurement lasts exactly one step.

A measurement begins when an event is enabled or read. It ends when the event is next read, is
disabled, or loses its task. If the clock has not moved in between, one step passes first.

This is a policy above the kernel. A door runs the work that these methods give it and only then
makes its call, so the scenario's timed steps never run in the middle of a system call.
"""

from collections.abc import Callable, Iterable

from perffs import limits
from perffs.abi import constants as c
from perffs.kernel import EventFile, EventView, Kernel
from perffs.machine.timekeeper import Timekeeper
from perffs.text import U32
from perffs.tree.nodes import Work
from perffs.world.task import Task


class StepPolicy:
    def __init__(self, kernel: Kernel, time: Timekeeper, duration: int) -> None:
        self.after_step: list[Callable[[], None]] = []
        self._kernel = kernel
        self._world = kernel.world
        self._time = time
        self._duration = duration

    def before_read(self, file: EventFile, room: int | None) -> Work:
        """`room` is the size of the buffer, or None for `read_value`. A refusal takes no time."""
        just_read = file.read_at == self._world.now and file.enabled_since is not None
        if (just_read or self._just_enabled(file)) and file.would_read(room):
            yield from self._step()

    def before_ioctl(self, file: EventFile, request: int, argument: int) -> Work:
        if request & U32 == c.IOC_DISABLE and file.would_ioctl():
            disabled = file.leader if argument & c.IOC_FLAG_GROUP else file
            if self._just_enabled(disabled):
                yield from self._step()

    def before_disabling_all(self, owner: Task) -> Work:
        """For PR_TASK_PERF_EVENTS_DISABLE."""
        for file in self._kernel.files_owned_by(owner):
            yield from self.before_ioctl(file, c.IOC_DISABLE, 0)

    def before_exit(self, tasks: Iterable[Task]) -> Work:
        """Also comes before an exec, for the threads that it will end."""
        events = (event for task in tasks for event in self._kernel.events_on(task))
        if any(not event.inherited and self._just_enabled(event) for event in events):
            yield from self._step()

    def _just_enabled(self, event: EventView) -> bool:
        return event.enabled_since == self._world.now

    def _step(self) -> Work:
        time = self._time
        if time.realtime or time.in_timed_step:  # a timed write happens at its own time
            return
        yield from time.advance_to(min(self._world.now + self._duration, limits.TIME_NS))
        for follower in self.after_step:
            follower()
