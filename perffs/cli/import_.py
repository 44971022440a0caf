"""perffs import"""

import itertools
from pathlib import Path

import click

from perffs import limits

_SAMPLES_AN_UPDATE = 2000


def _from_file(file: Path, symfs: Path | None) -> str:
    from rich.console import Console

    from perffs.config.importing import profile
    from perffs.config.importing.perf_data import PerfData

    data = PerfData(file, symfs)
    samples = itertools.count(1)
    with Console(stderr=True).status("Reading samples") as status:

        def progress() -> None:
            if (count := next(samples)) % _SAMPLES_AN_UPDATE == 0:
                status.update(f"Reading samples: {count:,}")

        return profile.scenario_of(data, progress)


@click.command("import")
@click.argument("file", required=False, type=click.Path(path_type=Path, readable=False))
@click.option(
    "--pid", type=click.IntRange(1, limits.PID), metavar="N", help="A running process instead."
)
@click.option(
    "--symfs",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Look for the recorded programs below this directory, as perf's option does.",
)
def command(file: Path | None, pid: int | None, symfs: Path | None) -> None:
    """Print a scenario from a perf.data, or from a running process.

    A perf.data gives its tasks, mappings, stacks and rates, and needs perf. A process gives its
    threads, names and mappings.

    \b
    Examples:
      perffs import perf.data > profile.toml
      perffs import --pid 1234 > server.toml
    """
    from perffs.config.importing import process

    if symfs and pid is not None:
        raise click.UsageError("--symfs goes with a FILE, not with --pid")
    if file is not None and pid is None:
        text = _from_file(file, symfs)
    elif pid is not None and file is None:
        text = process.scenario_of(pid)
    else:
        raise click.UsageError("give either a FILE or --pid")
    click.echo(text.encode(), nl=False)
