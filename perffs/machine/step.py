"""--step: clocks that move by themselves, so that every measurement lasts exactly one step.

A measurement begins when an event is enabled or read. It ends when the event is next read, is
disabled, or loses its task. If its clock has not moved in between, one step passes first.

The machine has one clock, which simulated tasks and CPU-wide events follow. Real threads run when
the host lets them, so on a shared clock their counts would depend on who got there first. Each
therefore has a clock of its own, its CPU time, and stays off the run queue. The end of a
measurement asks the two clocks separately whether they have moved.

This is a policy above the kernel. A door runs the work that these methods give it and only then
makes its call, so the scenario's timed steps never run in the middle of a system call.
"""

from collections.abc import Callable, Iterable, Sequence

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
        # Is called as a step begins. Between its pieces, the result says whether to give it up.
        self.patience: Callable[[], Callable[[], bool]] = lambda: lambda: False
        self._kernel = kernel
        self._world = kernel.world
        self._time = time
        self._duration = duration
        kernel.expect_steps(duration)
        time.running_alone = self._measured_threads

    def before_read(self, file: EventFile, room: int | None) -> Work:
        """`room` is the size of the buffer, or None for `read_value`. A refusal takes no time."""
        if file.would_read(room):
            yield from self._end_measurements([file], by_reading=True)

    def before_ioctl(self, file: EventFile, request: int, argument: int) -> Work:
        if request & U32 == c.IOC_DISABLE and file.would_ioctl(c.IOC_DISABLE):
            yield from self._end_measurements(
                [file.leader if argument & c.IOC_FLAG_GROUP else file]
            )

    def before_disabling_all(self, owner: Task) -> Work:
        """For PR_TASK_PERF_EVENTS_DISABLE."""
        for file in self._kernel.files_owned_by(owner):
            yield from self._end_measurements([file])

    def before_exit(self, tasks: Iterable[Task]) -> Work:
        """Also comes before an exec, for the threads that it will end."""
        events = (event for task in tasks for event in self._kernel.events_on(task))
        yield from self._end_measurements([event for event in events if not event.inherited])

    def _end_measurements(self, events: Sequence[EventView], *, by_reading: bool = False) -> Work:
        time, now = self._time, self._world.now
        if time.realtime or time.in_timed_step:  # a timed write happens at its own time
            return
        threads = {_thread_to_step(event, by_reading): None for event in events}
        due = [thread for thread in threads if thread]
        if any(self._began_now(event, by_reading) for event in events):
            target = min(now + self._duration, limits.TIME_NS)
            yield from self._with_patience(time.advance_to(target, due))
            for follower in self.after_step:
                follower()
        elif due:
            yield from self._with_patience(time.run_alone(due, self._duration))

    def _with_patience(self, step: Work) -> Work:
        has_run_out = self.patience()
        for _ in step:
            if has_run_out():
                return
            yield

    def _began_now(self, event: EventView, by_reading: bool) -> bool:
        """By the machine's clock."""
        since, now = event.enabled_since, self._world.now
        return since == now or (by_reading and since is not None and event.read_at == now)

    def _measured_threads(self) -> list[Task]:
        """perf keeps probes open on itself that it never enables, and must not run for them."""
        threads = [task for task in self._world.tasks.values() if task.real and task.alive]
        return [
            task
            for task in threads
            if any(event.ever_enabled for event in self._kernel.events_on(task))
        ]


def _thread_to_step(event: EventView, by_reading: bool) -> Task | None:
    """The real thread that the event was opened on, if the measurement has had no time yet."""
    if event.task is None or not event.task.real:
        return None
    empty = event.idle_since_enabled or (by_reading and event.idle_since_read)
    return event.task if empty else None
