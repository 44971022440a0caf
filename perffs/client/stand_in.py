"""The child process that stands for a program, since the program itself descends from the daemon.

It hands its descriptors to the daemon, and later ends as the program did. That gives the client
pipes, waiting and exit statuses from `subprocess` itself. If it is killed, so is the program.
"""

import os
import signal
import socket
import sys

from perffs.host import channel
from perffs.host.ending import end_as


def _status_of_the_program() -> int:
    client, daemon = (socket.socket(fileno=int(fd)) for fd in sys.argv[1:3])
    numbers = [fd for fd in map(int, sys.argv[3:]) if os.path.lexists(f"/proc/self/fd/{fd}")]
    channel.send_now(daemon, numbers, fds=numbers)
    for fd in numbers:
        os.close(fd)  # so that a pipe ends when the program closes it
    channel.send_now(client, channel.receive_now(daemon))
    kind, status, *_ = channel.receive_now(daemon)
    return int(status) if kind == "done" else signal.SIGKILL


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        end_as(_status_of_the_program())
    except (EOFError, ConnectionError):
        end_as(signal.SIGKILL)  # as the daemon's end has done to the program
