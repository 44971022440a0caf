"""The daemon of one `perffs run`, which stands where its program would: signals pass through."""

import signal
import sys
from collections.abc import AsyncIterator

import trio

from perffs.daemon.pacer import Pacer
from perffs.daemon.serve import Service, fuse_service, serve
from perffs.host import procfs
from perffs.machine.system import System
from perffs.run.launch.process import Process
from perffs.run.program import Program
from perffs.run.runner import Runner

_NAMES = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "WINCH", "CONT", "TSTP")
_RELAYED = [signal.Signals[f"SIG{name}"] for name in _NAMES]
_STOPPING_SECONDS = 1


def _warn(message: str) -> None:
    print(f"perffs: warning: {message}", file=sys.stderr, flush=True)


async def _stop_with(process: Process) -> None:
    """After Ctrl-Z the shell waits for us to stop, but the program may need us until it has."""
    with trio.move_on_after(_STOPPING_SECONDS):
        while True:
            await trio.sleep(0.02)
            if procfs.state(process.pid) in "Tt":
                handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
                signal.raise_signal(signal.SIGTSTP)
                signal.signal(signal.SIGTSTP, handler)
                return


async def _relay(signals: AsyncIterator[int], process: Process) -> None:
    async for number in signals:
        process.send_signal(number, relayed=True)
        if number == signal.SIGTSTP:
            await _stop_with(process)


def run_wrapped(system: System, program: Program, mount: str | None) -> int:
    """Serve the machine, on `mount` too if given, while the program runs. Gives its wait status."""
    statuses, mounted = [], trio.Event()

    async def run(pacer: Pacer) -> None:
        # One that we were told to ignore, as by nohup, stays ignored in the program.
        relayed = [number for number in _RELAYED if signal.getsignal(number) != signal.SIG_IGN]
        with trio.open_signal_receiver(*relayed) as signals:
            if mount:
                await mounted.wait()
            async with trio.open_nursery() as nursery:
                status = await Runner(pacer).run_program(
                    program,
                    started=lambda process: nursery.start_soon(_relay, signals, process),
                    warn=_warn,
                )
                statuses.append(status)
                nursery.cancel_scope.cancel()

    services: list[Service] = [run]
    if mount:
        tree = fuse_service(mount, mounted.set)

        async def serve_tree(pacer: Pacer) -> None:
            await tree(pacer)
            await trio.sleep_forever()  # the program outlives an unmount

        services.append(serve_tree)
    serve(system, services)
    return statuses[0]
