"""What the daemon and the keeper say to each other, over sockets that keep message boundaries."""

import marshal
import socket
from collections.abc import Sequence

_MOST_BYTES = 8192


def send(channel: socket.socket, kind: str, value: int = 0, fds: Sequence[int] = ()) -> None:
    socket.send_fds(channel, [marshal.dumps((kind, value))], fds)


def receive(channel: socket.socket) -> tuple[str, int, list[int]]:
    """The kind is empty once the other side has closed."""
    try:
        data, fds, _, _ = socket.recv_fds(channel, _MOST_BYTES, 1)
    except ConnectionError:
        data, fds = b"", []
    kind, value = marshal.loads(data) if data else ("", 0)
    return kind, value, fds
