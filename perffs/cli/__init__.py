"""The perffs command. Each subcommand is a module, imported only when it is run."""

import contextlib
import importlib
import keyword
import os
import signal
import sys
from collections.abc import Iterator

import click

from perffs import __version__
from perffs.errors import PerfError, StartError, did_you_mean

_COMMANDS = (
    "mount",
    "unmount",
    "tail",
    "top",
    "run",
    "ctl",
    "sweep",
    "machines",
    "capture",
    "import",
    "check",
    "doctor",
)


@contextlib.contextmanager
def _quiet_on_a_closed_pipe() -> Iterator[None]:
    """With the status of SIGPIPE. click's own 1 would look like a failure of ours."""
    try:
        try:
            yield
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _COMMANDS:
            module = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
            command: click.Command = importlib.import_module(f"perffs.cli.{module}").command
            return command
        if not ctx.resilient_parsing:
            ctx.fail(f"no command {cmd_name!r}{did_you_mean(cmd_name, _COMMANDS)}")
        return None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _quiet_on_a_closed_pipe():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        with _quiet_on_a_closed_pipe():
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "--version", message="perffs %(version)s")
def cli() -> None:
    """A simulated Linux perf_event core, for testing perf tools without a PMU.

    \b
    Examples:
      perffs run --step 1s -- perf stat -e cycles,instructions true
      perffs mount /tmp/perf && cat /tmp/perf/README
      perffs unmount /tmp/perf

    \b
    Shell completion (for zsh, write zsh_source):
      eval "$(_PERFFS_COMPLETE=bash_source perffs)"
    """


def main() -> None:
    try:
        cli(prog_name="perffs")
    except (StartError, PerfError) as error:
        sys.exit(f"perffs: {error}")
    except OSError as error:  # the host's refusal, such as a full disk behind standard output
        subject = f"{error.filename}: " if error.filename else ""
        print(f"perffs: {subject}{error.strerror or error}", file=sys.stderr, flush=True)
        os._exit(1)  # a normal exit would try that output again
