"""Watching processes end."""

import contextlib
import os
import select

from perffs.host import portable


@contextlib.contextmanager
def ending(*pids, seconds=30):
    """These processes are alive at the start, and must end by themselves after the block."""
    with contextlib.ExitStack() as stack:
        watched = {pid: portable.pidfd_open(pid) for pid in pids}
        for fd in watched.values():
            stack.callback(os.close, fd)
        yield
        for pid, fd in watched.items():
            assert select.select([fd], [], [], seconds)[0], f"process {pid} is still running"


def is_gone(pid):
    return not os.path.exists(f"/proc/{pid}")
