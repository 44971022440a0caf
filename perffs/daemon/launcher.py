"""The client's programs. Each has a stand-in at the other end of its connection."""

import contextlib
import os
import signal
import socket
from functools import cached_property
from typing import TYPE_CHECKING, Any

import trio

from perffs.daemon.pacer import Pacer
from perffs.errors import StartError
from perffs.host import channel
from perffs.run.program import Program

if TYPE_CHECKING:
    from perffs.run.launch.process import Process
    from perffs.run.runner import Runner


class Launcher:
    def __init__(self, pacer: Pacer) -> None:
        self._pacer = pacer

    @cached_property
    def _runner(self) -> "Runner":
        from perffs.run.runner import Runner  # most boxes run no program

        return Runner(self._pacer)

    async def run(self, connection: socket.socket, orders: dict[str, Any]) -> int:
        """Tells the stand-in the pid, and gives the wait status. Kills if the stand-in goes."""
        ours: list[int] = []
        numbers = await channel.receive(connection, channel.wait_in_trio, ours)
        with contextlib.ExitStack() as kept, contextlib.ExitStack() as lent:
            for number, fd in zip(numbers, ours, strict=False):
                (kept if number == orders.get("trace") else lent).callback(os.close, fd)
            if len(ours) < len(numbers):
                raise EOFError
            fds = dict(zip(numbers, ours, strict=True))
            trace = fds.pop(orders.get("trace"), None)
            program = Program(
                orders["argv"], orders["env"], orders["cwd"], fds, orders["uid"], trace
            )
            return await self._watch(connection, program, lent)

    async def _watch(
        self, connection: socket.socket, program: Program, lent: contextlib.ExitStack
    ) -> int:
        lacks: list[str] = []

        async def until_abandoned() -> None:
            await trio.lowlevel.wait_readable(connection)
            nursery.cancel_scope.cancel()

        def started(process: "Process") -> None:
            lent.close()  # so that a pipe ends when the program closes it
            with contextlib.suppress(ConnectionError):
                channel.send_now(connection, ("done", (process.pid, lacks)))

        status, failure = int(signal.SIGKILL), None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(until_abandoned)
            try:
                status = await self._runner.run_program(program, started=started, warn=lacks.append)
            except StartError as error:
                failure = error
            nursery.cancel_scope.cancel()
        if failure:
            raise failure
        return status
