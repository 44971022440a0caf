"""What any open file has, and an event's file uses: its status flags and its owner for signals."""

import errno
import fcntl
import os
import signal
import struct

from perffs.abi.owners import F_GETOWN_EX, F_OWNER_PGRP, F_OWNER_PID, F_OWNER_TID, F_SETOWN_EX
from perffs.abi.words import as_int
from perffs.errors import PerfError
from perffs.kernel.caller import Caller, NotFound, copy_to_user, get_user
from perffs.kernel.ring.wakeups import Owner, WaitQueue

_F_PIPE_SZ = (1031, 1032)  # F_SETPIPE_SZ and F_GETPIPE_SZ, which some Pythons lack
_FIONBIO, _FIOASYNC = 0x5421, 0x5452
_SETFL_MASK = os.O_APPEND | os.O_NONBLOCK | os.O_ASYNC | os.O_NOATIME
# The ioctls that do_vfs_ioctl answers itself, and the flag that each sets or clears.
FLAG_IOCTLS = {_FIONBIO: os.O_NONBLOCK, _FIOASYNC: os.O_ASYNC}


class FileControl:
    def __init__(self, waitq: WaitQueue) -> None:
        self._waitq = waitq
        self._flags = os.O_RDWR
        self._owner = Owner()  # by the id that the caller gave

    def fcntl(self, caller: Caller, fd: int, command: int, argument: int) -> int | None:
        """do_fcntl. None for a command that is about the descriptor, and not its file."""
        fasync, value = self._waitq.fasync, as_int(argument)
        match command:
            case fcntl.F_GETFL:
                return self._flags
            case fcntl.F_SETFL:
                self._setfl(fd, value)
            case fcntl.F_GETSIG:
                return fasync.signal
            case fcntl.F_SETSIG:
                if not 0 <= value < signal.NSIG:
                    raise PerfError(errno.EINVAL, f"{value} is not a signal", rule="do_fcntl")
                self._waitq.fasync = fasync._replace(signal=value)
            case fcntl.F_GETOWN:
                return -self._owner.id if self._owner.kind == F_OWNER_PGRP else self._owner.id
            case fcntl.F_SETOWN:
                self._setown(caller, Owner(F_OWNER_PGRP if value < 0 else F_OWNER_PID, abs(value)))
            case _ if command == F_GETOWN_EX:
                copy_to_user(caller.memory, argument, struct.pack("ii", *self._owner), "the owner")
            case _ if command == F_SETOWN_EX:
                self._setown(caller, Owner(*get_user(caller.memory, argument, "ii", "the owner")))
            case _ if command in _F_PIPE_SZ:
                raise PerfError(errno.EBADF, "an event is not a pipe", rule="pipe_fcntl")
            case _:
                return None
        return 0

    def ioctl(self, caller: Caller, fd: int, request: int, argument: int) -> None:
        """ioctl_fionbio and ioctl_fioasync."""
        (on,) = get_user(caller.memory, argument, "i", "the ioctl's argument")
        flag = FLAG_IOCTLS[request]
        self._setfl(fd, self._flags | flag if on else self._flags & ~flag)

    def _setfl(self, fd: int, flags: int) -> None:
        """setfl and perf_fasync. A signal's si_fd is the number through which it was asked for."""
        self._flags = os.O_RDWR | flags & _SETFL_MASK
        fasync = self._waitq.fasync
        if not flags & os.O_ASYNC:
            self._waitq.fasync = fasync._replace(fd=None)
        elif fasync.fd is None:
            self._waitq.fasync = fasync._replace(fd=fd)

    def _setown(self, caller: Caller, owner: Owner) -> None:
        if owner.kind not in (F_OWNER_TID, F_OWNER_PID, F_OWNER_PGRP):
            reason = f"{owner.kind} is not a kind of owner"
            raise PerfError(errno.EINVAL, reason, rule="f_setown_ex")
        try:
            found = caller.find_owner(owner) if owner.id else owner
        except NotFound as missing:
            raise PerfError(errno.ESRCH, str(missing), rule="f_setown") from None
        self._owner = owner
        self._waitq.fasync = self._waitq.fasync._replace(owner=found)
