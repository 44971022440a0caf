"""An event's directory."""

import errno
from collections.abc import Iterable
from typing import Self

from perffs import records
from perffs.client import spelling
from perffs.client.directory import Directory
from perffs.client.link import Link
from perffs.client.operation import Awaited, Blocking, operation
from perffs.client.task import BaseTask
from perffs.client.values import EventStatus, Reading
from perffs.records import Record, Sample

__tracebackhide__ = True


class BaseEvent(Directory):
    def __init__(self, link: Link, name: str) -> None:
        super().__init__(link, f"events/{name}")
        self.name = name
        self._closed = False

    def __str__(self) -> str:
        """Its name, so that an event can be the value of `group=` or `output=`."""
        return self.name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    async def _records(self, path: str) -> list[Record]:
        return [records.parse(line) for line in (await self._ask("read", path)).splitlines()]

    @operation
    async def read(self) -> Reading:
        """Its value and times, whatever its `read_format`."""
        return Reading(*map(int, (await self._opened("count")).split()))

    @operation
    async def truth(self) -> int:
        """What it would have counted had it never lacked a counter."""
        return int(await self._opened("truth"))

    @operation
    async def id(self) -> int:
        """PERF_EVENT_IOC_ID"""
        return int(await self._opened("id"))

    async def _opened(self, path: str) -> str:
        if text := await self._text(path):
            return text
        raise OSError(errno.EBADF, f"no event is open in {self.name}")

    @operation
    async def status(self) -> EventStatus:
        """Its state and its ring's, and why it is not counting."""
        return EventStatus._parse(await self._text("status"))

    @operation
    async def attr(self) -> dict[str, int | str]:
        """Its perf_event_attr, by field name."""
        return spelling.parse_key_values(await self._opened("attr"))

    @operation
    async def records(self) -> list[Record]:
        """The unread records. Consumes nothing."""
        return await self._records("records")

    @operation
    async def samples(self) -> list[Sample]:
        """The unread records that are samples. Consumes nothing."""
        return [record for record in await self._records("records") if isinstance(record, Sample)]

    @operation
    async def drain(self) -> list[Record]:
        """Consume the unread records. `read_bytes("ring")` does so as ABI bytes."""
        return await self._records(f"/.rings/{self.name}/json")

    @operation
    async def poll(self, timeout: float | None = None) -> int:
        """Wait for a wake-up, as poll(2): POLLIN, POLLHUP, or 0 after `timeout` real seconds."""
        return int(await self._ask("poll", "ring", spelling.seconds(timeout)))

    @operation
    async def wait_drained(self, timeout: float | None = 30) -> None:
        """Wait until its reader has emptied its ring. TimeoutError after that many real seconds."""
        if not await self._link.ask("wait_drained", self.name, spelling.seconds(timeout)):
            status = EventStatus._parse(await self._text("status"))
            where = f"head is {status.head}, and tail {status.tail}"
            raise TimeoutError(f"in {timeout} s, the ring of {self.name} was not emptied: {where}")

    @operation
    async def straddle(self) -> None:
        """Make the next record cross the end of the ring.

        A program is given filler to read up to there, so `wait_drained` should follow.
        """
        await self._write("ctl/straddle", 1)

    @operation
    async def inject(self, /, type: str | int, **fields: object) -> None:
        """Put a record in the ring."""
        await self._write("inject", spelling.json_line({"type": type, **fields}))

    @operation
    async def trace(self, data: bytes) -> None:
        """Put these bytes in the AUX area. `read_bytes("aux")` consumes what it holds."""
        await self._ask("write", "aux", bytes(memoryview(data)), False)

    @operation
    async def enable(self, *, group: bool = False) -> None:
        """PERF_EVENT_IOC_ENABLE"""
        await self._write("ctl/enable", "group" if group else 1)

    @operation
    async def disable(self, *, group: bool = False) -> None:
        """PERF_EVENT_IOC_DISABLE"""
        await self._write("ctl/disable", "group" if group else 1)

    @operation
    async def reset(self, *, group: bool = False) -> None:
        """PERF_EVENT_IOC_RESET"""
        await self._write("ctl/reset", "group" if group else 1)

    @operation
    async def refresh(self, overflows: int) -> None:
        """PERF_EVENT_IOC_REFRESH"""
        await self._write("ctl/refresh", overflows)

    @operation
    async def set_period(self, period: int) -> None:
        """PERF_EVENT_IOC_PERIOD"""
        await self._write("ctl/period", period)

    @operation
    async def set_output(self, target: "BaseEvent | str | None") -> None:
        """PERF_EVENT_IOC_SET_OUTPUT. None ends the redirection."""
        await self._write("ctl/set_output", -1 if target is None else target)

    @operation
    async def pause_output(self, paused: bool = True) -> None:
        """PERF_EVENT_IOC_PAUSE_OUTPUT"""
        await self._write("ctl/pause_output", paused)

    @operation
    async def set_filter(self, expression: str) -> None:
        """PERF_EVENT_IOC_SET_FILTER"""
        await self._write("ctl/filter", spelling.require_one_line(expression))

    @operation
    async def emit_sideband(
        self,
        pid: int | BaseTask,
        flags: str | int | Iterable[str] = "all",
        *,
        caller: int | BaseTask | None = None,
        cpu: int | None = None,
        uid: int | None = None,
    ) -> None:
        """Write the records that describe a task which is already running."""
        fields = {"pid": pid, "flags": flags, "caller": caller, "cpu": cpu, "uid": uid}
        await self._write("ctl/emit_sideband", spelling.pairs(fields))

    @operation
    async def close(self) -> None:
        """Close the event and remove its directory. A second close does nothing."""
        if not (self._closed or self._link.daemon.stopped):
            await self._ask("rmdir", "")
            self._closed = True


class Event(BaseEvent, Blocking):
    """An event of a `Box`. As a context manager, it closes at the end."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncEvent(BaseEvent, Awaited):
    """An event of an `AsyncBox`."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        import trio

        with trio.CancelScope(shield=True):
            await self.close()
