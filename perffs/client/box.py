"""A booted machine."""

import itertools
import operator
from subprocess import CompletedProcess, Popen
from typing import TYPE_CHECKING, Any, Generic, Self, SupportsIndex, TypeVar, Unpack, cast

from perffs.client import programs, spelling
from perffs.client.directory import Directory
from perffs.client.event import AsyncEvent, BaseEvent, Event
from perffs.client.link import DaemonError, Link
from perffs.client.operation import Awaited, Blocking, operation
from perffs.client.programs import Command, ProgramOptions, RunOptions
from perffs.client.spelling import Duration, TreePath
from perffs.client.task import AsyncTask, BaseTask, Task
from perffs.client.values import Refusal
from perffs.host.channel import finished
from perffs.text import decode

__tracebackhide__ = True

if TYPE_CHECKING:
    import trio

E = TypeVar("E", bound=BaseEvent)
T = TypeVar("T", bound=BaseTask)

_REPORT_SECONDS = 5
_REPORT_LINES = 50


def _section(title: str, lines: list[str]) -> str:
    left_out = len(lines) - _REPORT_LINES
    if left_out > 0:
        lines = [f"({left_out} earlier)", *lines[left_out:]]
    if not lines:
        return f"{title}: none\n"
    return f"{title}:\n" + "".join(f"  {line}\n" for line in lines)


class BaseBox(Directory, Generic[E, T]):
    _event: type[E]
    _task: type[T]

    def __init__(self, link: Link, machine: str) -> None:
        super().__init__(link, "")
        self._machine = machine
        self._serial = itertools.count(1)
        self._last_report: str | None = None

    def __repr__(self) -> str:
        where = f" on {self._link.daemon.mount}" if self._link.daemon.mount else ""
        return f"<{type(self).__name__} {self._machine}{where}>"

    @property
    def daemon_pid(self) -> int:
        """The process that holds the machine."""
        return self._link.daemon.process.pid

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
        request = f"{spelling.one_line(event)} {spelling.pairs(fields)}".strip() or '""'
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
        skip: int | None = None,
        times: int | None = None,
    ) -> None:
        """Make a call fail: `skip` calls pass first, and then `times` of them fail, or all."""
        rule = {"call": call, "errno": errno, "pmu": pmu, "skip": skip, "times": times}
        await self._write("faults", spelling.pairs(rule), True)

    @operation
    async def refusals(self) -> list[Refusal]:
        """What the machine has refused, to anyone, oldest first."""
        return [Refusal(*refusal) for refusal in await self._link.ask("refusals")]

    @operation
    async def report(self) -> str:
        """The refusals and the log, for people. It outlasts the box."""
        return self._last_report or await self._report()

    async def _report(self) -> str:
        try:
            refusals = await self._link.ask("refusals", seconds=_REPORT_SECONDS)
            log = await self._link.ask("read", "log", seconds=_REPORT_SECONDS)
        except DaemonError as error:
            return f"{error}\n"
        except TimeoutError:
            return f"the daemon, process {self.daemon_pid}, does not answer\n"
        lines = [str(Refusal(*refusal)) for refusal in refusals]
        return _section("refusals", lines) + _section("log", decode(log).splitlines())

    async def _close(self) -> None:
        try:
            self._last_report = self._last_report or await self._report()
        finally:
            await self._link.stop()


class Box(BaseBox[Event, Task], Blocking):
    """A simulated machine in a daemon of its own. `perffs.boot` makes one."""

    _event = Event
    _task = Task

    def run(self, args: Command, **options: Unpack[RunOptions]) -> "CompletedProcess[Any]":
        """Run an unmodified program on this machine, as `subprocess.run`."""
        run = programs.Run(options)
        return run.finish(finished(programs.start(self._link, programs.popen, args, run.options)))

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


class AsyncBox(BaseBox[AsyncEvent, AsyncTask], Awaited):
    """A `Box` for trio, whose methods are awaited. `perffs.boot_async` makes one."""

    _event = AsyncEvent
    _task = AsyncTask

    async def run(self, args: Command, **options: Unpack[RunOptions]) -> "CompletedProcess[Any]":
        """As `Box.run`. Cancelling it kills the program."""
        import trio

        run = programs.Run(options)
        program = await programs.start(self._link, programs.popen, args, run.options)
        try:
            return await trio.to_thread.run_sync(run.finish, program, abandon_on_cancel=True)
        except BaseException:
            program.kill()
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(program.wait)
            raise

    async def popen(self, args: Command, **options: Unpack[ProgramOptions]) -> "trio.Process":
        """Start an unmodified program on this machine, as `trio.lowlevel.open_process`."""
        import trio

        program = await programs.start(self._link, trio.lowlevel.open_process, args, dict(options))
        return cast("trio.Process", program)
