"""A booted machine."""

import contextlib
import itertools
import operator
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path
from subprocess import Popen
from typing import TYPE_CHECKING, Any, Generic, Self, SupportsIndex, TypeVar, Unpack, cast

from perffs.client import programs, spelling
from perffs.client.directory import Directory
from perffs.client.event import AsyncEvent, BaseEvent, Event
from perffs.client.link import DaemonError, Link
from perffs.client.occupation import AsyncOccupation, BaseOccupation, Occupation
from perffs.client.operation import Awaited, Blocking, operation
from perffs.client.programs import Command, CompletedRun, ProgramOptions, RunOptions
from perffs.client.spelling import Duration, TreePath
from perffs.client.task import AsyncTask, BaseTask, Task
from perffs.client.values import Refusal
from perffs.host.channel import finished
from perffs.report.model import Report
from perffs.report.text import as_text, section
from perffs.text import decode, printable

__tracebackhide__ = True

if TYPE_CHECKING:
    import trio

E = TypeVar("E", bound=BaseEvent)
T = TypeVar("T", bound=BaseTask)
R = TypeVar("R", bound=BaseOccupation)

_REPORT_SECONDS = 5
_WHOLE_REPORT_SECONDS = 60
_REPORT_LINES = 50
_REPORT_PROGRAMS = 5


def _newest(lines: list[str]) -> list[str]:
    left_out = len(lines) - _REPORT_LINES
    return [f"({left_out} earlier)", *lines[left_out:]] if left_out > 0 else lines


class BaseBox(Directory, Generic[E, T, R]):
    _event: type[E]
    _task: type[T]
    _occupation: type[R]

    def __init__(self, link: Link, machine: str, report_file: str | None = None) -> None:
        super().__init__(link, "")
        self._report_file = report_file
        self._machine = machine
        self._serial = itertools.count(1)
        self._last_report: str | None = None

    def __repr__(self) -> str:
        where = f" on {self._link.daemon.mount}" if self._link.daemon.mount else ""
        return f"<{type(self).__name__} {self._machine}{where}>"

    @property
    def daemon_pid(self) -> int:
        """The process that holds the machine."""
        return self._link.daemon.pid

    @operation
    async def mkdir(self, path: TreePath) -> None:
        """Make a directory of the tree."""
        await self._ask("mkdir", path)

    @operation
    async def rmdir(self, path: TreePath) -> None:
        """Remove a directory of the tree."""
        await self._ask("rmdir", path)

    @operation
    async def now(self) -> int:
        """Simulated time, in nanoseconds."""
        return int(await self._text("clock/now"))

    @operation
    async def advance(self, duration: Duration) -> None:
        """Move a manual clock on: "32ms", a timedelta, or nanoseconds."""
        await self._write("clock/advance", spelling.word(duration).strip() or '""')

    @operation
    async def spawn(self, /, pid: int | None = None, **fields: object) -> T:
        """Start a simulated process. The keywords are those of a scenario's [[task]] table."""
        table = {key: value for key, value in {"pid": pid, **fields}.items() if value is not None}
        return self._task(self._link, await self._ask("start", "spawn", spelling.json_line(table)))

    def task(self, tid: SupportsIndex) -> T:
        """A task that exists already: a scenario's, or a real one."""
        return self._task(self._link, operator.index(tid))

    @operation
    async def tasks(self) -> list[T]:
        """Every thread, by id."""
        return [self.task(int(name)) for name in await self._ask("listdir", "tasks")]

    @operation
    async def open(self, event: str, /, *, name: str | None = None, **fields: object) -> E:
        """perf_event_open. `event` is in perf's syntax; the keywords are those of `open` files.

        A refusal leaves no directory behind.
        """
        request = f"{spelling.require_one_line(event)} {spelling.pairs(fields)}".strip() or '""'
        slot = await self._make_slot(name)
        try:
            await slot._write("open", request)
        except OSError:
            await slot._ask("rmdir", "")
            raise
        return slot

    async def _make_slot(self, name: str | None) -> E:
        while True:
            slot = self.event(f"e{next(self._serial)}" if name is None else name)
            try:
                await slot._ask("mkdir", "")
                return slot
            except FileExistsError:
                if name is not None:
                    raise

    def event(self, name: str) -> E:
        """An event that exists already, such as a program's `@PID.N`."""
        if name in ("", ".", "..") or "/" in name:
            raise ValueError(f"{name!r} cannot be the name of a directory under events/")
        return self._event(self._link, name)

    @operation
    async def events(self) -> list[E]:
        """Every directory under events/, oldest first."""
        return [self.event(name) for name in await self._ask("listdir", "events")]

    @operation
    async def sysctl(self, name: str, value: int) -> None:
        """Set a file of proc/sys/kernel, such as "perf_event_paranoid"."""
        await self._write(f"proc/sys/kernel/{name.removeprefix('kernel.')}", value)

    @operation
    async def set_online(self, cpu: int, online: bool) -> None:
        """Hotplug a CPU."""
        await self._write(f"sys/devices/system/cpu/cpu{cpu}/online", online)

    @operation
    async def fault(
        self,
        call: str,
        errno: int | str | None = None,
        *,
        pmu: str | None = None,
        if_: str | list[str] | None = None,
        skip: int | None = None,
        times: int | None = None,
    ) -> None:
        """Make a call fail: `skip` calls pass first, and then `times` of them fail, or all.

        `if_` holds the rule's conditions, as in "sample_period<128".
        """
        rule = {"call": call, "errno": errno, "pmu": pmu, "if": if_, "skip": skip, "times": times}
        await self._write("faults", spelling.pairs(rule), True)

    @operation
    async def occupy(
        self, cpu: int | Iterable[int] | None = None, counters: int | None = None
    ) -> R:
        """A rival pins that many counters, or all, on those CPUs, or all. A context manager."""
        rival = f"pinned {spelling.pairs({'cpu': cpu, 'counters': counters})}"
        await self._write("rivals", rival, True)
        return self._occupation(self._link, (await self._text("rivals")).splitlines()[-1])

    @operation
    async def wait_for_event(
        self,
        event: str | None = None,
        *,
        pid: SupportsIndex | None = None,
        mapped: bool = False,
        enabled: bool = False,
        skip: int = 0,
        timeout: float | None = 30,
    ) -> E:
        """The oldest open event of a program that fits, after `skip` of them, once there is one.

        `event` is its name in perf. `pid` opened it, or is measured by it. Raises TimeoutError
        after `timeout` real seconds.
        """
        if skip < 0:
            raise ValueError(f"skip cannot be {skip}")
        tid = None if pid is None else operator.index(pid)
        wanted = {"name": event, "pid": tid, "mapped": mapped, "enabled": enabled, "skip": skip}
        name = await self._link.ask("wait_for_event", wanted, spelling.seconds(timeout))
        if name is None:
            asked = spelling.pairs({key: value or None for key, value in wanted.items()})
            raise TimeoutError(f"in {timeout} s, no program opened such an event: {asked or 'any'}")
        return self.event(name)

    @operation
    async def reports(self) -> list[Report]:
        """One for each of its programs, oldest first. That of a running one is true so far."""
        return [report for _, report in await programs.reports(self._link)]

    @operation
    async def refusals(self) -> list[Refusal]:
        """What the machine has refused, to anyone, oldest first."""
        return [Refusal(*refusal) for refusal in await self._link.ask("refusals")]

    @operation
    async def report(self) -> str:
        """The refusals, the log and the latest programs, for people. It outlasts the box."""
        return self._last_report or await self._report()

    async def _report(self) -> str:
        try:
            refusals = await self._link.ask("refusals", seconds=_REPORT_SECONDS)
            log = await self._link.ask("read", "log", seconds=_REPORT_SECONDS)
            latest = await programs.reports(self._link, None, _REPORT_PROGRAMS, _REPORT_SECONDS)
        except DaemonError as error:
            return f"{error}\n"
        except TimeoutError:
            return f"the daemon, process {self.daemon_pid}, does not answer\n"
        sections = [
            section("refusals", _newest([str(Refusal(*refusal)) for refusal in refusals])),
            section("log", _newest(decode(log).splitlines())),
        ]
        for title, report in latest:
            if report.events:
                text = as_text(report, _REPORT_LINES)
                sections.append(f"program {printable(title)[:200]}\n{textwrap.indent(text, '  ')}")
        return "".join(sections)

    async def _close(self) -> None:
        try:
            self._last_report = self._last_report or await self._report()
            with contextlib.suppress(DaemonError):  # `report` tells of that
                await self._write_report_file()
        finally:
            await self._link.stop()

    async def _write_report_file(self) -> None:
        name, self._report_file = self._report_file, None
        if name is None:
            return
        content = await self._link.ask("whole_report", name, seconds=_WHOLE_REPORT_SECONDS)
        if name == "-":
            sys.stderr.write(content.decode())
        else:
            Path(name).write_bytes(content)


class Box(BaseBox[Event, Task, Occupation], Blocking):
    """A simulated machine in a daemon of its own. `perffs.boot` makes one."""

    _event = Event
    _task = Task
    _occupation = Occupation

    def run(self, args: Command, **options: Unpack[RunOptions]) -> CompletedRun:
        """Run an unmodified program on this machine, as `subprocess.run`."""
        run = programs.Run(options)
        program = finished(programs.start(self._link, programs.popen, args, run.options))
        return finished(programs.with_report(self._link, program.pid, run.finish(program)))

    def popen(self, args: Command, **options: Unpack[ProgramOptions]) -> "Popen[Any]":
        """Start an unmodified program on this machine, as `subprocess.Popen`."""
        program = finished(programs.start(self._link, programs.popen, args, dict(options)))
        return cast("Popen[Any]", program)

    def close(self) -> None:
        """End its programs, unmount it and stop its daemon. A second close does nothing."""
        finished(self._close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncBox(BaseBox[AsyncEvent, AsyncTask, AsyncOccupation], Awaited):
    """A `Box` for trio, whose methods are awaited. `perffs.boot_async` makes one."""

    _event = AsyncEvent
    _task = AsyncTask
    _occupation = AsyncOccupation

    async def run(self, args: Command, **options: Unpack[RunOptions]) -> CompletedRun:
        """As `Box.run`. Cancelling it kills the program."""
        import trio

        run = programs.Run(options)
        program = await programs.start(self._link, programs.popen, args, run.options)
        try:
            done = await trio.to_thread.run_sync(run.finish, program, abandon_on_cancel=True)
        except BaseException:
            program.kill()
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(program.wait)
            raise
        return await programs.with_report(self._link, program.pid, done)

    async def popen(self, args: Command, **options: Unpack[ProgramOptions]) -> "trio.Process":
        """Start an unmodified program on this machine, as `trio.lowlevel.open_process`."""
        import trio

        program = await programs.start(self._link, trio.lowlevel.open_process, args, dict(options))
        return cast("trio.Process", program)
