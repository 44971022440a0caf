"""perffs unmount"""

import os

import click

from perffs.host import mounts


def _complete(_context: object, _parameter: object, typed: str) -> list[str]:
    """From the table of mounts, since a dead one cannot be listed as a directory."""
    paths = [mount.path for mount in mounts.every_mount() if mount.type == mounts.FS_TYPE]
    spellings = paths if typed[:1] in ("", "/") else map(os.path.relpath, paths)
    return [path for path in spellings if path.startswith(typed)]


@click.command("unmount")
@click.argument("directory", metavar="DIR", shell_complete=_complete)
def command(directory: str) -> None:
    """Stop the daemon that serves DIR.

    Also clears a mount whose daemon has died.

    \b
    Example:
      perffs unmount /tmp/perf
    """
    mounts.unmount(directory)
