"""The daemon's side of starting a program under its keeper, and of ending it."""

import contextlib
import errno
import fcntl
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import trio

from perffs.errors import StartError, quoted
from perffs.host import channel, procfs
from perffs.run import abilities
from perffs.run.program import CannotExecute, Forked, Program

_USUAL_FIRST_FD = 512
_ENDING_SECONDS = 10
# Importing the package proper could need site-packages, which would triple the start-up time.
_BOOTSTRAP = f"""\
import sys
sys.modules["perffs"] = package = type(sys)("perffs")
package.__path__ = [{str(Path(__file__).parents[2])!r}]
from perffs.run.launch.keeper import main
main()
"""


def first_event_fd(file_limit: tuple[int, int]) -> int:
    return min(_USUAL_FIRST_FD, file_limit[0] // 2)


def _check(program: Program) -> None:
    words = [*program.argv, *program.env, *program.env.values(), program.cwd or ""]
    if not program.argv or not program.argv[0]:
        raise CannotExecute(errno.ENOENT, "", "there is no command to run")
    if any("\0" in word for word in words) or any("=" in key or not key for key in program.env):
        raise StartError("a command or its environment holds a NUL, or a variable has a bad name")


class Process:
    """A program's first process. `pid` is set once it has started."""

    def __init__(
        self, program: Program, env: Mapping[str, str], file_limit: tuple[int, int], cpus: int
    ) -> None:
        _check(program)
        self.pid = 0
        self.scratch = ""  # where its mirror lies, if it can have no mount namespace
        self._program = program
        self._cpus = cpus
        self._guard_has_ended: Callable[[], bool]
        if program.forked:
            self._adopt_guard(program.forked, env, file_limit)
        else:
            self._start_guard(env, file_limit)
        self._control.setblocking(False)
        self._setup.setblocking(False)

    def _adopt_guard(
        self, forked: Forked, env: Mapping[str, str], file_limit: tuple[int, int]
    ) -> None:
        self._control = socket.socket(fileno=os.dup(forked.control))
        self._setup = socket.socket(fileno=os.dup(forked.setup))
        self._orders: tuple[object, ...] = ([], dict(env), None, {}, file_limit, self._cpus)
        self._guard_has_ended = lambda: procfs.is_dead(forked.guard)

    def _start_guard(self, env: Mapping[str, str], file_limit: tuple[int, int]) -> None:
        program = self._program
        self._control, control = socket.socketpair()
        self._setup, setup = socket.socketpair()
        with control, setup, contextlib.ExitStack() as closing:

            def lent(fd: int) -> int:
                copy = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
                closing.callback(os.close, copy)
                return copy

            fds = {number: lent(fd) for number, fd in program.fds.items()}
            self._orders = (list(program.argv), dict(env), program.cwd, fds, file_limit, self._cpus)
            channels = [lent(control.fileno()), lent(setup.fileno())]
            # It inherits the mask, so that Ctrl-C cannot catch its interpreter starting up.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            closing.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            guard = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _BOOTSTRAP, *map(str, channels)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=None if sys.stderr else subprocess.DEVNULL,
                pass_fds=[*channels, *fds.values()],
            )
        self._guard_has_ended = lambda: guard.poll() is not None

    async def send_orders(self) -> None:
        with contextlib.suppress(ConnectionError):  # `expect` will say so
            await channel.send(self._control, self._orders, channel.wait_in_trio)

    async def _hear(self, fds: list[int]) -> tuple[Any, ...] | None:
        """The starting program's next message. None once it has closed the channel."""
        try:
            message: tuple[Any, ...] = await channel.receive(self._setup, channel.wait_in_trio, fds)
        except (EOFError, ConnectionError):
            return None
        if message[0] == "failed":
            raise self._failure(*message[1:])
        return message

    async def expect(self, kind: str) -> tuple[int, int]:
        """The pid and the descriptor of its next request. It then waits for `proceed`."""
        fds: list[int] = []
        while (message := await self._hear(fds)) and message[0] == "scratch":
            self.scratch = message[1]
        if not message:
            raise StartError("the launcher ended before the program could start")
        assert message[0] == kind, message
        if not fds:
            raise StartError("perffs has no descriptor left for a program; raise ulimit -Hn")
        return message[1], fds[0]

    def proceed(self, answer: bytes = b"") -> None:
        with contextlib.suppress(ConnectionError):
            channel.send_now(self._setup, answer)

    async def expect_exec(self) -> None:
        await self._hear([])

    def _failure(self, step: str, code: int) -> StartError:
        command, cwd, why = self._program.argv[0], self._program.cwd or "", os.strerror(code)
        if step == "exec":
            why = "command not found" if code == errno.ENOENT and "/" not in command else why
            return CannotExecute(code, command, f"cannot run {quoted(command)}: {why}")
        if step == "cwd":
            return CannotExecute(code, cwd, f"cannot run in {quoted(cwd)}: {why}")
        if step == "scratch":
            return StartError(
                "this host allows no mount namespace, so the machine's files need a directory, and "
                "neither /dev/shm nor /tmp has room for one; name another place in $TMPDIR"
            )
        if step == "seccomp":
            return StartError(str(abilities.SECCOMP.lacking(code)))
        return StartError(f"cannot set up the program's {step}: {why}")

    def send_signal(self, number: int, *, relayed: bool = False) -> None:
        """A signal that is `relayed` came to this process, and maybe to the program already."""
        with contextlib.suppress(OSError):
            channel.send_now(self._control, ("relay" if relayed else "signal", int(number)))

    async def wait(self, stopped_or_continued: Callable[[int], object]) -> int:
        try:
            while True:
                status: int = await channel.receive(self._control, channel.wait_in_trio)
                if os.WIFEXITED(status) or os.WIFSIGNALED(status):
                    return status
                stopped_or_continued(status)
        except (EOFError, ConnectionError):
            return int(signal.SIGKILL)

    async def end(self, collect: Callable[[], None]) -> None:
        """Kill what is left of the tree. Those that we trace cannot die unless we `collect`."""
        self._control.shutdown(socket.SHUT_RDWR)
        self._control.close()
        self._setup.close()
        with trio.move_on_after(_ENDING_SECONDS) as scope:
            scope.shield = True
            while not self._guard_has_ended():
                collect()
                await trio.sleep(0.001)
