"""The processes of one program: all that descend from its keeper."""

from collections.abc import Callable
from typing import TypeVar

from perffs.host import procfs
from perffs.run.trap.observer import Observer

ObserverT = TypeVar("ObserverT", bound=Observer)


class Family:
    def __init__(self, uid: int | None, warn: Callable[[str], object]) -> None:
        self.keeper = 0  # its pid, once it has started
        self.uid = uid  # the simulated user, if not each process's real one
        self.all_are_tasks = False
        self.observers: list[Observer] = []
        self._warn = warn
        self._warnings: set[str] = set()

    def warn(self, message: str) -> None:
        """Tell the user, and the machine's log. Each message is given once."""
        if message not in self._warnings:
            self._warnings.add(message)
            self._warn(message)

    def observer(self, kind: type[ObserverT]) -> ObserverT:
        """For a call's handler, the observer that it works with."""
        return next(observer for observer in self.observers if isinstance(observer, kind))

    def includes(self, tid: int) -> bool:
        return procfs.is_descendant(tid, self.keeper)

    def uid_of(self, status: dict[str, str]) -> int:
        return int(status["Uid"].split()[1]) if self.uid is None else self.uid
