"""Files by path, below a box, an event or a task."""

import os
import posixpath
from pathlib import Path
from typing import Any

from perffs.client import spelling
from perffs.client.link import Link
from perffs.client.operation import operation
from perffs.client.spelling import TreePath
from perffs.text import decode

__tracebackhide__ = True


class Directory:
    def __init__(self, link: Link, place: str) -> None:
        self._link = link
        self._place = place

    @property
    def path(self) -> Path:
        """Where this is in the mount."""
        if self._link.daemon.mount is None:
            raise RuntimeError(f"this box has no path: {self._link.daemon.why_unmounted}")
        return Path(self._link.daemon.mount, self._place)

    async def _ask(self, verb: str, path: TreePath, *arguments: object) -> Any:
        mount, name = self._link.daemon.mount, os.fspath(path)
        if mount and Path(name).is_relative_to(mount):
            name = name.removeprefix(mount) or "/"
        return await self._link.ask(verb, posixpath.join(self._place, name), *arguments)

    async def _text(self, path: TreePath) -> str:
        return decode(await self._ask("read", path))

    async def _write(self, path: TreePath, value: object, append: bool = False) -> None:
        await self._ask("write", path, spelling.content(value), append)

    @operation
    async def read_text(self, path: TreePath) -> str:
        """A whole file."""
        return await self._text(path)

    @operation
    async def read_bytes(self, path: TreePath) -> bytes:
        """A whole file."""
        data: bytes = await self._ask("read", path)
        return data

    @operation
    async def write(self, path: TreePath, value: object, *, append: bool = False) -> None:
        """As `echo VALUE > PATH`, or `>>`. A list is written as lines."""
        await self._write(path, value, append)

    @operation
    async def listdir(self, path: TreePath = "") -> list[str]:
        """The names in a directory, sorted."""
        return sorted(await self._ask("listdir", path))
