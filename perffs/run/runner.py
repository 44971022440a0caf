"""Running programs on the machine."""

import contextlib
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import trio

from perffs.abi.constants import CLOCK_IDS
from perffs.errors import StartError
from perffs.host.arch import HOST
from perffs.machine.daemon import Daemon
from perffs.run import abilities
from perffs.run.calls import table as calls
from perffs.run.calls.log import CallLog
from perffs.run.calls.server import CallServer
from perffs.run.calls.trap import FilterOptions
from perffs.run.descriptors.descriptor import Descriptor, together
from perffs.run.launch.mirror import Mirror
from perffs.run.launch.process import LACKS, Process, first_event_fd, raise_file_limit
from perffs.run.program import Program
from perffs.run.threads.registry import ThreadRegistry
from perffs.run.threads.thread import Family
from perffs.run.threads.untraced import UntracedThreads
from perffs.run.trap.listener import Listener
from perffs.run.trap.tracer import Tracer
from perffs.text import NS_PER_S

_FINE_SECONDS = 0.004
_PTRACE_SECONDS = 0.001
_COARSE_SECONDS = 0.5
# A program has event tables only for its own architecture, and the host's must not stand in.
_NO_MODEL = {
    "PERF_CPUID": "Unknown-0-0-0" if HOST.name == "x86_64" else "0x0",
    "LIBPFM_FORCE_PMU": "perf",
}
_NO_TRACEPOINTS = {"TRACEFS_PATH": "/sys/kernel/tracing"}  # or perf would mount the host's there


class Runner:
    """One for each daemon, on its main thread. It does nothing until a program runs.

        runner = Runner(pacer)
        status = await runner.run_program(Program(["perf", "list"], os.environ))

    Any number of programs may run at once.
    """

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._system = daemon.system
        self._threads = ThreadRegistry(daemon.system)
        self._tracer = Tracer(daemon, self._threads, self._lively)
        self._untraced = UntracedThreads(self._threads)
        self._file_limit = raise_file_limit()
        self._programs = 0
        self._servers: list[CallServer] = []
        self._mirrors: list[Mirror] = []
        self._pace = _COARSE_SECONDS
        self._nap = trio.CancelScope()
        self._turns = trio.Lock()  # the programs take turns to do the work that they share
        daemon.sensors.append(self._sense)
        daemon.after_change.append(self._refresh_mirrors)
        if step := self._system.core.step:
            self._system.core.step = partial(self._step, step)

    async def run_program(
        self,
        program: Program,
        *,
        started: Callable[[Process], object] = lambda process: None,
        warn: Callable[[str], object] = lambda message: None,
    ) -> int:
        """Run a program to its end, and return its wait status, as from `os.waitpid`.

        `started` is called after the exec, with an object that has `pid` and `send_signal`. `warn`
        gets a sentence for each thing that the host lacks. When the first process exits, or when
        this is cancelled, its whole tree is killed. Raises `CannotExecute` for a bad command or
        directory, and StartError where the host can run no program.
        """

        def lacks(ability: abilities.Ability) -> None:
            self._system.world.log(str(ability))
            warn(str(ability))

        self._check_host(lacks)
        self._system.journal.stop("a real program started")
        filter_ = calls.filter_for(FilterOptions(first_event_fd(self._file_limit)))
        process = Process(program, self._environment(program), self._file_limit, filter_)
        failure = None
        with self._hearing_children(), contextlib.ExitStack() as cleanup:
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._share_work)
                    try:
                        await self._start(program, process, nursery, cleanup, lacks)
                        started(process)
                        status = await process.wait()
                    except StartError as error:
                        failure = error
                    nursery.cancel_scope.cancel()
            finally:
                await process.end(self._tracer.collect)
        if failure:
            raise failure
        return status

    def _check_host(self, lacks: Callable[[abilities.Ability], None]) -> None:
        if not HOST.calls:
            raise StartError(str(abilities.ARCHITECTURE.lacking(0)))
        if self._system.core.shared.byte_order != sys.byteorder:
            raise StartError("a program needs the host's byte order; leave out byte_order")
        if not HOST.tested:
            lacks(abilities.TESTED.lacking(0))

    def _environment(self, program: Program) -> dict[str, str]:
        """perf and libpfm ask the CPU itself what it is, unless these tell them."""
        machine = self._system.world.machine
        own = {"PERF_CPUID": machine.cpu.perf_cpuid, "LIBPFM_FORCE_PMU": machine.cpu.libpfm_pmu}
        identity = own if machine.arch == HOST.name else _NO_MODEL
        ours = {name: value for name, value in identity.items() if value} | _NO_TRACEPOINTS
        return ours | dict(program.env)

    async def _start(
        self,
        program: Program,
        process: Process,
        nursery: trio.Nursery,
        cleanup: contextlib.ExitStack,
        lacks: Callable[[abilities.Ability], None],
    ) -> None:
        family = Family(program.uid, lambda: lacks(abilities.PTRACE.lacking(0)))
        while (step := await process.next_step())[0]:
            kind, value, fds = step
            self._daemon.set_time()
            if kind in LACKS:
                lacks(LACKS[kind].lacking(value))
                continue
            if kind == "files":
                family.keeper = value
                cleanup.callback(os.close, fds[0])
                try:
                    self._mirrors.append(mirror := Mirror(self._system.files, fds[0]))
                except OSError as error:
                    raise StartError(f"cannot lay out the machine's files: {error}") from None
                cleanup.callback(self._mirrors.remove, mirror)
            else:
                process.pid = value
                server = self._open_server(program, family, Listener(fds[0]))
                cleanup.callback(self._close_server, server, family)
                nursery.start_soon(server.serve, self._set_pace)
                if program.follow_all:
                    self._threads.follow_all(family)
            process.proceed()

    def _open_server(self, program: Program, family: Family, listener: Listener) -> CallServer:
        daemon, first_fd = self._daemon, first_event_fd(self._file_limit)
        trace = None if program.trace is None else CallLog(program.trace, self._system.world)
        server = CallServer(daemon, self._threads, self._tracer, family, listener, first_fd, trace)
        self._servers.append(server)
        if self._system.time.realtime:
            # A program can compare a record's time with what the host's clocks tell it.
            for clock in CLOCK_IDS.values():
                offset = time.clock_gettime_ns(clock) - time.monotonic_ns() + daemon.origin
                self._system.core.shared.clock_offsets.setdefault(clock, offset)
        return server

    def _close_server(self, server: CallServer, family: Family) -> None:
        self._servers.remove(server)
        self._daemon.set_time()
        server.close()
        self._threads.forget(family)
        self._set_pace()

    # The work that all programs share

    @contextlib.contextmanager
    def _hearing_children(self) -> Iterator[None]:
        token = trio.lowlevel.current_trio_token()

        def stirred(*_: object) -> None:
            self._tracer.due = True
            token.run_sync_soon(self._wake, idempotent=True)

        if not self._programs:
            signal.signal(signal.SIGCHLD, stirred)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        self._programs += 1
        try:
            yield
        finally:
            self._programs -= 1
            if not self._programs:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def _wake(self) -> None:
        self._nap.cancel()

    async def _share_work(self) -> None:
        async with self._turns:
            next_look = 0.0
            while True:
                try:
                    self._tracer.collect()
                    if trio.current_time() >= next_look:
                        next_look = math.inf
                        self._look()
                except Exception as error:
                    self._daemon.crashed(error)
                self._set_pace()
                next_look = min(next_look, trio.current_time() + self._until_next_look())
                with trio.CancelScope(deadline=next_look) as self._nap:
                    await (trio.sleep(0) if self._tracer.due else trio.sleep_forever())

    def _look(self) -> None:
        self._daemon.sync()
        self._refresh_mirrors()
        for server in self._servers:
            server.table.sweep()

    def _lively(self) -> list[Descriptor]:
        return [descriptor for server in self._servers for descriptor in server.table.lively]

    def _sense(self) -> None:
        if not self._programs:
            return
        with together(lively := self._lively()):
            self._untraced.look()
            self._threads.look()
            for descriptor in lively:
                self._system.core.state.sync_event(descriptor.event)

    def _set_pace(self) -> None:
        """Look often only while there are rings to fill, signals to send or threads to watch."""
        threads = self._threads.by_tid.values()
        if any(thread.sampled_by_ptrace for thread in threads):
            pace = _PTRACE_SECONDS
        elif any(thread.wants or not thread.traced for thread in threads):
            pace = _FINE_SECONDS
        else:
            lively = any(server.table.lively for server in self._servers)
            pace = _FINE_SECONDS if lively else _COARSE_SECONDS
        if pace < self._pace:
            self._wake()
        self._pace = pace

    def _step(self, step: Callable[[], None]) -> None:
        step()
        self._refresh_mirrors()  # for the timed writes on the way

    def _until_next_look(self) -> float:
        """A timed write must show in the programs' files when it is due."""
        world = self._system.world
        if world.timers and self._system.time.realtime:
            return min(self._pace, (world.timers[0][0] - world.now) / NS_PER_S)
        return self._pace

    def _refresh_mirrors(self) -> None:
        for mirror in self._mirrors:
            mirror.refresh()
