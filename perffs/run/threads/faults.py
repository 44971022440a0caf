"""A thread's true page faults.

/proc has how many there were. A counter of the host can add how many of them were taken in user
mode, and a sensor where each one was. Whatever they miss is still counted.
"""

import contextlib
from collections.abc import Sequence

from perffs.host import procfs
from perffs.run.threads import sensors
from perffs.run.threads.sensors import Counter
from perffs.world.task import Task
from perffs.world.workload import KERNEL, Location, Occurrence


class TrueFaults:
    def __init__(self, task: Task, sources: Sequence[str], *, by_mode: bool) -> None:
        self._task = task
        self._sources = sources
        self._in_user_mode: Counter | None = None
        self._minor = self._major = 0  # as of the latest `look`
        self.look()
        # Those that have been reported.
        self._told_minor, self._told_major, self._told_kernel = self._minor, self._major, 0
        self._at_start = self._minor + self._major
        if by_mode:
            with contextlib.suppress(OSError):
                self._in_user_mode = Counter(task.tid, sensors.PAGE_FAULTS)

    @property
    def knows_modes(self) -> bool:
        return self._in_user_mode is not None

    def close(self) -> None:
        if self._in_user_mode:
            self._in_user_mode.close()

    def look(self) -> None:
        """Comes before the sensor is drained, so that the sensor has all of these faults."""
        if stat := procfs.stat(self._task.tid):
            self._minor, self._major = stat.minor_faults, stat.major_faults

    def located(self, location: Location, *, major: bool) -> list[Occurrence]:
        """One that the sensor saw."""
        return self._tell(1, major=major, in_kernel=location.mode == KERNEL, location=location)

    def rest(self) -> list[Occurrence]:
        """Those that it did not."""
        minor = max(0, self._minor - self._told_minor)
        major = max(0, self._major - self._told_major)
        in_kernel = 0
        if minor and self._in_user_mode:
            not_user = self._minor + self._major - self._at_start - self._in_user_mode.read()
            in_kernel = max(0, min(minor, not_user - self._told_kernel))
        return [
            *self._tell(minor - in_kernel, major=False, in_kernel=False),
            *self._tell(in_kernel, major=False, in_kernel=True),
            *self._tell(major, major=True, in_kernel=False),
        ]

    def _tell(
        self, times: int, *, major: bool, in_kernel: bool, location: Location | None = None
    ) -> list[Occurrence]:
        if major:
            self._told_major += times
        else:
            self._told_minor += times
        if in_kernel:
            self._told_kernel += times
        other_kind = "minor-faults" if major else "major-faults"
        sources = [source for source in self._sources if source != other_kind] if times else []
        return [Occurrence(source, times, in_kernel, location) for source in sources]
