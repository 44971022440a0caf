"""The ioctls of an event. The kernel does them; what is left here is to keep threads up to date."""

import contextlib
import struct
import termios

from perffs.abi import constants as c
from perffs.errors import PerfError
from perffs.run.calls.caller import ThreadCaller
from perffs.run.calls.trap import FilterOptions, Sleeps, Trap
from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.listener import PASS, Answer, Call
from perffs.text import U32
from perffs.tree.nodes import finish

_NAMES = {value: name[4:] for name, value in vars(c).items() if name.startswith("IOC_")}
_ABOUT_THE_DESCRIPTOR = (termios.FIOCLEX, termios.FIONCLEX)
_EMIT_SIDEBAND = (c.IOC_EMIT_SIDEBAND, c.IOC_EMIT_SIDEBAND_32)
_ABOUT_THE_RING = (c.IOC_SET_OUTPUT, c.IOC_PAUSE_OUTPUT, *_EMIT_SIDEBAND)


def _catch_up_for_sideband(session: Session, caller: ThreadCaller, address: int) -> None:
    """The records must tell of the target as it is now."""
    with contextlib.suppress(PerfError, struct.error):  # the kernel will refuse those
        (tid,) = struct.unpack("I", caller.memory.read(address, 4))
        tid = session.pids.global_id(caller.task.tid, tid)
        if target := session.threads.member(tid or caller.task.tid, session.family):
            target.read_uid()
            target.read_name()
            target.mappings.read()
    caller.thread.credit()


def _ioctl(session: Session, call: Call) -> Answer:
    request, argument = call.args[1] & U32, call.args[2]
    if request in _ABOUT_THE_DESCRIPTOR:
        return PASS
    if not (descriptor := session.event_of(call, count_only=request == c.IOC_RESET)):
        return PASS
    call.note(request=_NAMES.get(request, hex(request)), argument=argument)
    file, caller = descriptor.file, ThreadCaller(session, call)
    if request in _ABOUT_THE_RING:
        session.table.sweep()
    if request in _EMIT_SIDEBAND:
        _catch_up_for_sideband(session, caller, argument)
    if step := session.system.step:
        finish(step.before_ioctl(file, request, argument))

    file.ioctl(caller, request, argument, call.integer(0))

    if request in (c.IOC_ENABLE, c.IOC_REFRESH):
        session.threads.enabled(file)
    elif request == c.IOC_PERIOD:
        session.threads.review(file)
    elif file.wants_signals:
        session.table.tended[descriptor] = None
    return 0


def traps(options: FilterOptions) -> list[Trap]:
    of_perf = seccomp.if_bits(1, 0xFF00, ord("$") << 8)
    return [Trap("ioctl", options.if_event(0) + of_perf, _ioctl, Sleeps.ON_ITS_FILE)]
