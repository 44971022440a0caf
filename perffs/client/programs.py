"""Real programs on a box, with the manners of `subprocess`."""

import contextlib
import math
import os
import signal
import socket
import subprocess
import warnings
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import IO, Any, Self, TypedDict

import msgspec

from perffs.client.link import DaemonError, Link
from perffs.errors import did_you_mean
from perffs.host import channel
from perffs.report.model import Report

__tracebackhide__ = True

Word = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Command = Word | Sequence[Word]
Stream = int | IO[Any] | None

_MOST_PASSED = 249  # with the standard three and the trace, what one message can carry


class ProgramOptions(TypedDict, total=False):
    """`uid` is the user that the simulated kernel sees, and `trace` a file to log calls to."""

    uid: int | None
    trace: Word | None
    shell: bool
    cwd: Word | None
    env: Mapping[str, Word] | None
    stdin: Stream
    stdout: Stream
    stderr: Stream
    pass_fds: Collection[int]
    text: bool | None
    universal_newlines: bool | None
    encoding: str | None
    errors: str | None
    bufsize: int


class RunOptions(ProgramOptions, total=False):
    input: str | bytes | None
    capture_output: bool
    timeout: float | None
    check: bool


class HostWarning(RuntimeWarning):
    """The host lacks something, so a program sees less of the simulated machine than it should."""


class Program:
    """The stand-in's Popen or trio.Process, with the program's own pid and signals."""

    def __init__(self, stand_in: Any, pid: int, args: Command) -> None:
        vars(self).update(_stand_in=stand_in, pid=pid)
        stand_in.args = args  # which its errors quote

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stand_in, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._stand_in, name, value)

    def __repr__(self) -> str:
        return f"<Program {self.pid}: returncode: {self.returncode} args: {self.args!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        if kind:
            self.kill()  # a failed test must not wait for a program that is waiting for it
        self._stand_in.__exit__(kind, *details)

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


class CompletedRun(subprocess.CompletedProcess[Any]):
    """A `subprocess.CompletedProcess`, with the `report` of what the program's events did."""

    report: Report


async def reports(
    link: Link, pid: int | None = None, last: int | None = None, seconds: float = math.inf
) -> list[tuple[str, Report]]:
    """Those of one program, of the `last` few or of all, each with its command line."""
    pids = None if pid is None else [pid]
    answers = await link.ask("reports", pids, last, seconds=seconds)
    return [(title, msgspec.json.decode(data, type=Report)) for title, data in answers]


def check_uid(uid: object) -> None:
    if uid is not None and (type(uid) is not int or not 0 <= uid < 2**32 - 1):
        raise ValueError(f"uid must be a user's number, not {uid!r}")


def _orders(args: Command, options: dict[str, Any], mount: str | None) -> dict[str, Any]:
    """Takes out of `options` what the daemon sees to. The rest is for the stand-in's Popen."""
    known = ProgramOptions.__annotations__
    if unknown := options.keys() - known.keys():
        name = min(unknown)
        raise TypeError(f"a program on a box takes no {name!r}{did_you_mean(name, known)}")
    words = [args] if isinstance(args, str | bytes | os.PathLike) else args
    argv = [os.fsdecode(word) for word in words]
    if options.pop("shell", False):
        argv = ["/bin/sh", "-c", *argv]
    cwd, env, uid = (options.pop(name, None) for name in ("cwd", "env", "uid"))
    check_uid(uid)
    if len(options.get("pass_fds", ())) > _MOST_PASSED:
        raise ValueError(f"pass_fds is past the limit of {_MOST_PASSED} descriptors")
    env = {os.fsdecode(k): os.fsdecode(v) for k, v in (os.environ if env is None else env).items()}
    return {
        "argv": argv,
        "env": env | ({"PERFFS": mount} if mount else {}),
        "cwd": os.path.join(os.getcwd(), os.fsdecode(cwd or "")).rstrip("/") or "/",
        "uid": uid,
    }


async def popen(command: list[str], **options: Any) -> "subprocess.Popen[Any]":
    return subprocess.Popen(command, **options)


async def start(
    link: Link, spawn: Callable[..., Awaitable[Any]], args: Command, options: dict[str, Any]
) -> Program:
    """Returns once the program has been executed, or raises as `subprocess` would."""
    orders = _orders(args, options, link.daemon.mount)
    trace, passed = options.pop("trace", None), list(options.pop("pass_fds", ()))
    ours, theirs = socket.socketpair()
    with ours, theirs, link.connection() as daemon:
        with contextlib.ExitStack() as files:
            if trace is not None:
                orders["trace"] = files.enter_context(open(trace, "wb")).fileno()
                passed.append(orders["trace"])
            await link.tell(daemon, "run", orders)
            fds = [theirs.fileno(), daemon.fileno()]
            command = channel.python_calling("perffs.client.stand_in", "-I", "-S")
            command += map(str, [*fds, *{0, 1, 2, *passed}])
            daemon.setblocking(True)
            stand_in = await spawn(command, pass_fds=[*fds, *passed], **options)
        theirs.close()  # so that we hear of it if the stand-in dies
        running = [one for one in link.daemon.stand_ins if one.poll() is None]
        link.daemon.stand_ins = [*running, stand_in]
        try:
            pid, lacks = await link.hear(ours)
            for lack in lacks:
                warnings.warn(lack, HostWarning, stacklevel=5)  # which a filter may make an error
        except BaseException:
            stand_in.kill()
            await link.abandon(daemon)  # the program may be running already
            raise
    return Program(stand_in, pid, args)


async def with_report(link: Link, pid: int, done: CompletedRun) -> CompletedRun:
    done.report = Report()
    with contextlib.suppress(DaemonError):  # the box was closed under it, which also killed it
        for _, report in await reports(link, pid):
            done.report = report
    return done


class Run:
    """What `subprocess.run` adds to a Popen."""

    def __init__(self, options: RunOptions) -> None:
        self.options: dict[str, Any] = dict(options)
        self._input = self.options.pop("input", None)
        self._timeout = self.options.pop("timeout", None)
        self._check = self.options.pop("check", False)
        if self._input is not None:
            self._pipe("input", "stdin")
        if self.options.pop("capture_output", False):
            self._pipe("capture_output", "stdout", "stderr")

    def _pipe(self, option: str, *streams: str) -> None:
        for stream in streams:
            if self.options.get(stream) is not None:
                raise ValueError(f"{stream} and {option} cannot both be given")
            self.options[stream] = subprocess.PIPE

    def finish(self, program: Program) -> CompletedRun:
        with program:
            output = program.communicate(self._input, self._timeout)
        done = CompletedRun(program.args, program.returncode, *output)
        if self._check and done.returncode:
            error = subprocess.CalledProcessError(done.returncode, done.args, *output)
            if said := done.stderr:
                error.add_note(said if isinstance(said, str) else said.decode(errors="replace"))
            raise error
        return done
