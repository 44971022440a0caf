"""Following the threads that cannot be traced, by looking at /proc now and then."""

import contextlib

from perffs.bridge import procfs
from perffs.bridge.census import Census
from perffs.bridge.thread import Thread
from perffs.errors import PerfError

_MOST_NEW_IDS = 1024  # between two looks
_FORKED_WITHOUT_EXEC = 0x40


def _image(fields: list[str]) -> tuple[object, ...]:
    """Changes at an exec: a flag, and where the code and the stack start."""
    return (int(fields[6]) & _FORKED_WITHOUT_EXEC, fields[23], fields[25])


class Lookout:
    def __init__(self, census: Census) -> None:
        self._census = census
        self._images: dict[Thread, tuple[object, ...]] = {}
        self._last_pid = 0

    @property
    def busy(self) -> bool:
        return any(not thread.traced for thread in self._census.threads.values())

    def look(self) -> None:
        if self.busy:
            self._find_children()
        else:
            self._last_pid = 0
        before, self._images = self._images, {}
        for thread in [thread for thread in self._census.threads.values() if not thread.traced]:
            if thread.task.alive:
                self._check(thread, before.get(thread))

    def _check(self, thread: Thread, before: tuple[object, ...] | None) -> None:
        fields = procfs.stat(thread.task.tid)
        if not fields:
            self._census.exited(thread)
            return
        dead, image = fields[0] in "XZ", _image(fields)
        # With no code address it is exiting, or halfway through an exec.
        whole = fields[23] not in ("0", "1")
        if before and (image != before if whole else dead and image[0] != before[0]):
            self._census.execed(thread)
        if dead:
            self._census.exited(thread)
        else:
            self._images[thread] = image if whole else before or image

    def _find_children(self) -> None:
        threads, last = self._census.threads, procfs.last_pid()
        first, self._last_pid = max(self._last_pid or last, last - _MOST_NEW_IDS), last
        for tid in range(first + 1, last + 1):
            if tid not in threads and (status := procfs.status(tid)):
                pid = int(status["Tgid"])
                parent = threads.get(int(status["PPid"]) if pid == tid else pid)
                if parent and not parent.traced:
                    with contextlib.suppress(PerfError):
                        child = self._census.forked(parent, tid)
                        if pid == tid and (image := self._images.get(parent)):
                            self._images[child] = (_FORKED_WITHOUT_EXEC, *image[1:])
