"""A daemon of the client's own: starting it, asking it things and stopping it.

Everything is a coroutine. Those of a `BlockingLink` never suspend, so that one body serves both
forms of the API.
"""

import contextlib
import math
import os
import socket
import subprocess
import warnings
import weakref
from functools import partial
from typing import Any, NamedTuple

from perffs.errors import StartError
from perffs.host import channel, mounts, portable

__tracebackhide__ = True

_STOP_SECONDS = 10
_LAST_WORDS_BYTES = 4000
_WAITS = ("poll", "wait_for_event", "wait_drained")
_MOST_IN_FLIGHT = 64


class DaemonError(RuntimeError):
    """The box has been closed, or its daemon has died. No refusal is ever one of these."""


class _Daemon:
    def __init__(self) -> None:
        self.owner = os.getpid()  # only this process stops it
        self.mount: str | None = None
        self.why_unmounted = ""
        self.temporary = False
        self.stopped = False
        self.stand_ins: list[Any] = []  # each a Popen or a trio.Process
        self.said = os.fdopen(portable.memfd_create("perffs-stderr"), "rb")
        self.door, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = channel.python_calling("perffs.daemon.owned")
        with theirs:
            # In its own session, it is spared by Ctrl-C and by a kill of the test run's group,
            # and so can unmount.
            self.process = subprocess.Popen(
                [*command, str(theirs.fileno()), str(self.owner)],
                stdin=subprocess.DEVNULL,
                stdout=self.said,
                stderr=self.said,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.pid = self.process.pid

    def gone(self) -> DaemonError:
        if self.stopped:
            return DaemonError("this box has been closed")
        size = os.fstat(self.said.fileno()).st_size
        said = os.pread(self.said.fileno(), size, max(0, size - _LAST_WORDS_BYTES))
        words = f"; its last words:\n{said.decode(errors='replace')}" if said else ""
        return DaemonError(f"the daemon of this box, process {self.pid}, has ended{words}")

    def stop(self) -> None:
        if self.stopped or os.getpid() != self.owner:
            return
        self.stopped = True
        with self.said, self.door:
            self.door.shutdown(socket.SHUT_WR)  # a close would do nothing if we have forked
            # The door hangs up when the daemon's descriptors close, which wait() would poll for.
            if not channel.is_ready(self.door, False, _STOP_SECONDS):
                self.process.kill()
            self.process.wait()
        for stand_in in self.stand_ins:
            stand_in.kill()
            if isinstance(stand_in, subprocess.Popen):
                stand_in.wait()
        if self.mount and self.process.returncode:
            with contextlib.suppress(StartError):  # its janitor may have been first
                mounts.unmount(self.mount)
            if self.temporary:
                with contextlib.suppress(OSError):
                    os.rmdir(self.mount)


class Lease(NamedTuple):
    """What another process needs in order to talk to a daemon. It must inherit the descriptor."""

    door_fd: int
    pid: int
    mount: str | None
    why_unmounted: str
    title: str


class BorrowedDaemon(_Daemon):
    """One that another process started, and will stop."""

    def __init__(self, lease: Lease) -> None:
        self.door = socket.socket(fileno=lease.door_fd)
        self.pid, self.mount, self.why_unmounted = lease.pid, lease.mount, lease.why_unmounted
        self.stopped = False
        self.stand_ins = []

    def gone(self) -> DaemonError:
        return DaemonError(f"the daemon of this box, process {self.pid}, has ended")

    def stop(self) -> None:
        pass


class Link:
    """A wait for the daemon that passes its `seconds` raises TimeoutError."""

    def __init__(self, daemon: _Daemon | None = None) -> None:
        self.daemon = daemon or _Daemon()
        weakref.finalize(self, self.daemon.stop)

    async def _wait(self, seconds: float, connection: socket.socket, writing: bool) -> None:
        raise NotImplementedError

    async def stop(self) -> None:
        raise NotImplementedError

    def connection(self) -> socket.socket:
        try:
            return channel.connect(self.daemon.door)
        except OSError as error:
            if self.daemon.stopped or isinstance(error, ConnectionError):
                raise self.daemon.gone() from None
            raise

    async def tell(
        self, connection: socket.socket, *request: object, seconds: float = math.inf
    ) -> None:
        connection.setblocking(False)
        await self._wait(seconds, connection, True)  # so that a cancelled task asks nothing
        with contextlib.suppress(ConnectionError):  # `hear` will say so
            await channel.send(connection, request, partial(self._wait, seconds))

    async def hear(self, connection: socket.socket, seconds: float = math.inf) -> Any:
        connection.setblocking(False)
        try:
            kind, *details = await channel.receive(connection, partial(self._wait, seconds))
        except (EOFError, ConnectionError):
            raise self.daemon.gone() from None
        if kind == "refused":
            raise OSError(*details)  # which picks the subclass by the errno
        if kind == "not started":
            raise StartError(*details)
        return details[0]

    async def abandon(self, connection: socket.socket) -> None:
        """Give up a request, and wait for the daemon to undo it and close its end.

        Cancellation does not cut this short. A daemon that is silent for `_STOP_SECONDS` does.
        """
        with contextlib.suppress(ConnectionError, TimeoutError):
            connection.shutdown(socket.SHUT_WR)
            while True:
                await self._wait(_STOP_SECONDS, connection, False)
                with contextlib.suppress(BlockingIOError):  # a stand-in may have read it first
                    if not connection.recv(4096, socket.MSG_DONTWAIT):
                        return

    async def ask(self, *request: object, seconds: float = math.inf) -> Any:
        with self.connection() as connection:
            await self.tell(connection, *request, seconds=seconds)
            return await self.hear(connection, seconds)

    async def boot(self, options: dict[str, Any], mount: str | bool | None) -> None:
        try:
            answer = await self.ask("boot", options, mount)
            self.daemon.mount, self.daemon.why_unmounted, doubts = answer
            self.daemon.temporary = mount is True or mount is None
            for doubt in doubts:
                warnings.warn(doubt, stacklevel=5)
        except BaseException:
            await self.stop()
            raise


class BlockingLink(Link):
    async def _wait(self, seconds: float, connection: socket.socket, writing: bool) -> None:
        if not channel.is_ready(connection, writing, seconds):
            raise TimeoutError

    async def stop(self) -> None:
        self.daemon.stop()


class TrioLink(Link):
    def __init__(self) -> None:
        import trio

        super().__init__()
        self._in_flight = trio.Semaphore(_MOST_IN_FLIGHT)

    async def ask(self, *request: object, seconds: float = math.inf) -> Any:
        """Each request takes a descriptor, so only so many are made at a time.

        Waits are exempt: they could fill every place, and block the request that would end them.
        """
        async with contextlib.nullcontext() if request[0] in _WAITS else self._in_flight:
            return await super().ask(*request, seconds=seconds)

    async def _wait(self, seconds: float, connection: socket.socket, writing: bool) -> None:
        import trio

        with trio.move_on_after(seconds):
            return await channel.wait_in_trio(connection, writing)
        raise TimeoutError

    async def stop(self) -> None:
        import trio

        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self.daemon.stop)

    async def abandon(self, connection: socket.socket) -> None:
        import trio

        with trio.CancelScope(shield=True):
            await super().abandon(connection)
