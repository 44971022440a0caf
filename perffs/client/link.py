"""A daemon of the client's own: starting it, asking it things and stopping it.

Everything is a coroutine. Those of a `BlockingLink` never suspend, so that one body serves both
forms of the API.
"""

import contextlib
import os
import select
import socket
import subprocess
import time
import weakref
from collections.abc import Iterator
from typing import Any

from perffs.errors import StartError
from perffs.host import channel, mounts

_STOP_SECONDS = 10
_LAST_WORDS_BYTES = 4000


class DaemonError(RuntimeError):
    """The box has been closed, or its daemon has died. No refusal is ever one of these."""


class _Daemon:
    def __init__(self) -> None:
        self.owner = os.getpid()
        self.mount: str | None = None
        self.temporary = False
        self.stopped = False
        self.said = os.fdopen(os.memfd_create("perffs-stderr"), "rb")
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

    def gone(self) -> DaemonError:
        if self.stopped:
            return DaemonError("this box has been closed")
        size = os.fstat(self.said.fileno()).st_size
        said = os.pread(self.said.fileno(), size, max(0, size - _LAST_WORDS_BYTES))
        words = f"; its last words:\n{said.decode(errors='replace')}" if said else ""
        return DaemonError(f"the daemon of this box, process {self.process.pid}, has ended{words}")

    def stop(self) -> None:
        if self.stopped or os.getpid() != self.owner:
            return
        self.stopped = True
        with self.said, self.door:
            self.door.shutdown(socket.SHUT_WR)  # a close would do nothing if we have forked
            # The door hangs up when the daemon's descriptors close, which wait() would poll for.
            if not _is_ready(self.door, select.POLLIN, _STOP_SECONDS):
                self.process.kill()
            self.process.wait()
        if self.mount and self.process.returncode:
            with contextlib.suppress(StartError):  # fusermount3 may have been first
                mounts.unmount(self.mount)
            if self.temporary:
                with contextlib.suppress(OSError):
                    os.rmdir(self.mount)


def _is_ready(connection: socket.socket, events: int, seconds: float | None) -> bool:
    poller = select.poll()
    poller.register(connection, events)
    return bool(poller.poll(None if seconds is None else max(seconds, 0) * 1000))


class Link:
    def __init__(self) -> None:
        self.daemon = _Daemon()
        weakref.finalize(self, self.daemon.stop)

    async def _exchange(self, connection: socket.socket, request: object, limit: float) -> Any:
        raise NotImplementedError

    async def stop(self) -> None:
        raise NotImplementedError

    @contextlib.contextmanager
    def connection(self) -> Iterator[socket.socket]:
        try:
            connection = channel.connect(self.daemon.door)
        except OSError as error:
            if self.daemon.stopped or isinstance(error, ConnectionError):
                raise self.daemon.gone() from None
            raise
        with connection:
            yield connection

    async def ask(self, *request: object, seconds: float = float("inf")) -> Any:
        """TimeoutError if there is no answer in that many seconds."""
        __tracebackhide__ = True
        with self.connection() as connection:
            connection.setblocking(False)
            try:
                reply = await self._exchange(connection, request, seconds)
            except (EOFError, ConnectionError):
                raise self.daemon.gone() from None
        return outcome(reply)

    async def boot(self, options: dict[str, Any], mount: str | bool) -> None:
        __tracebackhide__ = True
        try:
            self.daemon.mount = await self.ask("boot", options, mount)
            self.daemon.temporary = mount is True
        except BaseException:
            await self.stop()
            raise


def outcome(reply: tuple[Any, ...]) -> Any:
    __tracebackhide__ = True
    kind, *details = reply
    if kind == "refused":
        raise OSError(*details)  # which picks the subclass by the errno
    if kind == "not started":
        raise StartError(*details)
    return details[0]


class BlockingLink(Link):
    async def _exchange(self, connection: socket.socket, request: object, limit: float) -> Any:
        deadline = time.monotonic() + limit

        async def wait(connection: socket.socket, writing: bool) -> None:
            left = None if limit == float("inf") else deadline - time.monotonic()
            if not _is_ready(connection, select.POLLOUT if writing else select.POLLIN, left):
                raise TimeoutError

        await channel.send(connection, request, wait)
        return await channel.receive(connection, wait)

    async def stop(self) -> None:
        self.daemon.stop()


class TrioLink(Link):
    async def _exchange(self, connection: socket.socket, request: object, limit: float) -> Any:
        import trio

        await trio.lowlevel.checkpoint()
        with trio.move_on_after(limit):
            await channel.send(connection, request, channel.wait_in_trio)
            return await channel.receive(connection, channel.wait_in_trio)
        raise TimeoutError

    async def stop(self) -> None:
        import trio

        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self.daemon.stop)
