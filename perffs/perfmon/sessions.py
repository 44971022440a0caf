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
        """pfm_reserve_session: system-wide on `cpus`, or per-task if there are none.

        A refusal changes nothing. Linux's rollback also frees CPUs that other sessions own.
        """
        if cpus and self.per_task:
            reason = f"per-task sessions exist ({self.per_task}), which exclude system-wide ones"
            raise PerfError(errno.EBUSY, reason)
        must_be_free = cpus or sorted(self.owners)
        for cpu in must_be_free:
            if owner := self.owners.get(cpu):
                raise PerfError(errno.EBUSY, f"{owner} has a system-wide session on CPU {cpu}")
        self.owners |= dict.fromkeys(cpus, task)
        if not cpus:
            self.per_task += 1

    def release(self, cpus: Sequence[int]) -> None:
        """pfm_unreserve_session."""
        if not cpus:
            self.per_task -= 1
        for cpu in cpus:
            del self.owners[cpu]
