"""Every wake-up: when a ring becomes readable, what poll then says, and who gets a signal.

A ring wakes its readers each time its head passes another watermark, and after every
`wakeup_events` samples. That sets one flag on the ring, which the next poll of any of its events
consumes. Waiters are also woken, with no flag, whenever poll might have something else to say:
an event gains or loses its ring, its task exits, or its pinned group loses its place.
"""

from __future__ import annotations

import select
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

from perffs.abi.attr import Attr
from perffs.world.task import Task

if TYPE_CHECKING:
    from perffs.kernel.event import Event

# Is told what poll would now say, and must not call the kernel. It returns True if a thread that
# sleeps in poll takes this wake-up, which is then consumed.
Waiter = Callable[[int], bool]


class Band(Enum):
    """A signal's si_code."""

    POLL_IN = "there is a sample or a wake-up"
    POLL_HUP = "the refresh budget is spent"


class Owner(NamedTuple):
    """struct f_owner_ex."""

    kind: int = 0
    id: int = 0


class Fasync(NamedTuple):
    """Where a file's signals go."""

    fd: int | None = None  # through which O_ASYNC was set; None while it is not
    owner: Owner = Owner()
    signal: int = 0  # 0 is SIGIO, with no siginfo


class Signaller(Protocol):
    """A door's way to send one event's signals. It must not call the kernel."""

    def kill_fasync(self, fasync: Fasync, band: Band, times: int) -> None:
        """To the file's owner."""

    def send_sig_perf(self, task: Task, addr: int, times: int) -> None:
        """SIGTRAP with TRAP_PERF, to the task in which the event overflowed."""


class Overflows(NamedTuple):
    task: Task
    times: int
    last: bool  # the refresh budget ends with them
    addr: int


class RingWakeups:
    """When one ring wakes the events that write to it."""

    def __init__(self, attr: Attr, size: int) -> None:
        # ring_buffer_init: half of the ring, unless the event that maps it has chosen.
        wanted = attr.wakeup_events if attr.watermark else 0
        self.watermark = min(wanted, size) or size // 2
        self.events: dict[Event, None] = {}
        self.pending = False  # a wake-up that no poll has consumed
        self.count = 0  # of all so far
        self._mark = 0
        self._samples = 0

    def after_writes(self, end: int, writes: int) -> None:
        """__perf_output_begin: each write moves the mark by at most one watermark."""
        marks_behind = max(0, (end - self._mark - 1) // self.watermark)
        if passed := min(writes, marks_behind):
            self._mark += passed * self.watermark
            self.wake()

    def after_samples(self, attr: Attr, samples: int) -> None:
        """The end of perf_output_sample."""
        if attr.wakeup_events and not attr.watermark:
            self._samples += samples
            if self._samples >= attr.wakeup_events:
                self._samples %= attr.wakeup_events
                self.wake()

    def wake(self) -> None:
        """perf_output_wakeup and ring_buffer_wakeup."""
        self.pending = True
        self.count += 1
        for event in self.events:
            event.waitq.wake()


class WaitQueue:
    """Who waits on one opened event. Its inherited copies share it."""

    __slots__ = ("_event", "_held", "_signalled_at", "fasync", "hangs_up", "signaller", "waiters")

    def __init__(self, event: Event) -> None:
        self._event = event
        self.waiters: tuple[Waiter, ...] = ()
        self.hangs_up = True  # when the event's tasks have exited; false on the oldest release
        self.fasync = Fasync()
        self.signaller: Signaller | None = None
        self._signalled_at = 0  # the ring's position at the latest wake-up
        # See `together`. None in the list is a wake-up.
        self._held: list[Callable[[], None] | None] | None = None

    @property
    def is_async(self) -> bool:
        """Whether O_ASYNC is set."""
        return self.fasync.fd is not None

    @property
    def signals_overflows(self) -> bool:
        """Then no overflow may be skipped over."""
        return self.is_async or bool(self._event.attr.sigtrap and self.signaller)

    def revents(self) -> int:
        """What poll would say."""
        ring = self._event.ring
        if (self._event.hung_up and self.hangs_up) or ring is None:
            return select.POLLHUP
        return select.POLLIN if ring.wakeups.pending else 0

    def poll(self) -> int:
        """perf_poll, which consumes the wake-up that it reports."""
        revents = self.revents()
        if revents == select.POLLIN:
            self._consume()
        return revents

    def _consume(self) -> None:
        assert self._event.ring is not None
        self._event.ring.wakeups.pending = False

    def wake(self) -> None:
        """perf_event_wakeup."""
        if self._held is not None:
            self._held.append(None)
            return
        ring = self._event.ring
        has_news = ring and ring.wakeups.pending and ring.written != self._signalled_at
        if ring and has_news and not self._event.sampler:
            # A sampling event signals in `overflowed` and `woke_its_ring` instead.
            self._signalled_at = ring.written
            self._signal(Band.POLL_IN, 1)
        for waiter in self.waiters:
            revents = self.revents()
            if waiter(revents) and revents == select.POLLIN:
                self._consume()

    def woke_its_ring(self) -> None:
        """perf_output_wakeup, for a record that no overflow has made."""
        if self._event.sampler:
            self._signal(Band.POLL_IN, 1)

    def overflowed(self, overflows: Overflows) -> None:
        """__perf_event_overflow: POLL_IN for each, but POLL_HUP for the last of a budget."""
        task, times, last, addr = overflows
        if self.signaller and self._event.attr.sigtrap:
            self._send(partial(self.signaller.send_sig_perf, task, addr, times))
        self._signal(Band.POLL_IN, times - last)
        self._signal(Band.POLL_HUP, last)

    def _signal(self, band: Band, times: int) -> None:
        if times and self.signaller and self.is_async and self.fasync.owner.id:
            self._send(partial(self.signaller.kill_fasync, self.fasync, band, times))

    def _send(self, send: Callable[[], None]) -> None:
        if self._held is None:
            send()
        else:
            self._held.append(send)

    def hold(self) -> None:
        self._held = []

    def release(self) -> None:
        """Wake-ups that came together are one, and go before the signals."""
        held, self._held = self._held or [], None
        if None in held:
            self.wake()
        for send in filter(None, held):
            send()


@contextmanager
def together(events: Sequence[Event]) -> Iterator[None]:
    """Show what is written meanwhile all at once.

    CPUs and threads are simulated one after another. A real process that read its rings in
    between would find records out of order, so heads and wake-ups wait until the end.
    """
    rings = [event.ring for event in events if event.ring and event.ring.size]
    for ring in rings:
        ring.withhold_head()
    for event in events:
        event.waitq.hold()
    try:
        yield
    finally:
        for ring in rings:
            ring.show_head()
        for event in events:
            event.waitq.release()
