"""Opening an event by its link in /proc. Linux refuses that, but would open the event's pipe."""

import errno
import re

from perffs.errors import PerfError, no_unused_fd
from perffs.host import procfs
from perffs.run.descriptors.table import EventTable

_LINK = re.compile(r"(?:/dev|/proc/(?:self|thread-self|(\d+))(?:/task/\d+)?)/fd/(\d+)").fullmatch


def check_not_an_event(table: EventTable, tid: int, path: str) -> None:
    """`path` is whole and normal, and the thread is about to open it."""
    if (link := _LINK(path)) and table.find(int(link[1] or tid), int(link[2])):
        if not procfs.has_unused_fd(tid):
            raise no_unused_fd()
        raise PerfError(errno.ENXIO, "an event cannot be opened by its link", rule="no_open")
