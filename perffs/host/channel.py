"""The private channel between a Python client and the daemon that it started.

They share one socket pair, the door. For each request the client makes another pair and sends one
end through the door, so threads and tasks need no lock, and a request that is interrupted cannot
confuse the next. No socket has a name, so nobody else can connect. Both ends are the same Python,
and messages are marshalled.
"""

import marshal
import math
import select
import socket
import sys
from collections.abc import Awaitable, Callable, Coroutine
from os.path import dirname
from typing import Any, TypeVar

__tracebackhide__ = True  # a refusal's traceback, in pytest, ends at the caller's line

T = TypeVar("T")
# Returns once the socket can be written (True) or read (False).
Wait = Callable[[socket.socket, bool], Awaitable[None]]

_LENGTH_BYTES = 8
_READ_BYTES = 1 << 20


def python_calling(module: str, *flags: str) -> list[str]:
    """The command that runs a module's `main` from this very copy of perffs."""
    root = dirname(dirname(dirname(__file__)))
    find = f"import sys; sys.path.insert(0, {root!r}); import perffs; del sys.path[0]"
    return [sys.executable, "-P", *flags, "-c", f"{find}; from {module} import main; main()"]


def connect(door: socket.socket) -> socket.socket:
    ours, theirs = socket.socketpair()
    with theirs:
        try:
            socket.send_fds(door, [b"\0"], [theirs.fileno()], socket.MSG_NOSIGNAL)
        except OSError:
            ours.close()
            raise
    return ours


def accept(door: socket.socket) -> socket.socket | None:
    """EOFError once the client has closed the door. None if we have no descriptor to spare."""
    knock, fds, _, _ = socket.recv_fds(door, 1, 1)
    if not knock:
        raise EOFError
    if not fds:
        return None
    connection = socket.socket(fileno=fds[0])
    connection.set_inheritable(False)
    return connection


async def wait_in_trio(connection: socket.socket, writing: bool) -> None:
    from trio import lowlevel

    await (lowlevel.wait_writable if writing else lowlevel.wait_readable)(connection)


def is_ready(connection: socket.socket, writing: bool, seconds: float = math.inf) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLOUT if writing else select.POLLIN)
    return bool(poller.poll(None if seconds == math.inf else seconds * 1000))


async def _block(connection: socket.socket, writing: bool) -> None:
    is_ready(connection, writing)


def finished(coroutine: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that blocks instead of suspending."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a blocking call suspended")


async def send(connection: socket.socket, message: Any, wait: Wait) -> None:
    body = marshal.dumps(message)
    data = memoryview(len(body).to_bytes(_LENGTH_BYTES) + body)
    while data:
        try:
            data = data[connection.send(data, socket.MSG_NOSIGNAL) :]
        except BlockingIOError:
            await wait(connection, True)


async def receive(connection: socket.socket, wait: Wait) -> Any:
    """EOFError if the other end has gone."""
    length = int.from_bytes(await _exactly(connection, _LENGTH_BYTES, wait))
    return marshal.loads(await _exactly(connection, length, wait))


def send_now(connection: socket.socket, message: Any) -> None:
    finished(send(connection, message, _block))


def receive_now(connection: socket.socket) -> Any:
    return finished(receive(connection, _block))


async def _exactly(connection: socket.socket, length: int, wait: Wait) -> bytearray:
    data = bytearray()
    while len(data) < length:
        try:
            piece = connection.recv(min(length - len(data), _READ_BYTES))
        except BlockingIOError:
            await wait(connection, False)
            continue
        if not piece:
            raise EOFError
        data += piece
    return data
