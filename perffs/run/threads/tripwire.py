"""Having the host stop a thread at an overflow of one of its own events.

The event sends the thread a signal, a traced thread stops for every signal, and we drop it there.
So the thread waits at the right instruction, however long the daemon takes to come. The signal is
SIGWINCH: should it ever get through, it is ignored by default and harmless to a handler.
"""

import fcntl
import os
import signal
import struct

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.host import ptrace
from perffs.run.threads import sensors

_SIGNAL = signal.SIGWINCH
_F_SETOWN_EX, _OWNER_THREAD = 15, 0
_POLL_IN = 1  # an si_code that no terminal and no process gives this signal
_NEVER_NS = 2**62


def stop_at_overflows(fd: int, tid: int | None) -> None:
    """Have the host's event stop this thread, or with None, no thread."""
    if tid is not None:
        fcntl.fcntl(fd, _F_SETOWN_EX, struct.pack("ii", _OWNER_THREAD, tid))
        fcntl.fcntl(fd, fcntl.F_SETSIG, _SIGNAL)
    fcntl.fcntl(fd, fcntl.F_SETFL, 0 if tid is None else os.O_ASYNC)


def is_ours(tid: int, number: int) -> bool:
    """Of the signal for which a thread has stopped."""
    return number == _SIGNAL and ptrace.signal_info(tid).code == _POLL_IN


class Tripwire:
    """A timer on one thread's CPU time. Raises OSError where the host has none for us.

    It goes off only in user mode, so it never interrupts a system call.
    """

    def __init__(self, tid: int) -> None:
        attr = Attr(type=c.TYPE_SOFTWARE, config=sensors.TASK_CLOCK, sample_period=_NEVER_NS)
        self._fd = sensors.open_event(attr.copy(exclude_kernel=1, exclude_hv=1), tid)
        try:
            stop_at_overflows(self._fd, tid)
        except OSError:
            self.close()
            raise

    def set(self, cpu_time: int | None) -> None:
        """Stop the thread each time that it has used this much, counting from now."""
        fcntl.ioctl(self._fd, c.IOC_PERIOD, struct.pack("Q", cpu_time or _NEVER_NS))

    def close(self) -> None:
        os.close(self._fd)
