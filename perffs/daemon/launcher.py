"""The client's programs. Each has a stand-in at the other end of its connection."""

import contextlib
import os
import shlex
import signal
import socket
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import trio

from perffs import limits
from perffs.daemon.pacer import Pacer
from perffs.errors import StartError
from perffs.host import channel
from perffs.report.recorder import Recorder
from perffs.run.program import Forked, Program

if TYPE_CHECKING:
    from perffs.run.launch.process import Process
    from perffs.run.runner import Runner


def _as_json(recorder: Recorder) -> bytes:
    return msgspec.json.encode(recorder.report())


class Launcher:
    def __init__(self, pacer: Pacer, serve_control: Callable[[socket.socket], object]) -> None:
        self._pacer = pacer
        self._serve_control = serve_control
        # By pid, oldest first. The report of a program that has ended is kept as JSON.
        self._reports: dict[int, tuple[str, Recorder | bytes]] = {}
        self.recorder: Recorder | None = None  # of all programs together, if that is wanted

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

    async def adopt(self, connection: socket.socket, orders: dict[str, Any]) -> int:
        """As `run`, for a client that has forked the guard by itself."""
        fds: list[int] = []
        await channel.receive(connection, channel.wait_in_trio, fds)
        with contextlib.ExitStack() as lent:
            for fd in fds:
                lent.callback(os.close, fd)
            if len(fds) < 2:
                raise EOFError
            env = {"PERFFS": orders["mount"]} if orders["mount"] else {}
            forked = Forked(orders["guard"], *fds)
            program = Program([orders["title"]], env, fds={}, uid=orders["uid"], forked=forked)
            return await self._watch(connection, program, lent)

    def reports(self, pids: Iterable[int] | None, last: int | None) -> list[tuple[str, bytes]]:
        """The titles and the JSON of these programs, or of the `last` so many, or of all."""
        chosen = [pid for pid in pids or self._reports if pid in self._reports]
        entries = [self._reports[pid] for pid in chosen[-last if last else 0 :]]
        return [(title, one if isinstance(one, bytes) else _as_json(one)) for title, one in entries]

    def _keep_report(self, pid: int, recorder: Recorder) -> None:
        self._reports[pid] = (recorder.title, _as_json(recorder))
        ended = [pid for pid, (_, one) in self._reports.items() if isinstance(one, bytes)]
        for oldest in ended[: -limits.REPORTS]:
            del self._reports[oldest]

    async def _watch(
        self, connection: socket.socket, program: Program, lent: contextlib.ExitStack
    ) -> int:
        lacks: list[str] = []
        recorder = Recorder(
            self._pacer.system.kernel, shlex.join(program.argv), parent=self.recorder
        )
        program = program._replace(recorder=recorder, serve_control=self._serve_control)

        async def until_abandoned() -> None:
            await trio.lowlevel.wait_readable(connection)
            nursery.cancel_scope.cancel()

        def started(process: "Process") -> None:
            self._reports[process.pid] = (recorder.title, recorder)
            ending.callback(self._keep_report, process.pid, recorder)
            lent.close()  # so that a pipe ends when the program closes it
            with contextlib.suppress(ConnectionError):
                channel.send_now(connection, ("done", (process.pid, lacks)))

        status, failure = int(signal.SIGKILL), None
        with contextlib.ExitStack() as ending:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(until_abandoned)
                try:
                    runner = self._runner
                    status = await runner.run_program(program, started=started, warn=lacks.append)
                except StartError as error:
                    failure = error
                nursery.cancel_scope.cancel()
        if failure:
            raise failure
        return status
