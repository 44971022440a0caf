"""Attaching a BPF program to an event of the host."""

import fcntl
import struct
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.host import syscalls

LINK_CREATE = 28
PERF_EVENT = 41  # an attach type
LINK_ATTR = struct.Struct("IIIIQ")  # prog_fd, target_fd, attach_type, flags, bpf_cookie


class BpfProgram(NamedTuple):
    fd: int  # our own copy
    cookie: int | None = None  # None for PERF_EVENT_IOC_SET_BPF, which makes no link
    flags: int = 0

    def attach(self, event_fd: int) -> int | None:
        """Returns the link's descriptor, if there is one. To close that detaches the program."""
        if self.cookie is None:
            fcntl.ioctl(event_fd, c.IOC_SET_BPF, self.fd)
            return None
        attr = LINK_ATTR.pack(self.fd, event_fd, PERF_EVENT, self.flags, self.cookie)
        return syscalls.syscall("bpf", LINK_CREATE, attr, len(attr))
