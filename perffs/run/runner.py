"""Running programs on the machine."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import trio

from perffs.abi.constants import CLOCK_IDS
from perffs.errors import StartError
from perffs.host import fd_limit, procfs
from perffs.host.arch import HOST
from perffs.machine.daemon import Daemon
from perffs.run import abilities
from perffs.run.calls.log import CallLog
from perffs.run.family import Family
from perffs.run.identity.cgroups import cgroup_members
from perffs.run.identity.whereabouts import patch_vdso
from perffs.run.launch import layout
from perffs.run.launch.environment import environment
from perffs.run.launch.mirror import Mirror
from perffs.run.launch.overlay import Overlay
from perffs.run.launch.process import Process, first_event_fd
from perffs.run.program import Program
from perffs.run.threads.registry import ThreadRegistry
from perffs.run.ticker import Ticker
from perffs.run.trap.dispatcher import Dispatcher
from perffs.run.trap.listener import Listener
from perffs.run.trap.options import FilterOptions
from perffs.run.trap.tracer import Tracer

_NO_HOST_EVENTS = (
    "this container refuses perf_event_open, so --host-events can give no event of the host; "
    "in Docker, add --cap-add PERFMON"
)


class Runner:
    """One for each daemon, on its main thread. It does nothing until a program runs.

        runner = Runner(pacer)
        status = await runner.run_program(Program(["perf", "list"], os.environ))

    Any number of programs may run at once.
    """

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._system = daemon.system
        self._dispatcher = Dispatcher(daemon)
        self._tracer = Tracer(daemon, self._dispatcher)
        self._threads = ThreadRegistry(daemon, self._dispatcher, self._tracer)
        self._ticker = Ticker(daemon, self._threads, self._dispatcher)
        self._file_limit = fd_limit.raise_limit()
        self._mirrors: list[Mirror] = []
        self._engine: Path | None = None  # with executed counts, once a program has run
        self._shared_work = trio.Lock()  # held by the program whose nursery runs it
        daemon.after_change.append(self._refresh_mirrors)
        daemon.after_change.append(self._system.kernel.follow_migrations)
        if step := self._system.step:
            step.after_step.append(self._refresh_mirrors)  # for the timed writes on the way

    async def run_program(
        self,
        program: Program,
        *,
        started: Callable[[Process], object] = lambda process: None,
        stopped_or_continued: Callable[[int], object] = lambda status: None,
        warn: Callable[[str], object] = lambda message: None,
    ) -> int:
        """Run a program to its end, and return its wait status, as from `os.waitpid`.

        `started` is called after the exec, with an object that has `pid` and `send_signal`. `warn`
        gets a sentence for each thing that the host lacks. When the first process exits, or when
        this is cancelled, its whole tree is killed. Raises `CannotExecute` for a bad command or
        directory, and StartError where the host can run no program.
        """

        def log_and_warn(message: str) -> None:
            self._system.world.log(message)
            warn(message)

        family = Family(program.uid, log_and_warn)
        self._check_host()
        if self._system.options.counts == "executed" and not self._engine:
            from perffs.run.engine import build

            self._engine = build.ensure_built()
        self._system.journal.stop("a real program started")
        env = environment(self._system.world.machine, program.env)
        process = Process(program, env, self._file_limit, len(self._system.world.cpus))
        failure = None
        with self._tracer.listening(), contextlib.ExitStack() as cleanup:
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._do_shared_work)
                    try:
                        await self._start(program, process, family, cleanup)
                        started(process)
                        status = await process.wait(stopped_or_continued)
                    except StartError as error:
                        failure = error
                    nursery.cancel_scope.cancel()
            finally:
                await process.end(self._tracer.collect)
        if failure:
            raise failure
        return status

    def _check_host(self) -> None:
        if not HOST.calls:
            raise StartError(str(abilities.ARCHITECTURE.lacking(0)))
        if self._system.kernel.byte_order != sys.byteorder:
            raise StartError("a program needs the host's byte order; leave out byte_order")

    async def _do_shared_work(self) -> None:
        async with self._shared_work, trio.open_nursery() as nursery:
            nursery.start_soon(self._ticker.run)
            await self._dispatcher.run(after_turn=self._ticker.set_pace)

    async def _start(
        self,
        program: Program,
        process: Process,
        family: Family,
        cleanup: contextlib.ExitStack,
    ) -> None:
        """Our half of `keeper._become_program`."""
        await process.send_orders()
        # While the guard's interpreter starts, there is time for our own slow steps.
        from perffs.run.calls.table import filter_for
        from perffs.run.serving import needs_detour, serving
        from perffs.run.session import Session

        self._daemon.set_time()
        mirror = Mirror(self._system.files)
        process.pid, directory = await process.expect("files")
        family.keeper = procfs.parent(process.pid)
        self._daemon.set_time()
        cleanup.enter_context(self._mirroring(mirror, directory))
        if self._system.options.host_events:
            os.close(os.open(layout.HOST_TRACEFS, os.O_CREAT, dir_fd=directory))
        traced = self._tracer.follow(process.pid, process.pid, family) is not None
        if not traced and self._engine:
            lack = abilities.PTRACE._replace(lost="--counts executed cannot work")
            raise StartError(str(lack.lacking(0)))
        if not traced:
            family.warn(str(abilities.PTRACE.lacking(0)))
        overlay = Overlay(process.scratch) if process.scratch else None
        detoured = needs_detour(family, traced=traced)
        if detoured and self._system.options.host_events:
            family.warn(_NO_HOST_EVENTS)
        options = FilterOptions(first_event_fd(self._file_limit), traced, detoured, bool(overlay))
        options = options._replace(
            executed=bool(self._engine),
            own_release=bool(self._system.tree.uts_release),
            own_cgroups=bool(cgroup_members(self._system.world)),
        )
        process.proceed(filter_for(options))

        _, listener = await process.expect("listener")
        self._daemon.set_time()
        log = None
        if program.trace is not None:
            log = CallLog(program.trace, self._system.world, family.warn)
        session = Session(
            self._daemon,
            self._threads,
            self._tracer,
            self._dispatcher,
            program,
            family,
            options,
            log,
        )
        cleanup.enter_context(serving(session, Listener(listener), self._ticker, self._engine))
        session.overlay = overlay
        session.cgroups.lie_in(directory)
        self._share_host_clocks()
        if program.forked:  # it has no exec at which to do this
            patch_vdso(process.pid)
        if program.follow_all or self._engine:
            self._threads.follow_all(family)
        process.proceed()
        await process.expect_exec()

    @contextlib.contextmanager
    def _mirroring(self, mirror: Mirror, directory: int) -> Iterator[None]:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(os.close, directory)
            try:
                mirror.lay_out(directory)
            except OSError as error:
                raise StartError(f"cannot lay out the machine's files: {error}") from None
            self._mirrors.append(mirror)
            cleanup.callback(self._mirrors.remove, mirror)
            yield

    def _share_host_clocks(self) -> None:
        """A program can compare a record's time with what the host's clocks tell it."""
        if self._system.time.realtime:
            for clock in CLOCK_IDS.values():
                offset = time.clock_gettime_ns(clock) - time.monotonic_ns() + self._daemon.origin
                self._system.kernel.set_clock_offset(clock, offset)

    def _refresh_mirrors(self) -> None:
        for mirror in self._mirrors:
            mirror.refresh()
