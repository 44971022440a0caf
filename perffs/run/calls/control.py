"""How `perffs ctl` reaches the daemon: an ioctl on no descriptor, which is answered with a socket.

It needs no mount, no name in the file system and nothing inherited, and only the program's own
processes can make it.
"""

import socket

from perffs.host.channel import CONNECT_REQUEST
from perffs.run.calls.trap import FilterOptions, Trap
from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.listener import PASS, Answer, Call
from perffs.text import U32


def _connect(session: Session, call: Call) -> Answer:
    serve = session.program.serve_control
    if call.integer(0) != -1 or call.args[1] & U32 != CONNECT_REQUEST or serve is None:
        return PASS
    session.daemon.set_time()
    session.threads.follow_all(session.family)  # so that tasks/ has every thread
    ours, theirs = socket.socketpair()
    serve(ours)
    return call.hand_over(theirs.detach(), close_on_exec=True)


def traps(options: FilterOptions) -> list[Trap]:
    return [Trap("ioctl", seccomp.if_bits(1, U32, CONNECT_REQUEST), _connect)]
