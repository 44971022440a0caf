"""Run a command under a trio listener that does nothing: the least that a trapped call can cost."""

import os
import socket
import sys

import trio

from perffs.run.calls.table import filter_for
from perffs.run.calls.trap import FilterOptions
from perffs.run.trap import seccomp
from perffs.run.trap.listener import PASS, Listener

FIRST_FD = 512
ANSWERS = {"perf_event_open": FIRST_FD, "read": 8}


async def serve(listener: Listener, child: int) -> None:
    async def answer() -> None:
        while True:
            await trio.lowlevel.wait_readable(listener.fd)
            if call := listener.receive():
                call.answer(ANSWERS.get(call.name, PASS))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(answer)
        await trio.lowlevel.wait_readable(os.pidfd_open(child))
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    code = filter_for(FilterOptions(FIRST_FD))
    ours, theirs = socket.socketpair()
    if not (child := os.fork()):
        socket.send_fds(theirs, [b"."], [seccomp.install(code)])
        os.execv(sys.argv[1], sys.argv[1:])
    trio.run(serve, Listener(socket.recv_fds(ours, 1, 1)[1][0]), child)
