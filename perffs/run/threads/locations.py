"""Giving the kernel's samples the addresses that a sensor saw."""

from perffs.text import ONE
from perffs.world.task import Task
from perffs.world.workload import KERNEL, USER, Location, Modes, splitmix

_MOST_KEPT = 4096


class SeenLocations:
    """A `Locator`. The kernel decides when a sample is due; this says where the thread then was."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._seen: list[Location] = []
        self._used = False  # so the next sighting starts afresh
        self._sightings = 0
        self._keep_every = 1
        self._stretch: tuple[int, int, int, int] | None = None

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

    def begin_stretch(self, cpu_time: int, start: int, end: int) -> None:
        """What was added lies evenly over this much CPU time, used between these two times."""
        self._stretch = (self._task.runtime.ns, cpu_time, start, end - start)

    def end_stretch(self) -> None:
        self._stretch, self._used = None, True
        del self._seen[:-1]

    def locate(self, runtime: int, modes: Modes) -> Location | None:
        seen, self._used = self._seen, True
        if not seen:
            return None
        if self._stretch:
            began, cpu_time, start, duration = self._stretch
            done = min(max(runtime - began, 1), cpu_time)
            real = seen[(done - 1) * len(seen) // cpu_time]
            real = real._replace(time=start + done * duration // cpu_time)
        else:
            real = seen[splitmix(0, runtime) % len(seen)]
        if self._task.model.shares[USER] == ONE:
            return real
        choices = self._task.model.sites(modes)
        made_up = choices.locations[choices.pick(splitmix(1, runtime))]
        if made_up.mode == USER:
            return real
        # Someone has given the task a share of another mode, whose addresses are simulated.
        if made_up.mode == KERNEL:
            return real._replace(mode=KERNEL, ip=made_up.ip, kernel_frames=made_up.kernel_frames)
        return made_up._replace(time=real.time)
