"""perffs run"""

import contextlib
import errno
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from perffs.cli.options import boot, boot_options
from perffs.config.options import Options
from perffs.daemon import collector
from perffs.errors import StartError
from perffs.host.ending import end_as
from perffs.text import decode

if TYPE_CHECKING:
    from perffs.report.recorder import Recorder


def _inherited_descriptors() -> dict[int, int]:
    """Those that we were started with: Python's own are all close-on-exec."""
    found = {}
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if os.get_inheritable(fd):
                found[fd] = fd
    return found


def _environment() -> dict[str, str]:
    """As we were given it, since Python may have added a locale to its own."""
    pairs = (
        item.partition("=") for item in decode(Path("/proc/self/environ").read_bytes()).split("\0")
    )
    return {name: value for name, equals, value in pairs if name and equals}


def _open_output(path: str, what: str) -> int:
    try:
        if path == "-":
            return os.dup(2)
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o666)
    except OSError as error:
        raise StartError(f"cannot write the {what} to {path}: {error.strerror}") from None


def _finish_report(recorder: "Recorder", name: str | None, fd: int | None) -> None:
    """The program's own status matters more than a report that cannot be written."""
    from perffs.report import text, writing

    if name is not None and fd is not None:
        try:
            with open(fd, "wb") as file:
                file.write(writing.content(recorder, name))
        except OSError as error:
            click.echo(f"perffs: cannot write the report to {name}: {error.strerror}", err=True)
    if os.isatty(2) and (line := text.last_line(recorder.report(), written=name is not None)):
        click.echo(f"perffs: {line}", err=True)


@click.command("run", context_settings={"allow_interspersed_args": False})
@boot_options
@click.option(
    "--mount",
    "directory",
    metavar="DIR",
    type=click.Path(readable=False),
    help="Also serve the tree here, and set $PERFFS to it.",
)
@click.option(
    "--trace",
    metavar="FILE",
    type=click.Path(readable=False, allow_dash=True),
    help="Log each perf call, its result and the reason, as JSON Lines. - is stderr.",
)
@click.option(
    "--report",
    metavar="FILE",
    type=click.Path(readable=False, allow_dash=True),
    help="At the end, what the program's events did: .json, .html, or else text. - is stderr.",
)
@click.option(
    "--uid",
    type=click.IntRange(0, 2**32 - 2),
    metavar="N",
    help="The user whom the simulated kernel sees. Default: the real one.",
)
@click.option(
    "--counts",
    type=click.Choice(["rates", "executed"]),
    help="With executed, hardware events count what a program really runs. Default: rates.",
)
@click.option(
    "--executed-in",
    multiple=True,
    metavar="GLOB",
    help="Count only the programs whose path matches. Repeatable. Default: all but perf.",
)
@click.option(
    "--host-events",
    is_flag=True,
    help="Give the program the host's tracepoints, breakpoints, probes and BPF.",
)
@click.argument("argv", metavar="-- COMMAND [ARGUMENT]...", nargs=-1, required=True)
def command(
    options: Options,
    directory: str | None,
    trace: str | None,
    report: str | None,
    uid: int | None,
    argv: list[str],
) -> None:
    """Run an unmodified program on a simulated machine, and exit as it does.

    \b
    Examples:
      perffs run -- perf stat -e cycles,instructions ./app
      perffs run --counts executed -- perf stat -e instructions:u ./app
      perffs run --machine intel-hybrid -- perf list
      perffs run --step 1s --rate cycles=1e9 -- perf stat -e cycles true
    """
    collector.pause()
    from perffs.daemon.wrapper import run_wrapped
    from perffs.host import mounts
    from perffs.report import writing
    from perffs.report.recorder import Recorder
    from perffs.run.program import CannotExecute, Program

    fds, env = _inherited_descriptors(), _environment()
    while (spare := os.open(os.devnull, os.O_RDWR)) < 3:
        pass  # nothing of ours may take the place of a standard stream that is closed
    os.close(spare)
    system = boot(options)
    path = None if directory is None else mounts.prepare(directory)
    if path:
        env["PERFFS"] = path
    log = None if trace is None else _open_output(trace, "trace")
    # Standard error is copied only at the end: a pipe there must close when the program's does.
    report_fd = None if report in (None, "-") else _open_output(str(report), "report")
    wants_picture = writing.wants_picture(report or "")
    recorder = Recorder(system.kernel, shlex.join(argv), wants_picture=wants_picture)
    program = Program(argv, env, None, fds, uid, log, follow_all=bool(path), recorder=recorder)
    try:
        status = run_wrapped(system, program, path)
    except CannotExecute as error:
        click.echo(f"perffs: {error}", err=True)
        sys.exit(127 if error.code == errno.ENOENT else 126)
    _finish_report(recorder, report, os.dup(2) if report == "-" else report_fd)
    end_as(status)
