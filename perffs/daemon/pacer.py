"""Real time, and long requests, on the trio loop."""

import errno
import time
import traceback
from collections.abc import Callable

import trio

from perffs.errors import PerfError
from perffs.machine.system import System
from perffs.tree.nodes import Work

_IDLE_SECONDS = 0.5
_COSTLY_SECONDS = 0.02
_WATCHED_SECONDS = 0.004
_TURN_NS = 10_000_000  # how long a request runs before others are let in
_LONGEST_JUMP_NS = 1_000_000_000
_OVERLOADED_NS = 100_000_000


class Pacer:
    """A request only sets the time; each CPU catches up when it is looked at, or in `run`."""

    def __init__(self, system: System) -> None:
        self.system = system
        self.sensors: list[Callable[[], None]] = []
        self.after_change: list[Callable[[], None]] = []
        self.origin = 0
        self._settled = 0
        self._overloaded = False
        self._changes = 0  # of the core, when the pace was chosen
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
        self.set_time()
        for sensor in self.sensors:
            sensor()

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
                    # A request needs a few turns of the loop to be read and answered.
                    await trio.sleep(0.0001)
                    if abandoned and abandoned():
                        raise PerfError(errno.EINTR, "the writer was interrupted")
                    turn_ends = time.monotonic_ns() + _TURN_NS
        finally:
            for follower in self.after_change:
                follower()
            if self._changes != self.system.kernel.generation:
                self._nap.deadline = min(self._nap.deadline, trio.current_time() + _COSTLY_SECONDS)

    def crashed(self, error: Exception) -> PerfError:
        traceback.print_exception(error)
        for line in "".join(traceback.format_exception(error)).splitlines():
            self.system.world.log(f"BUG: {line}")
        refusal = PerfError(errno.EIO, f"a bug in perffs, {error!r}; log has the traceback")
        return self.system.files.refused(self.system.files.root, refusal)

    def _pace(self) -> float:
        """Frequency mode costs work for each sample, so little of it is left to pile up."""
        self._changes = self.system.kernel.generation
        if self._watchers:
            return _WATCHED_SECONDS
        return _COSTLY_SECONDS if self.system.kernel.samples_by_frequency else _IDLE_SECONDS

    async def run(self) -> None:
        """Keep every CPU near the present. Where that is too much work, the clock falls behind."""
        clock, world = self.system.time, self.system.world
        while True:
            with trio.CancelScope() as self._nap:
                if not clock.realtime:
                    await trio.sleep_forever()
                await trio.sleep(self._pace())
            if not clock.realtime:
                continue
            began = time.monotonic_ns()
            try:
                self.sync()
                target = min(began - self.origin, world.now + _LONGEST_JUMP_NS)
                await self.drive(self._while_realtime(clock.advance_to(target)))
            except Exception as error:
                self.crashed(error)
            self._settled = world.now
            self._overloaded = time.monotonic_ns() - began > _OVERLOADED_NS

    def _while_realtime(self, work: Work) -> Work:
        for _ in work:
            yield
            if not self.system.time.realtime:
                return
