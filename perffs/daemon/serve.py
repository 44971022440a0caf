"""The nursery: each door is a service, and the daemon ends with the first that returns."""

import os
import signal
from collections.abc import Awaitable, Callable, Sequence

import trio

from perffs.daemon import collector
from perffs.daemon.pacer import Pacer
from perffs.errors import StartError
from perffs.host import mounts
from perffs.machine.system import System

Service = Callable[[Pacer], Awaitable[None]]


async def until_signalled(_: Pacer) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        await anext(signals)


class MountError(StartError):
    """The host keeps a mount from working. The message has doctor's advice."""

    def __init__(self, complaint: str) -> None:
        from perffs.host import fuse_needs

        super().__init__(fuse_needs.with_advice(complaint))


def fuse_service(
    path: str,
    ready: Callable[[], None],
    *,
    others: mounts.Others = "nothing",
    for_a_program: bool = False,
) -> Service:
    """`path` comes from `host.mounts.prepare`. `ready` is called once the mount answers."""
    try:
        from perffs.fuse import mount
    except ImportError as error:
        raise MountError(f"cannot mount on {path}: {error}") from None

    async def service(pacer: Pacer) -> None:
        try:
            source = mounts.own_source(for_a_program=for_a_program)
            await mount.serve(pacer, path, source, ready, others=others)
        except mounts.AlreadyMounted:
            raise  # no fault of the host's
        except StartError as error:
            raise MountError(str(error)) from None

    return service


def serve(system: System, services: Sequence[Service], *, loads_numpy_aside: bool = False) -> None:
    """`loads_numpy_aside` takes a thread, so it is not for a daemon that forks programs."""

    async def main() -> None:
        async def run(service: Service) -> None:
            await service(pacer)
            nursery.cancel_scope.cancel()

        pacer = Pacer(system)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pacer.run, loads_numpy_aside)
            for service in services:
                nursery.start_soon(run, service)

    # numpy would start a thread for each core when it loads, for algebra that we never do.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    collector.resume()
    try:
        trio.run(main)
    except BaseExceptionGroup as group:  # except* would wrap the error again, before Python 3.11.4
        error: BaseException | None
        error, others = group.split(StartError)
        if others or not error:
            raise
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from None
