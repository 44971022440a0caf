"""perffs capture"""

from pathlib import Path

import click


@click.command("capture")
@click.argument("directory", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
def command(directory: Path | None) -> None:
    """Print a machine file for this host, or for a copy of another's sysfs.

    DIR is a copied /sys, a folder that holds one, or a folder of PMU directories.
    It needs no root, and records no host name.

    \b
    Examples:
      perffs capture > here.toml
      perffs capture bug-report/sys > theirs.toml
    """
    from perffs.config.capture import capture

    click.echo(capture(directory).encode(), nl=False)
