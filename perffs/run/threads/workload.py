"""The second kind of workload: the CPU time that the host gave a real thread."""

from collections.abc import Iterator

from perffs.run.threads.locations import SeenLocations
from perffs.world.task import Task
from perffs.world.workload import Modes, Stretch


class HostWorkload:
    """Rates and shares are still the model's. The time and the addresses are the thread's own."""

    when_asleep = "a real process, off the CPU right now"

    def __init__(self, task: Task) -> None:
        self.locations = SeenLocations(task)
        self._model = task.model
        self._pending: list[tuple[Stretch, int, int]] = []

    def report(self, stretch: Stretch, start: int, end: int) -> None:
        """The thread did this between these two times. `Kernel.account` will count it."""
        self._pending.append((stretch, start, end))

    def rate(self, source: str) -> int | None:
        return self._model.rate(source)

    def share(self, modes: Modes) -> int:
        return self._model.share(modes)

    def sites(self, modes: Modes) -> SeenLocations:
        return self.locations

    def stretches(self) -> Iterator[Stretch]:
        while self._pending:
            stretch, start, end = self._pending.pop(0)
            self.locations.begin_stretch(stretch.cpu_time, start, end)
            yield stretch
            self.locations.end_stretch()
