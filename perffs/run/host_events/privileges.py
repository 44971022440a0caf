"""Calling the host with no more privilege than a program's thread has.

The program starts with the daemon's, but may give them up. The daemon must not open for it what
the host would refuse it. Linux keeps credentials for each thread, so a thread that lives for one
call takes on the program's, and the host itself does the judging.
"""

import errno
import os
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self, TypeVar

from perffs.host import procfs, syscalls

T = TypeVar("T")

_CAPABILITY_HEADER = struct.pack("Ii", 0x20080522, 0)  # version 3, and the calling thread
_UNCHANGED = -1


class Privileges(NamedTuple):
    uids: tuple[int, ...]  # real and effective
    gids: tuple[int, ...]
    groups: tuple[int, ...]
    capabilities: int

    @classmethod
    def of(cls, tid: int) -> Self:
        if not (status := procfs.status(tid)):
            raise ProcessLookupError(errno.ESRCH, f"thread {tid} has exited")
        uids, gids, groups = (
            tuple(map(int, status[name].split())) for name in ("Uid", "Gid", "Groups")
        )
        # What a user namespace grants means nothing to perf.
        in_ours = procfs.link(f"{tid}/ns/user") == procfs.link("self/ns/user")
        return cls(uids[:2], gids[:2], groups, int(status["CapEff"], 16) if in_ours else 0)

    def call(self, function: Callable[[], T]) -> T:
        ours = Privileges.of(os.getpid())
        if self == ours:
            return function()

        def call_lowered() -> T:
            self._lower_from(ours)
            return function()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(call_lowered).result()

    def _lower_from(self, ours: Self) -> None:
        """With raw system calls, since the C library's would change every thread.

        The saved ids and the permitted capabilities stay. They grant nothing by themselves, and
        keep the program from tracing this thread.
        """
        permitted = int(procfs.status(os.getpid())["CapPrm"], 16)
        if self.groups != ours.groups:
            groups = struct.pack(f"{len(self.groups)}I", *self.groups)
            syscalls.syscall("setgroups", len(self.groups), groups)
        if self.gids != ours.gids:
            syscalls.syscall("setresgid", *self.gids, _UNCHANGED)
        if self.uids != ours.uids:
            syscalls.syscall("setresuid", *self.uids, _UNCHANGED)
        # The low words of the effective, permitted and inheritable sets, and then the high ones.
        highs, lows = zip(
            *(divmod(mask, 2**32) for mask in (self.capabilities & permitted, permitted, 0)),
            strict=True,
        )
        syscalls.syscall("capset", _CAPABILITY_HEADER, struct.pack("6I", *lows, *highs))
