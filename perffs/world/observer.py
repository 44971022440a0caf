"""What the world tells those who watch it."""

from collections.abc import Sequence

from perffs.world.memory import Mapping
from perffs.world.task import Cpu, Task


class Observer:
    """Override the calls that matter to you."""

    def before_change(self, cpu: Cpu) -> None:
        """Something on this CPU is about to change; account for the time up to now."""

    def switching_out(self, task: Task, following: Task) -> None:
        """`task` is still its CPU's current one."""

    def switched_in(self, task: Task, previous: Task) -> None:
        """`task` has become its CPU's current one."""

    def waking(self, task: Task) -> None:
        """The task is about to join its CPU's run queue."""

    def migrating(self, task: Task, cpu: Cpu) -> None:
        """The task has stopped running, and is about to leave its CPU for this one."""

    def before_fork(self, parent: Task) -> None:
        """Raise PerfError to refuse the fork. Nothing has changed yet."""

    def forked(self, child: Task, parent: Task | None) -> None:
        """The child exists and has not run yet."""

    def execed(self, task: Task) -> None:
        """The task has its new name and mappings."""

    def exited(self, task: Task) -> None:
        """The task is ending, and still has its CPU and its address space."""

    def reaped(self, task: Task) -> None:
        """The task is gone."""

    def renamed(self, task: Task) -> None:
        """Its comm was set."""

    def mapped(self, task: Task, mappings: Sequence[Mapping]) -> None:
        """The task has made these mappings."""

    def unshared(self, task: Task) -> None:
        """The task has entered new namespaces."""

    def workload_changed(self, task: Task) -> None:
        """Its rates, shares, CPU or cgroup are different."""

    def hotplugged(self, cpu: Cpu) -> None:
        """The CPU's `online` has changed, and its tasks have left."""
