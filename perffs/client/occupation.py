"""A rival's hold on the counters, for the length of a `with` statement."""

from typing import Self

from perffs.client.directory import Directory
from perffs.client.link import Link
from perffs.client.operation import Awaited, Blocking, operation

__tracebackhide__ = True


class BaseOccupation(Directory):
    def __init__(self, link: Link, line: str) -> None:
        """`line` is the rival's in the `rivals` file, as that file prints it."""
        super().__init__(link, "")
        self._line: str | None = line

    @operation
    async def release(self) -> None:
        """Give the counters back. A second release does nothing."""
        line, self._line = self._line, None
        if line is None or self._link.daemon.stopped:
            return
        lines = (await self._text("rivals")).splitlines()
        if line in lines:
            lines.remove(line)
            await self._write("rivals", lines)


class Occupation(BaseOccupation, Blocking):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class AsyncOccupation(BaseOccupation, Awaited):
    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        import trio

        with trio.CancelScope(shield=True):
            await self.release()
