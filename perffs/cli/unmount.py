"""perffs unmount"""

import click

from perffs.host import mounts


@click.command("unmount")
@click.argument("directory", metavar="DIR")
def command(directory: str) -> None:
    """Stop the daemon that serves DIR.

    Also clears a mount whose daemon has died.

    \b
    Example:
      perffs unmount /tmp/perf
    """
    mounts.unmount(directory)
