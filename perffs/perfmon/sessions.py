"""Reservation: per-task and system-wide monitoring exclude each other."""

import errno
from collections.abc import Sequence

from perffs.errors import PerfError
from perffs.world.task import Task


class Sessions:
    def __init__(self) -> None:
        self.per_task = 0
        self.owners: dict[int, Task] = {}  # a system-wide session for each CPU

    def reserve(self, task: Task, cpus: Sequence[int]) -> None:
        """With no CPUs, a per-task session. A refusal leaves every claim as it was."""
        if cpus and self.per_task:
            reason = f"per-task sessions exist ({self.per_task}), which exclude system-wide ones"
            raise PerfError(errno.EBUSY, reason)
        for cpu in cpus or sorted(self.owners):
            if owner := self.owners.get(cpu):
                raise PerfError(errno.EBUSY, f"{owner} has a system-wide session on CPU {cpu}")
        self.owners |= dict.fromkeys(cpus, task)
        self.per_task += not cpus

    def release(self, cpus: Sequence[int]) -> None:
        self.per_task -= not cpus
        for cpu in cpus:
            del self.owners[cpu]
