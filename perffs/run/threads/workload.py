"""The second kind of workload: the CPU time that the host gave a real thread."""

from collections.abc import Iterator

from perffs.run.threads.locations import SeenLocations, Span
from perffs.text import ONE
from perffs.world.symbols import Symbols
from perffs.world.task import Task
from perffs.world.workload import KERNEL, USER, Modes, Stretch


class HostWorkload:
    """Rates are still the model's. The time, the modes and the addresses are the thread's own."""

    when_asleep = "a real process, off the CPU right now"

    def __init__(self, task: Task, symbols: Symbols) -> None:
        self.locations = SeenLocations(task, symbols)
        self.kernel_share = 0  # of its latest stretch, in parts of ONE
        self._model = task.model
        self._pending: tuple[Stretch, Span | None] | None = None

    def report(self, stretch: Stretch, span: Span | None) -> None:
        """For `Kernel.account`, which must come next. `span` is for samples, if any are taken."""
        self._pending = (stretch, span)

    def rate(self, source: str) -> int | None:
        return self._model.rate(source)

    def share(self, modes: Modes) -> int:
        """Shares that someone has given the task count for more than what was measured."""
        if self._model.shares[USER] != ONE:
            return self._model.share(modes)
        in_kernel = self.kernel_share
        return (ONE - in_kernel if USER in modes else 0) + (in_kernel if KERNEL in modes else 0)

    def sites(self, modes: Modes) -> SeenLocations:
        return self.locations

    def stretches(self) -> Iterator[Stretch]:
        if not self._pending:
            return
        (stretch, span), self._pending = self._pending, None
        if span:
            self.locations.begin_stretch(span)
        yield stretch
        if span:
            self.locations.end_stretch()
