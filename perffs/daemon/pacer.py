"""Real time, and long requests, on the trio loop. Doors see this as a `machine.daemon.Daemon`.

In real time the pacer naps, and then makes a round: it simulates the CPUs up to the present. The
more a round costs, the shorter the next nap is, so that no request finds much work piled up.
"""

import errno
import importlib
import sys
import time
import traceback
from collections.abc import Callable

import trio

from perffs.errors import PerfError
from perffs.kernel import Kernel
from perffs.machine.system import System
from perffs.text import NS_PER_S
from perffs.tree.nodes import Work

# Naps between rounds
_IDLE_SECONDS = 0.5  # the longest
_AFTER_CHANGE_SECONDS = 0.02  # a change may have made time costly
_WATCHED_SECONDS = 0.004  # the shortest, and that while someone waits for the machine

# Rounds
_LONGEST_JUMP_NS = 1_000_000_000  # of the clock; after a longer stall it catches up in several
_ROUND_SECONDS = 0.01  # of work, which is about what a request may find piled up
_OVERLOADED_SECONDS = 0.04  # once a round takes this long, requests no longer move the clock
_SECONDS_PER_CPU = 0.00005  # what a round spends on one that idles

# A long request takes turns, with breaks in which others are answered. One `cat` is six requests,
# and on a busy host each may wait for a turn of its own.
_TURN_NS = 5_000_000
_LONGEST_BREAK_NS = 10_000_000
_LOOPS_PER_REQUEST = 3  # passes of trio's loop, in which a request that waits is read and begun
_NEXT_REQUEST_SECONDS = 0.001  # a break ends when none has come for this long
_LATELY_SECONDS = 0.03  # a client that is busy, or a ticker that looks often, syncs within this

_SWITCH_SECONDS = 0.0005  # a request waits this long for the GIL, after each of its system calls


async def _load_numpy(kernel: Kernel) -> None:
    """Batches of samples need it. Loading it in a round would hold up every client for 0.1 s."""
    if "numpy" not in sys.modules and kernel.may_batch_samples(_LONGEST_JUMP_NS):
        sys.setswitchinterval(_SWITCH_SECONDS)
        await trio.to_thread.run_sync(importlib.import_module, "numpy")


class Pacer:
    """A request only sets the time; each CPU catches up when it is looked at, or in `run`."""

    def __init__(self, system: System) -> None:
        self.system = system
        self.sensors: list[Callable[[], None]] = []
        self.after_change: list[Callable[[], None]] = []
        self.origin = 0
        self._settled = 0  # the simulated time at the end of the latest round
        self._overloaded = False
        self._requests = 0  # so far
        self._synced_at = 0.0
        self._affordable_nap = _AFTER_CHANGE_SECONDS
        self._changes = 0  # the kernel's generation, when the nap was chosen
        self._watchers: set[object] = set()
        self._nap = trio.CancelScope()
        system.time.on_mode_change = self._restart
        self._restart()

    def _restart(self) -> None:
        self._settled = self.system.world.now
        self.origin = time.monotonic_ns() - self._settled
        self._nap.cancel()

    def set_time(self) -> None:
        clock = self.system.time
        if clock.realtime and not self._overloaded:
            clock.jump(min(time.monotonic_ns() - self.origin, self._settled + _LONGEST_JUMP_NS))

    def sync(self) -> None:
        self._requests += 1
        self._synced_at = time.monotonic()
        self.set_time()
        for sensor in self.sensors:
            sensor()

    @property
    def is_undisturbed(self) -> bool:
        return time.monotonic() > self._synced_at + _LATELY_SECONDS

    def watch(self, watcher: object, wanted: bool) -> None:
        if not wanted:
            self._watchers.discard(watcher)
            return
        if not self._watchers:
            self._nap.cancel()
        self._watchers.add(watcher)

    async def drive(self, work: Work, abandoned: Callable[[], bool] | None = None) -> None:
        turn_ends = time.monotonic_ns() + _TURN_NS
        try:
            for _ in work:
                if time.monotonic_ns() > turn_ends:
                    await self._let_others_in()
                    if abandoned and abandoned():
                        raise PerfError(errno.EINTR, "the writer was interrupted")
                    turn_ends = time.monotonic_ns() + _TURN_NS
        finally:
            for follower in self.after_change:
                follower()
            if self._changes != self.system.kernel.generation:
                soon = trio.current_time() + _AFTER_CHANGE_SECONDS
                self._nap.deadline = min(self._nap.deadline, soon)

    async def _let_others_in(self) -> None:
        """This lasts while requests keep coming, up to a limit."""
        ends, requests = time.monotonic_ns() + _LONGEST_BREAK_NS, self._requests
        for _ in range(_LOOPS_PER_REQUEST):
            await trio.lowlevel.checkpoint()  # the shortest sleep would take a millisecond
        while self._requests != requests and time.monotonic_ns() < ends:
            requests = self._requests
            await trio.sleep(_NEXT_REQUEST_SECONDS)

    def crashed(self, error: Exception) -> PerfError:
        traceback.print_exception(error)
        for line in "".join(traceback.format_exception(error)).splitlines():
            self.system.world.log(f"BUG: {line}")
        refusal = PerfError(errno.EIO, f"a bug in perffs, {error!r}; log has the traceback")
        return self.system.files.refused(self.system.files.root, refusal)

    def _pace(self) -> float:
        self._changes = self.system.kernel.generation
        return _WATCHED_SECONDS if self._watchers else self._affordable_nap

    async def run(self, loads_numpy_aside: bool) -> None:
        """Keep every CPU near the present. Where that is too much work, the clock falls behind."""
        clock = self.system.time
        while True:
            with trio.CancelScope() as self._nap:
                if not clock.realtime:
                    await trio.sleep_forever()
                await trio.sleep(self._pace())
            if loads_numpy_aside and clock.realtime:
                await _load_numpy(self.system.kernel)
            if clock.realtime:
                await self._round()

    async def _round(self) -> None:
        """Simulate what has piled up, and learn from its cost how much may pile up next."""
        world, began = self.system.world, time.thread_time()
        try:
            self.sync()
            target = min(time.monotonic_ns() - self.origin, world.now + _LONGEST_JUMP_NS)
            await self.drive(self._while_realtime(self.system.time.keep_up(target), began))
        except Exception as error:
            self.crashed(error)
        cost = self._cost_since(began)
        simulated, self._settled = (world.now - self._settled) / NS_PER_S, world.now
        self._overloaded = cost > _OVERLOADED_SECONDS
        affordable = simulated * _ROUND_SECONDS / cost if cost > 0 else _IDLE_SECONDS
        self._affordable_nap = min(max(affordable, _WATCHED_SECONDS), _IDLE_SECONDS)

    def _cost_since(self, began: float) -> float:
        """The CPU time that we have used, less what visiting each CPU takes even if it idles."""
        return time.thread_time() - began - _SECONDS_PER_CPU * len(self.system.world.cpus)

    def _while_realtime(self, work: Work, began: float) -> Work:
        for _ in work:
            # A request that moved the clock now would have to wait for all that it piled up.
            self._overloaded = self._overloaded or self._cost_since(began) > _OVERLOADED_SECONDS
            yield
            if not self.system.time.realtime:
                return
