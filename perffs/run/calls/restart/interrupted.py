"""Keeping perffs from making a call fail with EINTR, where on Linux it would not.

That could happen in two ways. A trapped call sleeps until the daemon takes it, and a signal
interrupts that sleep, even if the call itself never sleeps. And a traced thread is woken from a
true sleep by our own interrupts, and by signals that it ignores. Either way the thread then stops
for us, and we change the result that the kernel is about to act on.
"""

import errno
import fcntl
import os
import select
import stat
import termios
import time

from perffs.abi.words import as_int
from perffs.host import fuse_files, portable, procfs, ptrace, syscalls
from perffs.host.arch import HOST
from perffs.run.calls.paths import names_a_fifo
from perffs.run.calls.table import sleeps_for
from perffs.run.calls.trap import Sleeps
from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.observer import Observer
from perffs.run.trap.tracee import LastCall, Tracee
from perffs.text import U64

_TIMEOUT_AT = {"poll": 2, "epoll_wait": 3, "epoll_pwait": 3}  # in milliseconds
_SENDS = ("sendmsg", "sendmmsg")  # trapped on any descriptor
_WRITES = ("write", "writev", "pwrite64", "pwritev", "pwritev2", *_SENDS)
_PROMPT_IOCTLS = (termios.FIONREAD, termios.FIONBIO, termios.FIOCLEX, termios.FIONCLEX)


class PostponedSignals(Observer):
    """Before Linux 5.19, a signal ends the wait even once the daemon has taken the call.

    Only a caller that still waits can be given a descriptor, so under a fast timer it might never
    get one. Once such a call has been interrupted, signals are blocked until it returns.
    """

    def __init__(self) -> None:
        names = () if seccomp.can_wait_killably() else ("perf_event_open", HOST.spare_call, "mmap")
        self._calls = {HOST.calls[name] for name in names}
        self._masks: dict[Tracee, int] = {}

    def at_signal(self, tracee: Tracee, number: int) -> None:
        call = tracee.last_call() if self._calls else None
        if call and call.number in self._calls and call.result == -ptrace.ERESTARTSYS:
            self._masks.setdefault(tracee, ptrace.signal_mask(tracee.tid))
            ptrace.set_signal_mask(tracee.tid, U64)  # the signal in hand goes back to the queue
            tracee.watch_calls(self)

    def at_call_exit(self, tracee: Tracee) -> None:
        if tracee in self._masks:
            tracee.call_watchers.discard(self)
            ptrace.set_signal_mask(tracee.tid, self._masks.pop(tracee))

    def before_giving_way(self, tracee: Tracee) -> None:
        self.at_call_exit(tracee)

    def at_exit(self, tracee: Tracee) -> None:
        self._masks.pop(tracee, None)


class InterruptedTraps(Observer):
    """For a signal that came while a call waited for the daemon."""

    def __init__(self, session: Session) -> None:
        self._table = session.table
        self._first_fd = session.first_fd
        self._sleeps = sleeps_for(session.options)

    def at_signal(self, tracee: Tracee, number: int) -> None:
        call = tracee.last_call()
        if not call or call.result != -ptrace.ERESTARTSYS:
            return
        name = HOST.call_names.get(call.number, "")
        match self._sleeps.get(name):
            case Sleeps.NEVER:
                tracee.set_result(-ptrace.ERESTARTNOINTR)
            case Sleeps.ON_ITS_FILE if not self._would_sleep(tracee.tid, name, call):
                tracee.set_result(-ptrace.ERESTARTNOINTR)
            case Sleeps.ON_ITS_PATH if not names_a_fifo(tracee.tid, name, call.args):
                tracee.set_result(-ptrace.ERESTARTNOINTR)
            case Sleeps.UNTIL_READY:
                # A handler ends such a wait even with SA_RESTART, if it is a wait at all.
                at_once = name in _TIMEOUT_AT and not as_int(call.args[_TIMEOUT_AT[name]])
                tracee.set_result(-(ptrace.ERESTARTNOINTR if at_once else ptrace.ERESTARTNOHAND))

    def _would_sleep(self, tid: int, name: str, call: LastCall) -> bool:
        """We cannot tell whether the call slept for us or for its file.

        If it would not sleep now, making it again is as if the signal had come just before it.
        """
        fd, command = as_int(call.args[0]), as_int(call.args[1])
        if self._table.find(tid, fd):
            return False
        if name == "fcntl":
            return command in (fcntl.F_SETLKW, portable.F_OFD_SETLKW)
        if name == "ioctl":
            return command not in _PROMPT_IOCTLS
        if fd < self._first_fd and name not in _SENDS:
            return True  # it was not trapped
        return _file_would_sleep(tid, fd, select.POLLOUT if name in _WRITES else select.POLLIN)


def _file_would_sleep(tid: int, fd: int, wanted: int) -> bool:
    if not fuse_files.may_block(tid, fd):
        return False
    try:
        if stat.S_ISREG(procfs.access(os.stat, f"{tid}/fd/{fd}").st_mode):
            return False
        copy = procfs.copy_fd(tid, fd)
    except OSError:
        return True
    ready = syscalls.is_ready(copy, wanted)
    os.close(copy)
    return not ready


def _is_epoll_wait(number: int) -> bool:
    """Of those whose fourth argument is a timeout in milliseconds."""
    return HOST.call_names.get(number) in ("epoll_wait", "epoll_pwait")


class InterruptedSleeps(Observer):
    """For the calls, like epoll_wait, that Linux does not restart after a ptrace stop."""

    def __init__(self) -> None:
        # For an epoll_wait that we have restarted: its timeout, and when that will have passed.
        self._deadlines: dict[Tracee, tuple[int, float]] = {}
        self._shortened: set[Tracee] = set()

    def at_signal(self, tracee: Tracee, number: int) -> None:
        self._restart(tracee)

    def at_interrupt(self, tracee: Tracee) -> None:
        if not tracee.job_stopped:
            self._restart(tracee)

    def _restart(self, tracee: Tracee) -> None:
        call = tracee.last_call()
        if not call or call.result != -errno.EINTR or call.number == HOST.calls["close"]:
            return
        tracee.set_result(-ptrace.ERESTARTNOHAND)  # a handler makes it EINTR again
        if _is_epoll_wait(call.number) and (timeout := as_int(call.args[3])) > 0:
            # When it began is not known. Counting from now at least makes sure that it ends.
            self._deadlines.setdefault(tracee, (timeout, time.monotonic() + timeout / 1000))
            tracee.watch_calls(self)

    def at_call_entry(self, tracee: Tracee, number: int, args: list[int]) -> None:
        if tracee not in self._deadlines:
            return
        timeout, deadline = self._deadlines[tracee]
        if _is_epoll_wait(number) and as_int(args[3]) == timeout:
            left = max(0, round((deadline - time.monotonic()) * 1000))
            tracee.set_register(HOST.call_arguments[3], left)
            self._shortened.add(tracee)
        else:
            self.at_exit(tracee)  # a handler ran

    def at_call_exit(self, tracee: Tracee) -> None:
        if tracee in self._shortened:
            self._shortened.remove(tracee)
            tracee.set_register(HOST.call_arguments[3], self._deadlines[tracee][0])
            if (call := tracee.last_call()) and call.result != -errno.EINTR:
                self.at_exit(tracee)

    def at_exit(self, tracee: Tracee) -> None:
        self._deadlines.pop(tracee, None)
        self._shortened.discard(tracee)
        tracee.call_watchers.discard(self)
