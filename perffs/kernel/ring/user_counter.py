"""An event's counter, as its control page offers it to rdpmc.

The reader takes `index` and `offset` from the page, reads counter `index - 1`, extends its sign
and adds the offset. If the page's `lock` has changed meanwhile, it starts again.

A counter's raw value follows from the event's count. It starts one longest period below zero, as
x86_perf_event_set_period starts a counting event, and keeps its value while the event is off the
PMU. So the offset changes only at a reset, and when the counter would overflow.

A real thread can look at its page at any moment, but holds its simulated CPU only while its work
is being accounted for. Its pages therefore go on naming the counters that it had when it left.
A page that another process has mapped names none, as when a thread is asleep.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from perffs.kernel.event import ACTIVE, UNIT, Event
from perffs.world.memory import AddressSpace
from perffs.world.task import Cpu

if TYPE_CHECKING:
    from perffs.kernel.ring.buffer import Ring

PMC_WIDTH = 48
PMC_MASK = (1 << PMC_WIDTH) - 1
_MAX_PERIOD = PMC_MASK >> 1


class Page(NamedTuple):
    """The fields that a reader combines with the counter."""

    index_field: int = 0  # the counter's number plus 1, or 0 for none
    offset: int = 0
    time_enabled: int = 0
    time_running: int = 0


class UserCounter:
    def __init__(self, event: Event, ring: Ring, mm: AddressSpace, step: int) -> None:
        self.event = event
        self.mm = mm  # the process that mapped the page
        self.shown = Page()
        self.cpu: Cpu | None = None  # of a real thread, when its page last named a counter
        self.held = False  # the reader is stopped at its rdpmc, and `shown` must stay as it saw it
        self.rereading = False  # the last rdpmc made the reader start again
        self._ring = ring
        self._step = step
        self._index = 0
        self._start = 0 if event.pmu.starts_at_zero(event) else -_MAX_PERIOD
        self._offset = self._count() - self._start

    def _count(self) -> int:
        self.event.settle()
        return self.event.tally.count // UNIT

    def raw(self) -> int:
        """What the hardware counter holds."""
        return self._count() - self._offset & PMC_MASK

    def before_reset(self) -> None:
        """The count is about to be zeroed, and the counter runs on."""
        self._offset -= self._count()

    def note_placement(self) -> None:
        """perf_event_index."""
        event, task = self.event, self.event.task
        elsewhere = task is not None and task.real and task.memory is not self.mm
        self._index = event.pmu.event_idx(event) if event.state is ACTIVE and not elsewhere else 0

    def _current(self) -> Page:
        event, count = self.event, self._count()
        if count - self._offset - self._start >= _MAX_PERIOD:
            self._offset = count - self._start
        if not event.enabled:
            self._index = 0
        totals, exited = event.tally, event.exited
        return Page(
            self._index,
            self._offset if self._index else count,
            totals.time_enabled + exited.time_enabled,
            totals.time_running + exited.time_running,
        )

    def _foreseen(self, page: Page) -> Page:
        """Under --step the next rdpmc moves the clock, after the reader has taken the times."""
        event = self.event
        if not (self._step and page.index_field and not self.rereading):
            return page
        if event.age() not in (event.age_when_enabled, event.age_when_read):
            return page  # time has passed already, so no step is due
        return page._replace(
            time_enabled=page.time_enabled + self._step, time_running=page.time_running + self._step
        )

    def publish(self) -> None:
        """perf_event_update_userpage."""
        if not self.held:
            self._show(self._foreseen(self._current()), relock=True)

    def after_rdpmc(self) -> None:
        """The reader is made to start again only if what it took from the page is out of date.

        Its times are renewed once, since in real time they would be old again at every attempt.
        """
        page = self._current()
        is_good = page == self.shown or (self.rereading and page[:2] == self.shown[:2])
        self.rereading = not is_good and page.index_field != 0
        self._show(self._foreseen(page), relock=not is_good)
        self.held = False

    def release(self) -> None:
        """After an rdpmc of another counter. A reader may have both under one look at the locks."""
        page, self.held = self._foreseen(self._current()), False
        self._show(page, relock=page[:2] != self.shown[:2])

    def _show(self, page: Page, *, relock: bool) -> None:
        self.shown = page
        self._ring.show_capabilities(PMC_WIDTH, user_time=self.event.enabled)
        self._ring.show_page(*page, relock=relock)

    def withdraw(self) -> None:
        """The page goes back to showing the count."""
        self.event.user_counter = None
        self.event.update_user_page()
        self._ring.show_capabilities(0, user_time=False)
