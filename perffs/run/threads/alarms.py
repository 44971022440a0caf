"""Sending an overflow's signal when the overflow happens, and not at the ticker's next look.

The thread is stopped when it has used the CPU time that its next overflow needs, which also makes
the host bring that time up to date. The signal is sent during the stop, and the handler runs from
the address that the sample has.

A `tripwire` stops it exactly. Where there is none, or it does not go off, a timer of the daemon
does: a thread cannot use CPU time faster than time passes, so the earliest moment is known.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from perffs.host import procfs
from perffs.host.timer import Timer
from perffs.run.threads.tripwire import Tripwire
from perffs.run.trap.dispatcher import Dispatcher
from perffs.text import ONE
from perffs.world.workload import USER

if TYPE_CHECKING:
    from perffs.run.threads.thread import Thread

_SLACK_NS = 80_000  # the thread takes about this long to get going again
_BATCH_NS = 1_000_000  # between two stops, where overflows come too fast to have one each
_TOO_FAST = -1  # in place of the time to such an overflow
_MARGIN_NS = 15_000  # a tripwire's clock also counts interrupts, which /proc's may leave out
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
        self._batched = False
        self._tripwire: Tripwire | None = None
        self._has_asked_host = False
        self._trips_at: int | None = None  # the task's runtime

    def set(self, patience: int = 0) -> None:
        """For the next overflow that someone waits for, but no sooner than `patience`."""
        thread = self._thread
        soonest = min(self._times_to_overflow(), default=None)
        by_the_host = thread.system.time.realtime and not thread.runner
        self._batched = by_the_host and soonest == _TOO_FAST
        if self._batched:
            soonest = _BATCH_NS
        if soonest is None or not by_the_host:
            self._alarms.cancel(self._ring)
            self._set_tripwire(None)
            return
        self._set_tripwire(soonest)
        if patience > _LONGEST_PATIENCE_NS:
            self._alarms.cancel(self._ring)
            return
        delay = soonest + _SLACK_NS
        self._delay = max(2 * delay if self._tripwire else delay, patience)
        self._runtime = thread.task.runtime.ns
        self._alarms.set(self._ring, self._delay)

    @property
    def is_mid_batch(self) -> bool:
        """Whether to leave the thread to run on, with its overflows unseen.

        Taking a signal costs enough time for the next overflow. If each look found that one, a
        thread that waits for a CPU would never get back to its own code.
        """
        thread = self._thread
        if not self._batched or thread.meter.uncredited >= _BATCH_NS:
            return False
        return procfs.state(thread.task.tid) in ("R", "t")

    def close(self) -> None:
        """Also before the thread gets another tracer, which would see the tripwire's signal."""
        self._alarms.cancel(self._ring)
        if self._tripwire:
            self._tripwire.close()
            self._tripwire = None

    def _set_tripwire(self, cpu_time: int | None) -> None:
        thread = self._thread
        if cpu_time is not None and thread.traced and not self._has_asked_host:
            self._has_asked_host = True
            with contextlib.suppress(OSError):
                self._tripwire = Tripwire(thread)
        due = None if cpu_time is None else thread.task.runtime.ns + cpu_time
        # While the thread runs, /proc lags. To set the same moment again would put it off.
        if self._tripwire and due != self._trips_at:
            self._trips_at = due
            self._tripwire.set(None if cpu_time is None else cpu_time + _MARGIN_NS)

    def tripped(self) -> None:
        """The host has stopped the thread for us."""
        self._trips_at = -1
        self._thread.meter.note_position()
        self._check()

    def _times_to_overflow(self) -> Iterator[int]:
        for event in self._thread.needs.signalling:
            scale = ONE
            if event.tells_modes_apart and event.attr.exclude_kernel:
                # Its rate is that of the latest stretch, which may have been a handler's calls.
                scale = self._thread.task.workload.share((USER,))
            left, interval = event.time_to_overflow(scale), event.sample_interval
            if left is not None and interval is not None:
                yield _TOO_FAST if interval * scale // ONE < _SLACK_NS else left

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
        if not self.is_mid_batch:
            thread.daemon.set_time()
            thread.credit()
        # One that sleeps, or waits for a CPU, is looked at less and less often.
        ran_little = 4 * (thread.task.runtime.ns - self._runtime) < self._delay
        self.set(2 * self._delay if ran_little else 0)
