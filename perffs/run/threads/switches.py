"""A thread's true context switches: all but those that it made to wait for perffs."""

import time
from collections import deque

from perffs.abi import constants as c
from perffs.run.threads.sensors import Item, Switch

_MOST_WAITS = 1 << 16
# How long the daemon may take to turn to a thread that waits for it. That counts from when it saw
# the switch, since the host may have kept the daemon off the CPU until then.
_UNDECIDED_NS = 2_000_000


class SwitchFilter:
    """A time off the CPU is ours if the daemon turned to the thread during it."""

    def __init__(self) -> None:
        self.held: Switch | None = None  # it went off the CPU, and we do not yet know why
        self._held_since = 0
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
                self.held, self._held_since = item, now
            else:
                kept += self._decide(item.time)
                if not self._waits_for_us:
                    kept.append(item)
                self._waits_for_us = False
        if self.held and now - self._held_since > _UNDECIDED_NS:
            kept += self._decide(now)
        return kept

    def _decide(self, until: int) -> list[Switch]:
        """The switch that was held, if it is a true one."""
        held, self.held, served = self.held, None, self._served_at
        if held is None:
            return []
        while served and served[0] < held.time:
            served.popleft()
        self._waits_for_us = bool(served) and served[0] <= until
        return [] if self._waits_for_us else [held]
