"""A thread's true context switches: all but those that it made to wait for perffs."""

import time
from collections import deque
from collections.abc import Callable

from perffs.abi import constants as c
from perffs.run.threads.sensors import Item, Switch

_MOST_WAITS = 1 << 16
_UNDECIDED_NS = 2_000_000  # how long a thread may have waited for us before we know of it


class SwitchFilter:
    """A time off the CPU is ours if the daemon turned to the thread during it."""

    def __init__(self, has_requests: Callable[[], bool]) -> None:
        self.held: Switch | None = None  # it went off the CPU, and we do not yet know why
        self._seen_at = 0  # when we first saw it
        self._has_requests = has_requests
        self._served_at: deque[int] = deque(maxlen=_MOST_WAITS)
        self._waits_for_us = False

    def note_served(self) -> None:
        self._served_at.append(time.monotonic_ns())

    def true_ones(self, items: list[Item]) -> list[Item]:
        kept: list[Item] = []
        now = time.monotonic_ns()
        for item in items:
            if not isinstance(item, Switch):
                kept.append(item)
            elif item.misc & c.MISC_SWITCH_OUT:
                self.held, self._seen_at = item, now
            else:
                kept += self._decide(item.time)
                if not self._waits_for_us:
                    kept.append(item)
                self._waits_for_us = False
        if self._can_decide(now):
            kept += self._decide(now)
        return kept

    def _can_decide(self, now: int) -> bool:
        if not self.held or now - self.held.time <= _UNDECIDED_NS:
            return False
        # If the host held the daemon up, a request that still waits may be this thread's, so it
        # gets as long again. A true sleep is then told a look later, and a disable can miss it.
        return now - self._seen_at > _UNDECIDED_NS or not self._has_requests()

    def _decide(self, until: int) -> list[Switch]:
        """The switch that was held, if it is a true one."""
        held, self.held, served = self.held, None, self._served_at
        if held is None:
            return []
        while served and served[0] < held.time:
            served.popleft()
        self._waits_for_us = bool(served) and served[0] <= until
        return [] if self._waits_for_us else [held]
