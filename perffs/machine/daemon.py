"""What a door asks of the daemon that holds the machine."""

from collections.abc import Callable
from typing import Protocol

from perffs.errors import PerfError
from perffs.machine.system import System
from perffs.tree.nodes import Work


class Daemon(Protocol):
    system: System
    origin: int  # the host's monotonic time at simulated time 0
    sensors: list[Callable[[], None]]  # each tells the machine what real tasks have done
    after_change: list[Callable[[], None]]  # called after each write, and as time passes

    def set_time(self) -> None:
        """Bring a real-time clock up to the present."""

    def sync(self) -> None:
        """Set the time and call the sensors. Comes before each request."""

    @property
    def is_undisturbed(self) -> bool:
        """Whether there has been no `sync` lately."""

    async def drive(self, work: Work, abandoned: Callable[[], bool] | None = None) -> None:
        """Run a long request, answering others in between. EINTR once it is `abandoned`."""

    def watch(self, watcher: object, wanted: bool) -> None:
        """While anyone waits for the machine to do something, real time is followed closely."""

    def crashed(self, error: Exception) -> PerfError:
        """Log a bug in one request, and give the EIO to answer it with."""
