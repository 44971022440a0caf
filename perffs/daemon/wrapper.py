"""The daemon of one `perffs run`. With its front, it stands where the program would."""

import contextlib
import os
import signal
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from types import FrameType

import trio

from perffs.daemon import streams
from perffs.daemon.control import control_server
from perffs.daemon.front import WAKING_SECONDS, Front, relayed_signals
from perffs.daemon.pacer import Pacer
from perffs.daemon.serve import Service, fuse_service, serve
from perffs.machine.system import System
from perffs.run.launch.process import Process
from perffs.run.program import Program
from perffs.run.runner import Runner

_ENDINGS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_PATIENCE_SECONDS = 1


async def _relay(signals: AsyncIterator[int], process: Process) -> None:
    async for number in signals:
        process.send_signal(number, relayed=True)


async def _relay_job_signals(front: Front, process: Process) -> None:
    with contextlib.suppress(EOFError):
        while True:
            await trio.lowlevel.wait_readable(front.job_signals)
            for number in front.read_job_signals():
                process.send_signal(number, relayed=True)


class _Patience:
    """A step holds up the daemon, and with it any signal for the program.

    Nothing else may happen during a step, or its result would depend on the host. So once the
    program has been told to end, a step that takes long is cut short.
    """

    def __init__(self, warn: Callable[[str], object]) -> None:
        self._warn = warn
        self._told_to_end = False
        for number in _ENDINGS:
            if callable(relay := signal.getsignal(number)):
                signal.signal(number, partial(self._note, relay))

    def _note(self, relay: Callable[..., object], number: int, frame: FrameType | None) -> None:
        self._told_to_end = True
        relay(number, frame)

    def for_a_step(self) -> Callable[[], bool]:
        return partial(self._has_run_out, time.monotonic() + _PATIENCE_SECONDS)

    def _has_run_out(self, deadline: float) -> bool:
        if run_out := self._told_to_end and time.monotonic() > deadline:
            self._warn("a signal cut a step short, so its measurement is shorter than --step")
        return run_out


class _JobControl:
    """Keeps the front stopped while the program is."""

    def __init__(self, front: Front, nursery: trio.Nursery) -> None:
        self._front = front
        self._nursery = nursery
        self._waking = trio.CancelScope()

    def follow(self, status: int) -> None:
        self._waking.cancel()
        if os.WIFSTOPPED(status):
            self._front.stop(os.WSTOPSIG(status))
        else:
            self._waking = trio.CancelScope()
            self._nursery.start_soon(self._wake, self._waking)

    async def _wake(self, scope: trio.CancelScope) -> None:
        """The front may have orders to stop that it has yet to obey."""
        with scope:
            while self._front.open_orders and not scope.cancel_called:
                self._front.wake()
                await trio.sleep(WAKING_SECONDS)


def run_wrapped(system: System, program: Program, mount: str | None) -> int:
    """Serve the machine, on `mount` too if given, while the program runs. Gives its wait status.

    This takes over the program's descriptors, and returns in a child of the calling process.
    """
    front, stderr = Front(program.fds.values()), streams.StandardError()
    statuses, mounted = [], trio.Event()

    async def run(pacer: Pacer) -> None:
        def started(process: Process) -> None:
            # From now on, what is sent to the job's process group reaches us only by the front.
            os.setpgid(0, 0)
            streams.let_go(program.fds.values())
            nursery.start_soon(_relay, signals, process)
            nursery.start_soon(_relay_job_signals, front, process)
            nursery.start_soon(stderr.follow, process.pid)

        # Outside the terminal's foreground, we could not write to it with SIGTTOU unblocked.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
        with trio.open_signal_receiver(*relayed_signals()) as signals:
            if system.step:
                system.step.patience = _Patience(stderr.warn).for_a_step
            if mount:
                await mounted.wait()
            async with trio.open_nursery() as nursery:
                job = _JobControl(front, nursery)
                steerable = program._replace(serve_control=control_server(pacer, nursery))
                status = await Runner(pacer).run_program(
                    steerable, started=started, stopped_or_continued=job.follow, warn=stderr.warn
                )
                statuses.append(status)
                nursery.cancel_scope.cancel()

    services: list[Service] = [run]
    if mount:
        tree = fuse_service(mount, mounted.set, for_a_program=True)

        async def serve_tree(pacer: Pacer) -> None:
            await tree(pacer)
            await trio.sleep_forever()  # the program outlives an unmount

        services.append(serve_tree)
    try:
        serve(system, services)
    finally:
        front.wake_for_good()
        stderr.take_back()
    return statuses[0]
