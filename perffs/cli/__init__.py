"""The perffs command. Each subcommand is a module, imported only when it is run."""

import importlib
import os
import signal
import sys

import click

from perffs import __version__
from perffs.errors import PerfError, StartError, did_you_mean

_COMMANDS = ("mount", "unmount", "tail", "run", "machines", "capture", "check", "doctor")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _COMMANDS:
            command: click.Command = importlib.import_module(f"perffs.cli.{cmd_name}").command
            return command
        if not ctx.resilient_parsing:
            ctx.fail(f"no command {cmd_name!r}{did_you_mean(cmd_name, _COMMANDS)}")
        return None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "--version", message="perffs %(version)s")
def cli() -> None:
    """A simulated Linux perf_event core, for testing perf tools without a PMU.

    \b
    Examples:
      perffs mount /tmp/perf && cat /tmp/perf/README
      perffs unmount /tmp/perf
    """


def main() -> None:
    try:
        try:
            cli(prog_name="perffs")
        finally:
            sys.stdout.flush()
    except (StartError, PerfError) as error:
        sys.exit(f"perffs: {error}")
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
