"""Leaving a daemon behind. This forks before trio or FUSE exist, so that no exec is needed."""

import os
import sys
import traceback
from collections.abc import Callable

from perffs.errors import StartError

_READY = b"\0"


def detach(daemon: Callable[[Callable[[], None]], None]) -> None:
    """Run `daemon(ready)` in a new session. Returns once it is ready, or raises why it is not."""
    reader, writer = os.pipe()
    sys.stdout.flush()
    if child := os.fork():
        os.close(writer)
        with os.fdopen(reader, "rb") as pipe:
            if (first := pipe.read(1)) == _READY:
                return
            said = (first + pipe.read()).decode(errors="replace")
        os.waitpid(child, 0)
        raise StartError(said or "the daemon died while starting; try --foreground")

    def ready() -> None:
        os.write(writer, _READY)

    status = 1
    try:
        _leave_the_caller(keep=writer)
        daemon(ready)
        status = 0
    except StartError as error:
        os.write(writer, os.fsencode(str(error)))
    except BaseException:
        os.write(writer, os.fsencode(traceback.format_exc()))
    finally:
        os._exit(status)


def _leave_the_caller(keep: int) -> None:
    """A daemon that held the caller's pipes would keep `$(perffs mount ...)` waiting."""
    os.setsid()
    os.chdir("/")
    null = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(null, stream)
    os.closerange(3, keep)
    os.closerange(keep + 1, os.sysconf("SC_OPEN_MAX"))
