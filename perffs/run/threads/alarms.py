"""Sending an overflow's signal when the overflow happens, and not at the ticker's next look.

A thread cannot use CPU time faster than time passes, so the earliest moment of its next overflow
is known. At that moment it is stopped, which also makes the host bring its CPU time up to date.
The signal is sent during that stop, and the handler runs from the address that the sample has.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from perffs.host import procfs
from perffs.host.timer import Timer
from perffs.run.trap.dispatcher import Dispatcher
from perffs.text import ONE
from perffs.world.workload import USER

if TYPE_CHECKING:
    from perffs.run.threads.thread import Thread

# The thread takes about this long to get going again. It also gets at least this much time
# between two stops, however short the period.
_SLACK_NS = 80_000
_LONGEST_PATIENCE_NS = 4_000_000  # beyond which the ticker does as well

Action = Callable[[], None]


class Alarms:
    """Any number of actions, each due at some time, on one timer."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._timer = Timer()
        self._due: dict[Action, int] = {}
        self._set_for = 0
        dispatcher.add(self._timer.fd, self._ring)

    def set(self, action: Action, delay: int, *, keep_earlier: bool = False) -> None:
        """An action is due at one time only."""
        if keep_earlier and action in self._due:
            return
        due = self._due[action] = time.monotonic_ns() + delay
        if not self._set_for or due < self._set_for:
            self._set_timer(due)

    def cancel(self, action: Action) -> None:
        self._due.pop(action, None)

    def _set_timer(self, due: int) -> None:
        self._set_for = due
        self._timer.set(due)

    def _ring(self, _: int) -> None:
        self._timer.clear()
        now = time.monotonic_ns()
        try:
            for action in [action for action, due in self._due.items() if due <= now]:
                if self._due.pop(action, None):
                    action()
        finally:
            self._set_timer(min(self._due.values(), default=0))


class OverflowAlarm:
    """For one thread."""

    def __init__(self, thread: Thread, alarms: Alarms) -> None:
        self._thread = thread
        self._alarms = alarms
        self._delay = 0
        self._runtime = 0  # the task's, when the alarm was set
        self._stopping = False

    def set(self, patience: int = 0) -> None:
        """For the next overflow that someone waits for, but no sooner than `patience`."""
        thread = self._thread
        soonest = min(self._times_to_overflow(), default=None)
        by_the_host = thread.system.time.realtime and not thread.runner
        if soonest is None or not by_the_host or patience > _LONGEST_PATIENCE_NS:
            self.cancel()
        else:
            self._delay, self._runtime = max(soonest + _SLACK_NS, patience), thread.task.runtime.ns
            self._alarms.set(self._ring, self._delay)

    def cancel(self) -> None:
        self._alarms.cancel(self._ring)

    def _times_to_overflow(self) -> Iterator[int]:
        for event in self._thread.needs.signalling:
            if (left := event.time_to_overflow) is not None:
                if event.tells_modes_apart and event.attr.exclude_kernel:
                    # Its rate is that of the latest stretch, which may have been a handler's calls.
                    left = left * self._thread.task.workload.share((USER,)) // ONE
                yield left

    def _ring(self) -> None:
        tracee = self._thread.tracee
        if not tracee or procfs.state(tracee.tid) != "R":
            self._check()
        elif not self._stopping:
            self._stopping = True
            tracee.when_stopped(self._stopped)

    def _stopped(self) -> None:
        self._stopping = False
        if self._thread.task.alive:
            self._thread.meter.note_position()
            self._check()

    def _check(self) -> None:
        thread = self._thread
        thread.daemon.set_time()
        thread.credit()
        # One that sleeps, or waits for a CPU, is looked at less and less often.
        ran_little = 4 * (thread.task.runtime.ns - self._runtime) < self._delay
        self.set(2 * self._delay if ran_little else 0)
