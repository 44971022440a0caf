"""The daemon of one `perffs.boot`. It lives no longer than the process that started it."""

import contextlib
import os
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial

import msgspec
import trio

from perffs.config.options import Options, load
from perffs.daemon import control
from perffs.daemon.pacer import Pacer
from perffs.daemon.serve import MountError, Service, fuse_service, serve, until_signalled
from perffs.errors import StartError
from perffs.host import channel, mounts
from perffs.machine.system import System

_OWNER_SECONDS = 0.25


async def _until_orphaned(owner: int, _: Pacer) -> None:
    """The door stays open if the owner's forked children outlive it."""
    while os.getppid() == owner:
        await trio.sleep(_OWNER_SECONDS)


@contextlib.contextmanager
def _mount_point(wanted: str | bool | None) -> Iterator[str | None]:
    if wanted is True or wanted is None:
        made = tempfile.mkdtemp(prefix="perffs-")
        try:
            yield mounts.absolute(made)
        finally:
            with contextlib.suppress(OSError):
                os.rmdir(made)
    else:
        yield mounts.prepare(wanted) if wanted else None


async def _serve_mount(
    path: str, ready: Callable[[str | None, str], None], pacer: Pacer, *, optional: bool
) -> None:
    try:
        await fuse_service(path, partial(ready, path, ""))(pacer)
    except MountError as error:
        if not optional:
            raise
        ready(None, str(error))
        await trio.sleep_forever()


def _boot(door: socket.socket, owner: int, first: socket.socket) -> None:
    def reply(*message: object) -> None:
        with first, contextlib.suppress(ConnectionError):
            channel.send_now(first, message)

    _, given, mount = channel.receive_now(first)
    try:
        try:
            options = msgspec.convert(given, Options)
        except msgspec.ValidationError as error:
            raise StartError(f"bad option: {error}".replace("$.", "")) from None
        system = System(load(options))
        with _mount_point(mount) as path:
            os.chdir("/")
            services: list[Service] = [until_signalled, partial(_until_orphaned, owner)]
            services.append(partial(control.serve, door=door))

            def ready(path: str | None, why_not: str) -> None:
                reply("done", (path, why_not, system.warnings))

            if path:
                services.append(partial(_serve_mount, path, ready, optional=mount is None))
            else:
                ready(None, "it was booted with mount=False")
            serve(system, services)
    except StartError as error:
        hint = "\n  Or pass mount=None or mount=False, with which all but box.path works."
        reply("not started", f"{error}{hint * isinstance(error, MountError)}")


def main() -> None:
    door = socket.socket(fileno=int(sys.argv[1]))
    door.set_inheritable(False)
    with contextlib.suppress(EOFError):
        if first := channel.accept(door):
            _boot(door, int(sys.argv[2]), first)
    os._exit(0)  # freeing a large machine, object by object, would keep the owner waiting
