"""The door for the Python client and `perffs ctl`: requests by tree path, one to a connection."""

import contextlib
import errno
import math
import os
import socket
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import trio

from perffs.daemon import waits
from perffs.daemon.launcher import Launcher
from perffs.daemon.pacer import Pacer
from perffs.errors import PerfError, StartError, quoted, unknown
from perffs.host import channel
from perffs.report import writing
from perffs.report.recorder import Recorder
from perffs.run.program import CannotExecute


class Request:
    """Each method that `verbs` names may be asked for. These are open to `perffs ctl`."""

    verbs: tuple[str, ...] = ("read", "write", "listdir", "mkdir", "rmdir")

    def __init__(self, pacer: Pacer, connection: socket.socket) -> None:
        self.pacer = pacer
        self.files = pacer.system.files
        self.world = pacer.system.world
        self.connection = connection

    def abandoned(self) -> bool:
        return channel.is_ready(self.connection, False, 0)  # there is nothing to read but its end

    async def read(self, path: str) -> bytes:
        await self.pacer.drive(self.files.before_read(path), self.abandoned)
        return self.files.read(path, waited=True)

    async def write(self, path: str, data: bytes, append: bool) -> None:
        await self.pacer.drive(self.files.write(path, data, append=append), self.abandoned)

    async def listdir(self, path: str) -> list[str]:
        return list(self.files.resolve(path).directory().names())

    async def mkdir(self, path: str) -> None:
        self.files.mkdir(*self.files.parent_of(path))

    async def rmdir(self, path: str) -> None:
        parent, name = self.files.parent_of(path)
        await self.pacer.drive(self.files.before_rmdir(parent, name), self.abandoned)
        self.files.rmdir(parent, name)

    async def answer(self) -> None:
        with self.connection, contextlib.suppress(EOFError, ConnectionError):
            self.connection.setblocking(False)
            verb, *arguments = await channel.receive(self.connection, channel.wait_in_trio)
            reply = await self._reply(verb, arguments)
            await channel.send(self.connection, reply, channel.wait_in_trio)

    async def _reply(self, verb: str, arguments: list[Any]) -> tuple[Any, ...]:
        try:
            if verb not in self.verbs:
                raise unknown("request", str(verb), self.verbs)
            self.pacer.sync()
            return "done", await getattr(self, verb)(*arguments)
        except PerfError as error:
            refusal = error
        except CannotExecute as error:
            return "refused", error.code, os.strerror(error.code), error.filename
        except StartError as error:
            return "not started", str(error)
        except (EOFError, ConnectionError):
            raise  # the client has gone
        except Exception as error:
            refusal = self.pacer.crashed(error)
        return "refused", refusal.code, refusal.reason


class ClientRequest(Request):
    """The Python client may also run programs, and wait for them."""

    verbs = (
        *Request.verbs,
        "start",
        "poll",
        "refusals",
        "run",
        "adopt",
        "keep_closed",
        "reports",
        "record_all",
        "whole_report",
        "wait_for_event",
        "wait_drained",
    )

    def __init__(self, pacer: Pacer, connection: socket.socket, launcher: Launcher) -> None:
        super().__init__(pacer, connection)
        self.launcher = launcher

    async def start(self, path: str, data: bytes) -> int:
        """A write that makes a task. Gives its id, which the machine may have chosen."""
        before = set(self.world.tasks)
        work = self.files.write(path, data)
        next(work)  # the one line, with no other request let in
        tid = next(tid for tid in self.world.tasks if tid not in before)
        await self.pacer.drive(work)
        return tid

    async def poll(self, path: str, seconds: float | None) -> int:
        """poll(2) on a ring: its revents, or 0 when the time is up."""
        handle = self.files.open(self.files.resolve(path), os.O_RDONLY)
        deadline = trio.current_time() + (math.inf if seconds is None else seconds)
        self.pacer.watch(handle, True)
        try:
            while True:
                nap = trio.CancelScope(deadline=deadline)
                ready = handle.poll(nap.cancel)
                if ready or trio.current_time() >= deadline or self.abandoned():
                    return ready
                with nap:
                    await trio.lowlevel.wait_readable(self.connection)
        finally:
            self.pacer.watch(handle, False)
            handle.close()

    async def refusals(self) -> list[tuple[int, str, int, str]]:
        return list(self.files.refusals)

    async def run(self, orders: dict[str, Any]) -> int:
        return await self.launcher.run(self.connection, orders)

    async def adopt(self, orders: dict[str, Any]) -> int:
        return await self.launcher.adopt(self.connection, orders)

    async def keep_closed(self) -> None:
        """A marked test goes on to look at the events that the code under test has closed."""
        self.pacer.system.tree.closed_slots = deque()

    async def reports(self, pids: list[int] | None, last: int | None) -> list[tuple[str, bytes]]:
        return self.launcher.reports(pids, last)

    async def record_all(self, title: str, file_name: str) -> None:
        kernel, wants_picture = self.pacer.system.kernel, writing.wants_picture(file_name)
        self.launcher.recorder = Recorder(kernel, title, wants_picture=wants_picture)

    async def whole_report(self, file_name: str) -> bytes:
        assert self.launcher.recorder is not None
        return writing.content(self.launcher.recorder, file_name)

    async def wait_for_event(self, wanted: dict[str, Any], seconds: float | None) -> str | None:
        found = partial(waits.program_event, self.pacer.system.tree, **wanted)
        return await waits.until(self.pacer, found, seconds, self.abandoned)

    async def wait_drained(self, name: str, seconds: float | None) -> bool | None:
        if (slot := self.pacer.system.tree.slots.get(name)) is None:
            if name.startswith("@"):
                return True  # its program has closed it
            raise PerfError(errno.ENOENT, f"there is no event {quoted(name)}")
        return await waits.until(self.pacer, partial(waits.drained, slot), seconds, self.abandoned)


def control_server(pacer: Pacer, nursery: trio.Nursery) -> Callable[[socket.socket], None]:
    """What answers `perffs ctl`, given its connection."""
    return lambda connection: nursery.start_soon(Request(pacer, connection).answer)


async def serve(pacer: Pacer, door: socket.socket) -> None:
    """Returns when the client closes the door."""
    async with trio.open_nursery() as nursery:
        launcher = Launcher(pacer, control_server(pacer, nursery))
        with contextlib.suppress(EOFError):
            while True:
                await trio.lowlevel.wait_readable(door)
                if connection := channel.accept(door):
                    nursery.start_soon(ClientRequest(pacer, connection, launcher).answer)
        nursery.cancel_scope.cancel()
