"""Following the threads that cannot be traced, by looking at /proc now and then."""

import contextlib

from perffs.errors import PerfError
from perffs.host import procfs
from perffs.run.threads.registry import ThreadRegistry
from perffs.run.threads.thread import Thread

_MOST_NEW_IDS = 1024  # between two looks


def _is_new(image: procfs.Image, before: procfs.Image) -> bool:
    """Whether the thread has exec'd since `before`."""
    if image.code:
        return image != before
    # With no code it is halfway through an exec, or dead. Then only the flag can tell.
    return bool(image.dead and before.forked and not image.forked)


class UntracedThreads:
    def __init__(self, threads: ThreadRegistry) -> None:
        self._threads = threads
        self._last_pid = 0

    def look(self) -> None:
        untraced = [thread for thread in self._threads.by_tid.values() if not thread.traced]
        if not untraced:
            self._last_pid = 0
            return
        self._find_children(max(thread.untraced_since for thread in untraced))
        for thread in untraced:
            if thread.task.alive:
                self._check(thread)

    def _check(self, thread: Thread) -> None:
        image = procfs.image(thread.task.tid)
        if image and thread.image and _is_new(image, thread.image):
            self._threads.execed(thread)
            thread.image = image
        if not image or image.dead:
            self._threads.exited(thread)

    def _find_children(self, at_first: int) -> None:
        threads, last = self._threads.by_tid, procfs.last_pid()
        first = max(self._last_pid or at_first, last - _MOST_NEW_IDS)
        self._last_pid = last
        for tid in range(first + 1, last + 1):
            if tid not in threads and (status := procfs.status(tid)):
                pid = int(status["Tgid"])
                parent = threads.get(int(status["PPid"]) if pid == tid else pid)
                if parent and not parent.traced and parent.image:
                    with contextlib.suppress(PerfError):
                        child = self._threads.forked(parent, tid, shares_process=pid != tid)
                        child.image = parent.image._replace(forked=True)
