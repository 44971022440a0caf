"""What to run."""

import socket
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from perffs.errors import StartError
from perffs.report.recorder import Recorder


class Forked(NamedTuple):
    """A client has forked the guard by itself. These are our ends of the keeper's channels."""

    guard: int
    control: int
    setup: int


class Program(NamedTuple):
    """The descriptors stay the caller's to close."""

    argv: Sequence[str]
    env: Mapping[str, str]  # all of it; $PATH here finds the command
    cwd: str | None = None
    fds: Mapping[int, int] = {0: 0, 1: 1, 2: 2}  # the program's number -> our descriptor
    uid: int | None = None  # the simulated user. Default: each process's real one
    trace: int | None = None  # a descriptor to log calls to
    # Whether every process is a task from its start. Otherwise one becomes a task when an event
    # first concerns it, which spares the others the cost of being followed.
    follow_all: bool = True
    recorder: Recorder | None = None  # told of its events and refusals
    serve_control: Callable[[socket.socket], object] | None = None  # takes `perffs ctl`'s requests
    # If set, nothing is executed and `argv` is only a name.
    forked: Forked | None = None


class CannotExecute(StartError):
    """The command or its directory is missing or forbidden."""

    def __init__(self, code: int, filename: str, message: str) -> None:
        super().__init__(message)
        self.code = code  # the errno
        self.filename = filename
