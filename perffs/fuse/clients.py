"""The processes behind requests. pyfuse3 hides interrupts, and who makes a read or a write."""

import signal
from functools import cached_property

from perffs.host import procfs

# The kernel marks any fatal signal as a pending SIGKILL. A shell catches the others, and ends.
_ENDING = (signal.SIGKILL, signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def is_being_ended(tid: int) -> bool:
    status = procfs.status(tid)
    pending = [one for one in _ENDING if procfs.has_signal(status, one, "SigPnd", "ShdPnd")]
    return any(not procfs.has_signal(status, number, "SigBlk") for number in pending)


class Requester:
    """Whoever waits in one long read or write. It need not be the process that opened the file."""

    def __init__(self, opener: int, path: str) -> None:
        self._opener = opener
        self._path = path

    def _waits_on_the_file(self, tid: int) -> bool:
        """Every kind of read and write has the descriptor as its first argument."""
        call = procfs.blocked_in(tid)
        return bool(call) and procfs.fd_link(tid, call[1]) == self._path

    @cached_property
    def _candidates(self) -> list[int]:
        if self._waits_on_the_file(self._opener):
            return [self._opener]
        everyone = (tid for pid in procfs.processes() for tid in procfs.threads(pid))
        return list(filter(self._waits_on_the_file, everyone)) or [self._opener]

    def has_given_up(self) -> bool:
        """If several wait on the one file we cannot tell them apart, so all must have."""
        return all(map(is_being_ended, self._candidates))


def is_mv(pid: int) -> bool:
    """Across file systems, mv removes its target and makes it anew.

    Nothing but its name tells that removal from rm's.
    """
    return procfs.comm(pid) == "mv"
