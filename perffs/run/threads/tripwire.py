"""Having the host stop a thread at an overflow of one of its own events.

The event sends the thread a signal, a traced thread stops for every signal, and we drop it there.
So the thread waits at the right instruction, however long the daemon takes to come. Should the
signal get through, it does no harm: it is ignored by default, and handlers expect spurious ones.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import struct
from typing import TYPE_CHECKING

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.owners import F_OWNER_TID, F_SETOWN_EX
from perffs.host import procfs, ptrace
from perffs.run.threads import sensors

if TYPE_CHECKING:
    from perffs.run.threads.thread import Thread

SIGNALS = (signal.SIGWINCH, signal.SIGURG)  # perf blocks the first, and Go needs the second
_POLL_IN = 1  # an si_code that no terminal and no process gives this signal


def stop_at_overflows(fd: int, thread: Thread) -> None:
    """`fd` is an event of the host."""
    tid = thread.task.tid
    status = procfs.status(tid)
    unblocked = (number for number in SIGNALS if not procfs.has_signal(status, number, "SigBlk"))
    # A new thread has all signals blocked for a moment, so it goes by its parent's choice.
    thread.stop_signal = next(unblocked, thread.stop_signal)
    with contextlib.suppress(ProcessLookupError):
        fcntl.fcntl(fd, F_SETOWN_EX, struct.pack("ii", F_OWNER_TID, tid))
    fcntl.fcntl(fd, fcntl.F_SETSIG, thread.stop_signal)
    fcntl.fcntl(fd, fcntl.F_SETFL, os.O_ASYNC)


def stop_no_more(fd: int) -> None:
    fcntl.fcntl(fd, fcntl.F_SETFL, 0)


def is_ours(tid: int, number: int) -> bool:
    """Of the signal for which a thread has stopped."""
    return number in SIGNALS and ptrace.signal_info(tid).code == _POLL_IN


class Tripwire:
    """A timer on one thread's CPU time. Raises OSError where the host has none for us.

    It goes off only in user mode, so it never interrupts a system call.
    """

    def __init__(self, thread: Thread) -> None:
        attr = Attr(type=c.TYPE_SOFTWARE, config=sensors.TASK_CLOCK, sample_period=sensors.NEVER_NS)
        self._fd = sensors.open_event(attr.copy(exclude_kernel=1, exclude_hv=1), thread.task.tid)
        try:
            stop_at_overflows(self._fd, thread)
        except OSError:
            self.close()
            raise

    def set(self, cpu_time: int | None) -> None:
        """Stop the thread each time that it has used this much, counting from now."""
        fcntl.ioctl(self._fd, c.IOC_PERIOD, struct.pack("Q", cpu_time or sensors.NEVER_NS))

    def close(self) -> None:
        os.close(self._fd)
