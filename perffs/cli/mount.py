"""perffs mount"""

import os
from collections.abc import Callable

import click

from perffs.cli.options import boot, boot_options
from perffs.config.options import Options
from perffs.daemon import collector


@click.command("mount")
@click.argument("directory", metavar="DIR", type=click.Path(readable=False))
@boot_options
@click.option(
    "--byte-order",
    type=click.Choice(["little", "big"]),
    help="Of ring, read and perf.data. Default: the host's.",
)
@click.option("--foreground", is_flag=True, help="Stay until Ctrl-C, instead of returning.")
@click.option("--allow-other", is_flag=True, help="Let other users read the tree.")
@click.option(
    "--allow-other-writes", is_flag=True, help="Let other users do all that you can in the tree."
)
def command(
    directory: str, options: Options, foreground: bool, allow_other: bool, allow_other_writes: bool
) -> None:
    """Serve a simulated machine's tree on DIR.

    Returns once the mount answers. DIR is made if it is missing.

    \b
    Examples:
      perffs mount /tmp/perf
      perffs mount /tmp/perf --clock manual --scenario idle --rate cycles=1e9
      perffs mount /tmp/perf --set proc/sys/kernel/nmi_watchdog=1
    """
    collector.pause()
    from perffs.daemon.background import detach
    from perffs.host import mounts

    system = boot(options)
    path = mounts.prepare(directory)
    others: mounts.Others = "nothing"
    if allow_other_writes:
        others = "write"
    elif allow_other:
        others = "read"

    def daemon(ready: Callable[[], None]) -> None:
        collector.resume()  # importing trio leaves garbage, which an idle daemon would keep
        from perffs.daemon.serve import fuse_service, serve, until_signalled

        tree = fuse_service(path, ready, others=others)
        serve(system, [until_signalled, tree], loads_numpy_aside=True)

    if foreground:
        daemon(lambda: click.echo(f"perffs: mounted on {path}; Ctrl-C unmounts", err=True))
    else:
        detach(daemon)
        os._exit(0)  # freeing our copy of the machine would only keep the caller waiting
