"""A task's directory."""

from collections.abc import Mapping
from typing import Generic, TypeVar, cast

from perffs.client import spelling
from perffs.client.directory import Directory
from perffs.client.link import Link
from perffs.client.operation import Awaited, Blocking, operation
from perffs.client.spelling import Duration, TreePath
from perffs.client.values import TaskStatus

__tracebackhide__ = True

T = TypeVar("T")
_ANY_ID = 1  # to ctl/fork and ctl/clone


class BaseTask(Directory):
    def __init__(self, link: Link, tid: int) -> None:
        super().__init__(link, f"tasks/{tid}")
        self.tid = tid

    def __index__(self) -> int:
        return self.tid

    def __str__(self) -> str:
        """Its id, so that a task can be the value of `pid=`."""
        return str(self.tid)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.tid}>"

    @operation
    async def status(self) -> TaskStatus:
        """Its name, state, ids, CPU and running time."""
        return TaskStatus._parse(await self._text("status"))

    @operation
    async def set_rates(self, rates: Mapping[str, float | str]) -> None:
        """Change these rates, each per second on the CPU, and keep the others."""
        await self._write("rates", [f"{event} {rate}" for event, rate in rates.items()], True)

    @operation
    async def migrate(self, cpu: int) -> None:
        """Move it to that CPU."""
        await self._write("cpu", cpu)

    @operation
    async def exec(self, path: TreePath, *, comm: str | None = None) -> None:
        """Make it run another simulated program."""
        await self._write("ctl/exec", spelling.pairs({"path": path, "comm": comm}))

    @operation
    async def mmap(self, mapping: str) -> None:
        """Add a mapping, given as a line of /proc/PID/maps."""
        await self._write("ctl/mmap", mapping)

    @operation
    async def sleep(self, duration: Duration | None = None) -> None:
        """Take it off its CPU for that much simulated time, or until `wake`."""
        if duration is None:
            await self._write("ctl/sleep", 1)
        elif duration in (1, "1"):  # to the file, a bare 1 means "until woken"
            await self._write("ctl/sleep", "1ns")
        else:
            await self._write("ctl/sleep", spelling.word(duration))

    @operation
    async def wake(self) -> None:
        """End its sleep."""
        await self._write("ctl/wake", 1)

    @operation
    async def exit(self) -> None:
        """Leave a zombie."""
        await self._write("ctl/exit", 1)

    @operation
    async def reap(self) -> None:
        """Make it exit if need be, and remove it."""
        await self._ask("rmdir", "")


class _Parent(BaseTask, Generic[T]):
    async def _start(self, call: str, tid: int | None, cpu: int | None, comm: str | None) -> T:
        wanted = _ANY_ID if tid is None else tid
        request = spelling.pairs({"tid": wanted, "cpu": cpu, "comm": comm})
        child = await self._ask("start", f"ctl/{call}", spelling.content(request))
        return cast(T, type(self)(self._link, child))

    @operation
    async def fork(
        self, pid: int | None = None, *, cpu: int | None = None, comm: str | None = None
    ) -> T:
        """Start a child process, by default with the next free id."""
        return await self._start("fork", pid, cpu, comm)

    @operation
    async def clone(
        self, tid: int | None = None, *, cpu: int | None = None, comm: str | None = None
    ) -> T:
        """Start a thread, by default with the next free id."""
        return await self._start("clone", tid, cpu, comm)


class Task(_Parent["Task"], Blocking):
    """A thread of a `Box`."""


class AsyncTask(_Parent["AsyncTask"], Awaited):
    """A thread of an `AsyncBox`."""
