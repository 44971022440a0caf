"""Getting perf_event_open to the listener in a container whose own filter refuses the call.

Of all the filters' verdicts on a call, the kernel takes the gravest. The container's ERRNO
outranks our USER_NOTIF, so the listener never hears of it; but TRAP outranks both. So our filter
raises SIGSYS, and the tracer drops the signal and has the thread make the call again under the
number of `HOST.spare_call`, which containers allow. That one reaches the listener. The host's
perf_event_open is never entered: the container's policy holds, and the program talks only to us.

A filter cannot be removed, so every thread needs a tracer that knows what that SIGSYS means.
debuggers.py deals with the threads that have another tracer.
"""

import errno
import signal

from perffs.host import ptrace, syscalls
from perffs.host.arch import HOST
from perffs.host.syscalls import signal_bit
from perffs.run.calls.events.open import open_event
from perffs.run.calls.trap import FilterOptions, Trap
from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.listener import PASS, Answer, Call
from perffs.run.trap.observer import Observer
from perffs.run.trap.tracee import Tracee

_SIGSYS = signal_bit(signal.SIGSYS)
_AS_RARELY_BLOCKED = signal_bit(signal.SIGPWR) | signal_bit(signal.SIGSTKFLT)


class Detour(Observer):
    def __init__(self) -> None:
        self.takers: set[Tracee] = set()  # from these threads, the spare call is an open

    def at_signal(self, tracee: Tracee, number: int) -> None:
        if number != signal.SIGSYS or not seccomp.raised(ptrace.raw_signal_info(tracee.tid)):
            return
        tracee.signal = 0
        self.takers.add(tracee)
        tracee.repeat_call(HOST.calls[HOST.spare_call])
        # force_sig_info_to_task has unblocked SIGSYS, and leaves no sign of whether it was blocked.
        # Programs that block it block every signal.
        blocked = ptrace.signal_mask(tracee.tid)
        if blocked & _AS_RARELY_BLOCKED == _AS_RARELY_BLOCKED:
            ptrace.set_signal_mask(tracee.tid, blocked | _SIGSYS)

    def at_exit(self, tracee: Tracee) -> None:
        self.takers.discard(tracee)


def is_open() -> bool:
    """Whether the outer filters let the spare call through. With no arguments it does nothing."""
    try:
        syscalls.syscall(HOST.spare_call, 0, 0, 0, 0, 0)
    except OSError as error:
        return error.errno in (errno.ENOSYS, errno.EINVAL)
    return True


def _spare_call(session: Session, call: Call) -> Answer:
    if call.tracee not in session.family.observer(Detour).takers:
        return PASS
    call.name = "perf_event_open"
    return open_event(session, call)


def traps(options: FilterOptions) -> list[Trap]:
    if not options.detour:
        return []
    return [
        Trap("perf_event_open", seccomp.RAISE_SIGSYS, open_event),
        Trap(HOST.spare_call, seccomp.ALWAYS, _spare_call),
    ]
