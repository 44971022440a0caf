"""BPF_LINK_CREATE on an event. The rest of bpf(2) is the host's alone."""

import errno

from perffs.abi.words import as_int
from perffs.host import memory
from perffs.kernel import needs_host
from perffs.run.calls.caller import ThreadCaller
from perffs.run.calls.trap import FilterOptions, Trap
from perffs.run.host_events import bpf
from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.listener import PASS, Answer, Call


def _create_link(session: Session, call: Call) -> Answer:
    size = bpf.LINK_ATTR.size
    attr = memory.read_some(call.tid, call.args[1], min(size, call.args[2])).ljust(size, b"\0")
    program, target, attach_type, flags, cookie = bpf.LINK_ATTR.unpack(attr)
    if attach_type != bpf.PERF_EVENT or not (found := session.table.find(call.tid, as_int(target))):
        return PASS
    call.details = {"fd": target, "event": found.slot.name, "command": "BPF_LINK_CREATE"}
    session.caller(call)
    session.threads.credit(found.file)
    if not (host := ThreadCaller(session, call).host):
        raise needs_host(errno.EINVAL, "BPF is not simulated")
    link = host.attach_bpf(found.file, program, cookie, flags)
    assert link is not None
    return call.hand_over(link, close_on_exec=True)


def traps(options: FilterOptions) -> list[Trap]:
    return [Trap("bpf", seccomp.if_among(0, bpf.LINK_CREATE), _create_link)]
