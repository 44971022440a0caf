"""The control protocol between perffs's own processes: client, daemon, stand-in and keeper.

A message is a marshalled value after its length, on a stream socket, and can carry descriptors.
Both ends are the same Python. No socket has a name, so nobody else can connect.

A client and its daemon share one socket pair, the door. For each request the client makes another
pair and sends one end through the door, so threads and tasks need no lock, and a request that is
interrupted cannot confuse the next.
"""

import marshal
import math
import select
import socket
import sys
from array import array
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from os.path import dirname
from typing import Any, TypeVar

__tracebackhide__ = True  # a refusal's traceback, in pytest, ends at the caller's line

T = TypeVar("T")
# Returns once the socket can be written (True) or read (False).
Wait = Callable[[socket.socket, bool], Awaitable[None]]

_MSG_CONFIRM = 0x800
# The last two mean nothing on a Unix socket. They tell our own filter to let the message by.
OUR_FLAGS = socket.MSG_NOSIGNAL | socket.MSG_DONTROUTE | _MSG_CONFIRM
CONNECT_REQUEST = 0x24E0  # an ioctl with which a program under `perffs run` gets a connection
_LENGTH_BYTES = 8
_READ_BYTES = 1 << 20
_MOST_FDS = 253  # SCM_MAX_FD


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


async def send(
    connection: socket.socket, message: Any, wait: Wait, fds: Sequence[int] = ()
) -> None:
    body = marshal.dumps(message)
    data = memoryview(len(body).to_bytes(_LENGTH_BYTES) + body)
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", fds))] if fds else []
    while data:
        try:
            data = data[connection.sendmsg([data], rights, OUR_FLAGS) :]
            rights = []
        except BlockingIOError:
            await wait(connection, True)


async def receive(connection: socket.socket, wait: Wait, fds: list[int] | None = None) -> Any:
    """EOFError if the other end has gone. The message's descriptors are added to `fds`."""
    length = int.from_bytes(await _exactly(connection, _LENGTH_BYTES, wait, fds))
    return marshal.loads(await _exactly(connection, length, wait, None))


def send_now(connection: socket.socket, message: Any, fds: Sequence[int] = ()) -> None:
    finished(send(connection, message, _block, fds))


def receive_now(connection: socket.socket) -> Any:
    return finished(receive(connection, _block))


async def _exactly(
    connection: socket.socket, length: int, wait: Wait, fds: list[int] | None
) -> bytearray:
    data = bytearray()
    piece: bytes | None
    while len(data) < length:
        most = min(length - len(data), _READ_BYTES)
        try:
            if fds is None:
                piece = connection.recv(most)
            else:
                piece, passed, _, _ = socket.recv_fds(connection, most, _MOST_FDS)
                fds += passed
        except BlockingIOError:
            piece = None  # whatever ends the wait must not have this error as its context
        if piece is None:
            await wait(connection, False)
        elif piece:
            data += piece
        else:
            raise EOFError
    return data
