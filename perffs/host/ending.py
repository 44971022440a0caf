"""Ending as another process did."""

import contextlib
import os
import resource
import signal
from typing import NoReturn


def end_as(status: int) -> NoReturn:
    """Takes a wait status. A parent tells a signal from an exit, so we die the same way."""
    if os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError, ValueError):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        os.kill(os.getpid(), number)
        os._exit(128 + number)
    os._exit(os.WEXITSTATUS(status))
