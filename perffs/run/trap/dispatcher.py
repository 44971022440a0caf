"""The one loop that waits for trapped calls, ptrace stops and whatever else a thread waits on."""

import math
import select
import time
from collections.abc import Callable, Iterator

import trio

from perffs.machine.daemon import Daemon

_TURN_SECONDS = 0.005  # how long a burst is served before the daemon's other work is let in
_LONGEST_STREAK_SECONDS = 0.02  # the same in `while_only`, if there has been no other work lately
_BURST_SECONDS = 0.0005  # a request this soon after an answer is likely to have more behind it
_LINGER_MS = 1


def _seconds_until_due() -> float:
    """Until another task's sleep ends. One that trio has already woken does not count."""
    return trio.lowlevel.current_statistics().seconds_to_next_deadline


class Dispatcher:
    """A turn of trio's loop costs more than serving a call, so bursts are served without one."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._callbacks: dict[int, Callable[[int], None]] = {}
        # trio waits on the first of these; during a burst, the second is quicker.
        self._epoll, self._poller = select.epoll(), select.poll()
        self._served_at = self._turn_ends = -math.inf

    def add(self, fd: int, callback: Callable[[int], None]) -> None:
        """Call back, with poll's bits, while `fd` is readable. The newest is served first."""
        self._callbacks[fd] = callback
        self._epoll.register(fd, select.EPOLLIN)
        self._poller.register(fd, select.POLLIN)

    def remove(self, fd: int) -> None:
        if self._callbacks.pop(fd, None):
            self._epoll.unregister(fd)
            self._poller.unregister(fd)

    @property
    def in_a_burst(self) -> bool:
        return time.monotonic() - self._served_at < _BURST_SECONDS

    def has_requests(self) -> bool:
        """Whether anything waits to be served."""
        return bool(self._poller.poll(0))

    def while_only(self, fd: int) -> Iterator[None]:
        """For a callback that serves a burst itself: yields each time that `fd` alone is ready."""
        ends = self._turn_ends
        if self._daemon.is_undisturbed:
            ends = max(ends, time.monotonic() + min(_seconds_until_due(), _LONGEST_STREAK_SECONDS))
        poll, alone = self._poller.poll, [(fd, select.POLLIN)]
        while time.monotonic() < ends and poll(_LINGER_MS) == alone:
            yield

    async def run(self, after_turn: Callable[[], None]) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._epoll.fileno())
            try:
                self._turn()
            except Exception as error:
                self._daemon.crashed(error)
            after_turn()
            if _seconds_until_due() <= 0:
                # Else trio might run us first, and the next streak would not see that work.
                await trio.lowlevel.checkpoint()

    def serve_expected(self) -> None:
        """Wait a moment for a request that is on its way, and serve it ahead of trio's loop."""
        self._turn(patience=_LINGER_MS)

    def _turn(self, patience: int = 0) -> None:
        self._turn_ends = time.monotonic() + _TURN_SECONDS
        while ready := self._poller.poll(patience):
            patience = _LINGER_MS if self.in_a_burst else 0
            for fd, bits in reversed(ready):
                if callback := self._callbacks.get(fd):
                    callback(bits)
            self._served_at = time.monotonic()
            if self._served_at > self._turn_ends:
                return
