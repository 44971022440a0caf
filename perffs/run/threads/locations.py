"""Giving the kernel's samples the addresses at which a thread was seen."""

from typing import NamedTuple

from perffs.text import ONE
from perffs.world.symbols import SYSCALL_STACK, Symbols
from perffs.world.task import Task
from perffs.world.workload import KERNEL, USER, Location, Modes, splitmix

_MOST_KEPT = 4096


class Span(NamedTuple):
    """A stretch of CPU time, over which what was last added lies evenly."""

    cpu_time: int
    start: int
    end: int
    kernel_share: int
    modes_seen: bool  # the sightings say which of them were in the kernel


class SeenLocations:
    """A `Locator`. The kernel decides when a sample is due; this says where the thread then was."""

    def __init__(self, task: Task, symbols: Symbols) -> None:
        self._task = task
        self._symbols = symbols
        self._seen: list[Location] = []
        self._used = False  # so the next sighting starts afresh
        self._sightings = 0
        self._keep_every = 1
        self._span: Span | None = None
        self._began = 0  # the task's runtime at the start of the span

    def add(self, locations: list[Location]) -> None:
        """On a manual clock these pile up until time passes, so they are thinned evenly."""
        if locations and self._used:
            self.forget()
        for location in locations:
            if self._sightings % self._keep_every == 0:
                self._seen.append(location)
            self._sightings += 1
            if len(self._seen) == _MOST_KEPT:
                del self._seen[1::2]
                self._keep_every *= 2

    def forget(self) -> None:
        self._seen, self._used, self._sightings, self._keep_every = [], False, 0, 1

    def begin_stretch(self, span: Span) -> None:
        self._span, self._began = span, self._task.runtime.ns

    def end_stretch(self) -> None:
        self._span, self._used = None, True
        del self._seen[:-1]

    def in_kernel(self, location: Location) -> Location:
        """The host's kernel is not the machine's, so the kernel's frames are made up."""
        frames = tuple(map(self._symbols.kernel_address, reversed(SYSCALL_STACK)))
        return location._replace(mode=KERNEL, ip=frames[0], kernel_frames=frames)

    def locate(self, runtime: int, modes: Modes) -> Location | None:
        seen, span, self._used = self._seen, self._span, True
        if not seen:
            return None
        if span and span.modes_seen and (USER in modes) != (KERNEL in modes):
            seen = [location for location in seen if location.mode in modes] or seen
        if span:
            done = min(max(runtime - self._began, 1), span.cpu_time)
            time = span.start + done * (span.end - span.start) // span.cpu_time
            real = seen[(done - 1) * len(seen) // span.cpu_time]._replace(time=time)
        else:
            real = seen[splitmix(0, runtime) % len(seen)]
        if self._task.model.shares[USER] != ONE:
            return self._by_given_shares(real._replace(mode=USER), runtime, modes)
        if span is None or KERNEL not in modes:
            was_in_kernel = False
        elif USER not in modes:
            was_in_kernel = True
        elif span.modes_seen:
            was_in_kernel = real.mode == KERNEL
        else:
            was_in_kernel = splitmix(1, runtime) * ONE >> 64 < span.kernel_share
        if was_in_kernel:
            return self.in_kernel(real)
        return real if real.mode == USER else real._replace(mode=USER)

    def _by_given_shares(self, real: Location, runtime: int, modes: Modes) -> Location:
        """Someone has given the task a share of another mode, whose addresses are simulated."""
        choices = self._task.model.sites(modes)
        made_up = choices.locations[choices.pick(splitmix(1, runtime))]
        if made_up.mode == USER:
            return real
        if made_up.mode == KERNEL:
            return real._replace(mode=KERNEL, ip=made_up.ip, kernel_frames=made_up.kernel_frames)
        return made_up._replace(time=real.time)
