"""Throttling: the most interrupts that one event may take in one tick.

The limit is perf_event_max_sample_rate over HZ. The overflow that reaches it is still sampled,
behind a THROTTLE record. The counter then stops, though the event stays active, until the next
tick, placement or new period lifts the throttle with an UNTHROTTLE record. Software events that
count occurrences take no interrupt, and are never throttled.

The sampler says which events a tick reaches, and exempts measured overflows. All other rules are
here, and others only call in at the right moments: the sampler for `deadline` and `account`, then
delivery for `log_engaged`, the engine for `stop_counter`, and later the scheduler for `lift`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from perffs.abi.constants import RecordType
from perffs.kernel.arithmetic import NEVER, ceil_div, next_multiple
from perffs.kernel.event import Event
from perffs.kernel.platform import Platform
from perffs.kernel.pmu import Overflow
from perffs.kernel.ring.output import Output
from perffs.world.task import Task

if TYPE_CHECKING:
    from perffs.kernel.sampling.sampler import Run, Sampler


class Throttle:
    """One sampling event's interrupts in the present tick. Times are on the CPU's work clock."""

    def __init__(self, event: Event, platform: Platform, output: Output) -> None:
        self.engaged = False
        self.ticks_skip_siblings = platform.release.has("sched.tick_skips_siblings")
        self._event = event
        self._kind = event.pmu.overflow(event)
        self._tick = platform.world.tick
        self._hz = platform.world.machine.hz
        self._sysctls = platform.sysctls
        self._output = output
        self._interrupts = 0
        self._counted_until = 0  # the end of the tick that they fell in

    def explanation(self) -> str | None:
        if self.engaged:
            return "it is throttled until the next tick, having passed perf_event_max_sample_rate"
        return None

    # Looking ahead

    def _max_samples_per_tick(self) -> int:
        """perf_event_max_sample_rate_handler."""
        return ceil_div(self._sysctls.perf_event_max_sample_rate, self._hz)

    def room(self, tick_end: int) -> int:
        """How many more interrupts, in the tick that ends then, engage the throttle."""
        taken = self._interrupts if self._counted_until == tick_end else 0
        return max(1, self._max_samples_per_tick() - taken)

    def is_possible(self, rate: int, stride: int) -> bool:
        """Whether some tick could hold enough overflows, at this rate and period."""
        if self._kind is Overflow.OCCURRENCE:
            return False
        return rate * self._tick > (self._max_samples_per_tick() - 1) * stride

    def deadline(self, sampler: Sampler, now: int) -> int:
        """How far a run may go before the throttle has to be looked at again."""
        if self._kind is Overflow.OCCURRENCE or not sampler.rate:
            return NEVER
        tick_end = next_multiple(now, self._tick)
        engages_at = sampler.time_of(self.room(tick_end) - 1, now)
        if engages_at <= tick_end:
            return engages_at
        return tick_end if self.is_possible(sampler.rate, sampler.stride) else NEVER

    # Engaging and lifting

    def account(self, run: Run, start: int) -> None:
        """__perf_event_account_interrupt, for a run. Cuts it short if it reaches the limit.

        Because of `deadline`, only the run's last tick can hold too many.
        """
        if self._kind is Overflow.OCCURRENCE:
            return
        last_overflow = start + run.delay(run.count - 1)
        tick_end = ceil_div(last_overflow, self._tick) * self._tick
        in_earlier_ticks = run.before(tick_end - self._tick - start + 1)
        room = self.room(tick_end)
        if run.count - in_earlier_ticks >= room:
            run.count = in_earlier_ticks + room
            run.throttles = self.engaged = True
            self._event.history.note_throttle(self._event)
        if self._counted_until != tick_end:
            self._interrupts, self._counted_until = 0, tick_end
        self._interrupts += run.count - in_earlier_ticks

    def log_engaged(self, task: Task) -> None:
        """Comes just before the last sample of the run that `account` cut."""
        self._log(RecordType.THROTTLE, task)

    def stop_counter(self) -> None:
        """Comes after that run. A clock goes on counting; only its timer stops."""
        self._event.settle()
        self._event.tally.stopped = self._kind is Overflow.COUNTER

    def lift(self, task: Task) -> bool:
        """As in perf_adjust_freq_unthr_events and event_sched_in. False if it was not engaged."""
        if not self.engaged:
            return False
        self._event.settle()
        self._event.tally.stopped = self.engaged = False
        self._interrupts = 0
        self._log(RecordType.UNTHROTTLE, task)
        return True

    def _log(self, kind: RecordType, task: Task) -> None:
        """perf_log_throttle."""
        event = self._event
        self._output.emit(event, kind, 0, {"id": event.root.id, "stream_id": event.id}, task)
