"""How much of a real thread's CPU time was spent in the kernel.

The host has only estimates: the mode in which a sensor found the thread, or else the mode in
which its ticks did, as /proc shows them. Neither says much about a short stretch, where the
kernel's part is mostly the cost of waiting for perffs. That is known from the number of waits.
"""

from perffs.host import procfs
from perffs.text import ONE
from perffs.world.task import Task

MOST_IN_KERNEL = ONE - ONE // 64  # some instruction of its own ran in any stretch
_WINDOW_NS = 20_000_000  # two of the units in which /proc counts


class WaitCost:
    """The CPU time that a thread spends on one trapped call or ptrace stop, on this host.

    The least that has been seen between two waits is all overhead. A usual wait finds the
    caches colder, and takes a few times that.
    """

    _USUAL_OVER_LEAST = 3

    def __init__(self) -> None:
        self._least = 5_000

    def within(self, cpu_time: int, waits: int) -> int:
        """How much of this time went on these waits."""
        if waits and cpu_time < self._least * waits:
            self._least = max(1_000, cpu_time // waits)
        return min(cpu_time, self._USUAL_OVER_LEAST * self._least * waits)


class TickShare:
    """The kernel's share of a thread's latest ticks, in parts of ONE."""

    def __init__(self, task: Task, cpu_time: int) -> None:
        self._task = task
        self._share = 0
        self._window_began = cpu_time
        self._user, self._system = self._times() if cpu_time else (0, 0)

    def _times(self) -> tuple[int, int]:
        stat = procfs.stat(self._task.tid)
        return (stat.user_ns, stat.system_ns) if stat else (0, 0)

    def up_to(self, cpu_time: int) -> int:
        if cpu_time - self._window_began >= _WINDOW_NS:
            user, system = self._times()
            if (total := user - self._user + system - self._system) > 0:
                self._share = (system - self._system) * ONE // total
                self._window_began, self._user, self._system = cpu_time, user, system
        return self._share

    def forget(self) -> None:
        """A measurement may begin here, and be of something quite different."""
        self._share = 0
