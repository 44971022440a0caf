"""The periodic look at what real programs do without a trapped call or a ptrace stop."""

import random
import time
from collections.abc import Iterator

import trio

from perffs.host.timer import Timer
from perffs.machine.daemon import Daemon
from perffs.run.descriptors.table import EventTable
from perffs.run.threads.registry import ThreadRegistry
from perffs.run.threads.untraced import UntracedThreads
from perffs.run.trap.dispatcher import Dispatcher
from perffs.text import NS_PER_S

_SHORTEST_PAUSE_NS, _LONGEST_PAUSE_NS = 200_000, 1_800_000
_FINE_SECONDS = 0.004
# A look visits each thread and each ring, and must not take up all of the daemon's time.
_SECONDS_PER_VISIT = 40e-6
_COARSE_SECONDS = 0.5
# Programs that keep the daemon this busy are waiting for it, and each look holds them up.
_BUSY_SHARE, _SLOWER_WHEN_BUSY = 0.5, 3


def pauses() -> Iterator[int]:
    """Between samples by ptrace.

    They vary, or they could keep step with a loop and find it in the same function every time.
    """
    chance = random.Random(0)
    while True:
        yield chance.randint(_SHORTEST_PAUSE_NS, _LONGEST_PAUSE_NS)


class Ticker:
    def __init__(self, daemon: Daemon, threads: ThreadRegistry, dispatcher: Dispatcher) -> None:
        self.tables: list[EventTable] = []  # of the programs that run now
        self._daemon = daemon
        self._system = daemon.system
        self._threads = threads
        self._dispatcher = dispatcher
        self._untraced = UntracedThreads(threads)
        self._nap = trio.CancelScope()
        self._pauses = pauses()
        self._timer = Timer()  # trio would round each pause up to a whole millisecond
        self._holds_back = False  # since the daemon was busy during the latest nap
        daemon.sensors.append(self._sense)

    async def run(self) -> None:
        while True:
            try:
                self._look()
            except Exception as error:
                self._daemon.crashed(error)
            self._nap = trio.CancelScope()
            self.set_pace()
            began, used = time.monotonic(), time.thread_time()
            with self._nap:
                await self._sleep()
            was_busy = time.thread_time() - used > _BUSY_SHARE * (time.monotonic() - began)
            self._holds_back = was_busy and not self._rings_fill_fast()

    async def _sleep(self) -> None:
        """Until the nap's deadline, or the next sample by ptrace if that comes first."""
        if self._threads.sampled_by_ptrace:
            self._timer.set(time.monotonic_ns() + next(self._pauses))
            await trio.lowlevel.wait_readable(self._timer.fd)
        else:
            await trio.sleep_forever()

    def _rings_fill_fast(self) -> bool:
        """Then a later look would lose records, from a sensor's ring or from the program's."""
        watched = self._threads.watched
        return any(thread.needs.wants.fills_fast or thread.taps for thread in watched)

    def set_pace(self) -> None:
        """Look often only while there are rings to fill, signals to send or threads to watch."""
        if self._threads.sampled_by_ptrace:
            # The timer sets the pace. This deadline ends a nap that began without the timer, and
            # is all that `Dispatcher.while_only` knows of the next sample.
            pace = _LONGEST_PAUSE_NS / NS_PER_S
        elif self._threads.watched or any(table.tended for table in self.tables):
            visits = len(self._threads.by_tid) + sum(len(table.tended) for table in self.tables)
            pace = max(_FINE_SECONDS, _SECONDS_PER_VISIT * visits)
            if self._holds_back:
                pace *= _SLOWER_WHEN_BUSY
        else:
            pace = _COARSE_SECONDS
        world = self._system.world
        if world.timers and self._system.time.realtime:
            # A timed write must show in the programs' files when it is due.
            pace = min(pace, (world.timers[0][0] - world.now) / NS_PER_S)
        self._nap.deadline = min(self._nap.deadline, trio.current_time() + pace)

    def _look(self) -> None:
        self._daemon.sync()
        for follower in self._daemon.after_change:
            follower()
        for table in self.tables:
            table.sweep()
        self._sample_by_ptrace()

    def _sample_by_ptrace(self) -> None:
        """An interrupted thread stands still until it is served, so nothing comes in between."""
        asked = [thread.meter.ask_position() for thread in self._threads.sampled_by_ptrace]
        if any(asked):
            self._dispatcher.serve_expected()

    def _sense(self) -> None:
        if not self.tables:
            return
        files = [file for table in self.tables for file in table.tended_files()]
        with self._system.kernel.publishing_together(files):
            self._untraced.look()
            self._threads.look()
