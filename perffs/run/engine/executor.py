"""Executed counts for one program and all that it starts."""

import os
import re
from pathlib import Path

from perffs.host import memory, procfs
from perffs.run.engine import entry
from perffs.run.engine.policy import Policy
from perffs.run.engine.processor import Processors
from perffs.run.engine.runner import EngineRunner
from perffs.run.engine.sources import Sources
from perffs.run.session import Session
from perffs.run.threads.thread import Thread
from perffs.run.trap.observer import Observer
from perffs.run.trap.tracee import Tracee

_LEAVE_IT_OUT = (
    "name the programs to be counted with --executed-in, and the others keep their rates"
)
_EVEX = b"\x62"
_SANITIZER = re.compile(r"/lib[at]san\.so")


def runner_of(thread: Thread | None) -> EngineRunner | None:
    return thread.runner if thread and isinstance(thread.runner, EngineRunner) else None


class Executor(Observer):
    """Puts the engine under programs as they are executed. The machine hears of one exec only."""

    def __init__(self, session: Session, engine: Path) -> None:
        self.engine_fd = os.open(engine, os.O_RDONLY)
        self.sources = Sources(session.world.machine, session.system.drivers)
        self._session = session
        self._threads = session.threads.by_tid
        self._policy = Policy(session.system.options.executed_in)
        forces_libpfm = "LIBPFM_FORCE_PMU" in session.program.env
        self._processors = Processors(session.world, user_forces_libpfm=forces_libpfm)
        session.daemon.after_change.append(self._after_change)

    def close(self) -> None:
        self._session.daemon.after_change.remove(self._after_change)
        os.close(self.engine_fd)
        for pattern in self._policy.unmatched:
            self._session.family.warn(f"--executed-in {pattern} matched no program that was run")

    def _after_change(self) -> None:
        """A write to the tree may have changed any thread's events."""
        for runner in filter(None, map(runner_of, list(self._threads.values()))):
            runner.post_if_changed()

    def _is_engine(self, tid: int) -> bool:
        try:
            return os.path.samestat(procfs.access(os.stat, f"{tid}/exe"), os.fstat(self.engine_fd))
        except OSError:
            return False

    def take_over(self, thread: Thread, path: str) -> EngineRunner:
        runner = EngineRunner(thread, path, self.sources, self._processors, self._is_engine)
        thread.run_under(runner)
        return runner

    # Stops

    def at_exec(self, tracee: Tracee, former_tid: int) -> bool:
        if not (thread := self._threads.get(former_tid)):
            return False
        former = runner_of(thread)
        if former and former.awaits_engine:
            former.awaits_engine = False
            return True
        self._session.daemon.set_time()
        thread.credit()

        program = entry.Program.of(tracee)
        if former and self._is_engine(tracee.tid):  # it has executed /proc/self/exe
            program = program._replace(path=former.path)
        elif not self._policy.includes(program.path, program.execve_path, program.cwd):
            if former:
                thread.run_under(None)
            return False

        runner = self.take_over(thread, program.path)
        if obstacle := entry.obstacle_to(tracee, program):
            self._cannot_run(runner, obstacle)
            entry.turn_away(tracee)
        else:
            runner.awaits_engine = runner.is_loading = True
            entry.divert(tracee, program)
        return False

    def at_exit(self, tracee: Tracee) -> None:
        runner = runner_of(self._threads.get(tracee.tid))
        if not runner or tracee.tid != tracee.pid or not entry.has_failed(tracee):
            return
        if runner.is_loading:
            self._cannot_run(runner, "the engine could not load it")
        elif _SANITIZER.search(procfs.text(f"{tracee.tid}/maps")):
            self._cannot_run(runner, "its sanitizer needs the addresses that the engine has")

    def before_giving_way(self, tracee: Tracee) -> None:
        if runner_of(self._threads.get(tracee.tid)):
            self._session.family.warn(
                "a program under a debugger keeps its rates, since only a tracer can put the "
                "engine in at an exec"
            )

    # Telling the user

    def _cannot_run(self, runner: EngineRunner, cause: str) -> None:
        problem = f"--counts executed cannot run {runner.path}: {cause}"
        self._session.family.warn(f"{problem}; {_LEAVE_IT_OUT}")

    def gave_up(self, runner: EngineRunner) -> None:
        self._cannot_run(runner, "Valgrind gave up")

    def undecoded(self, runner: EngineRunner, address: int) -> None:
        code = memory.read_some(runner.thread.task.tid, address, 6)
        if code.startswith(entry.INT_80):
            what, remedy = "a 32-bit system call", "use the syscall instruction"
        else:
            what = "AVX-512" if code.startswith(_EVEX) else "that instruction"
            remedy = "build it for -march=x86-64-v3 or lower"
        self._session.family.warn(
            f"{runner.path} gets SIGILL at {address:#x} ({code.hex(' ')}), since Valgrind cannot "
            f"run {what}; {remedy}, or {_LEAVE_IT_OUT}"
        )


class Heirs(Observer):
    """A thread under the engine starts others that are. Comes after they have become tasks."""

    def __init__(self, session: Session, executor: Executor) -> None:
        self._threads = session.threads.by_tid
        self._executor = executor

    def at_fork(self, parent: Tracee, child: Tracee) -> None:
        runner, thread = runner_of(self._threads.get(parent.tid)), self._threads.get(child.tid)
        if runner and thread:
            self._executor.take_over(thread, runner.path).is_heir = True
