"""Open files: snapshots for reading, and the two ways in which writes are cut into lines."""

from __future__ import annotations

import errno
import select
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from perffs import limits
from perffs.errors import PerfError
from perffs.text import clean_lines, encode
from perffs.tree.nodes import Content, File, ListFile, Stream, Work, finish

if TYPE_CHECKING:
    from perffs.machine.files import Files, Ref

_BUFFER_BYTES = 4096
_LARGE_WRITE = 65536


def render(node: File | ListFile) -> Content:
    if isinstance(node, ListFile):
        return "".join(f"{item}\n" for item in node.items())
    return node.show() if callable(node.show) else node.show or ""


def whole(content: Content) -> bytes:
    if isinstance(content, str):
        return encode(content)
    return content if isinstance(content, bytes) else b"".join(content)


def fills_buffers(data: bytes) -> bool:
    """Such a write may have been cut wherever its writer's buffer ended."""
    return len(data) % _BUFFER_BYTES == 0


class Handle:
    is_half_done = False  # a request has begun to take effect, and has not finished
    interruptible = True  # a signal to its client may end a long request

    def __init__(self, files: Files, ref: Ref) -> None:
        self.files = files
        self.ref = ref

    def read(self, offset: int, size: int) -> bytes:
        raise NotImplementedError

    def write(self, data: bytes) -> Work:
        raise PerfError(errno.EBADF, f"{self.ref.path} is not open for writing")

    def write_at(self, offset: int, data: bytes) -> Work:
        """Where in a file of the tree a line is written makes no difference."""
        return self.write(data)

    def before_read(self, offset: int) -> Work | None:
        """Work that is to be done before a read at this offset."""
        return None

    def truncate(self) -> None:
        """As `>` asks. It means nothing to a file that is not a list."""

    def end_line(self) -> None:
        """The writer has finished, so a list can judge a last line that has no newline."""

    def poll(self, waiter: Callable[[], None] | None) -> int:
        return select.POLLIN | select.POLLOUT

    def close(self) -> Work:
        """Refusals here can show only in `error`."""
        return iter(())


class SnapshotHandle(Handle):
    """A read at offset 0 takes a new snapshot, so that no text tears."""

    node: File | ListFile

    def __init__(self, files: Files, ref: Ref, node: File | ListFile) -> None:
        super().__init__(files, ref)
        self.node = node
        # Worked out once, since a held descriptor may be read in a tight loop.
        self._file = node if isinstance(node, File) else File()
        self._show = self._file.show if callable(self._file.show) else partial(render, node)
        self._faults = files.tree.kernel.faults
        self._data: bytes | bytearray | None = None
        self._more: Iterator[bytes] = iter(())
        self._unended = b""

    def before_read(self, offset: int) -> Work | None:
        wait = self._file.before_show
        return wait() if wait and (offset == 0 or self._data is None) else None

    def read(self, offset: int, size: int) -> bytes:
        if offset == 0 or self._data is None:
            self._data = self._snapshot()
        return self._slice(offset, size)

    def _slice(self, offset: int, size: int) -> bytes:
        assert self._data is not None
        if isinstance(self._data, bytes):
            return self._data[offset : offset + size]
        while len(self._data) < offset + size and (piece := next(self._more, None)):
            self._data += piece
        return bytes(self._data[offset : offset + size])

    def _snapshot(self) -> bytes | bytearray:
        faults, matches = self._faults, self._faults.matches
        try:
            if self.ref.scope.gone and not self._file.lasting:
                self.ref.check_present()
            content = self._show()
        except PerfError as error:
            raise self.files.refused(self.ref, error) from None
        finally:
            if self._file.journal_reads or (faults.matches != matches and faults.involve("read")):
                self.files.journal.record("read", self.ref.path)
        if isinstance(content, bytes):
            return content
        if isinstance(content, str):
            return encode(content)
        self._more = content
        return bytearray()

    def _ended_lines(self, data: bytes, *, hold_last: bool) -> list[str]:
        data, self._unended = self._unended + data, b""
        if hold_last:
            cut = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            limits.check(len(data) - cut, limits.LINE_BYTES, "bytes in a line")
            data, rest = data[:cut], data[cut:]
            lines = clean_lines(data)
            self._unended = rest
            return lines
        return clean_lines(data)


class GrowingHandle(SnapshotHandle):
    """For `tail -f`. After a read that met the end, the next takes a new snapshot.

    Any other reader stops at that end, and so still sees one snapshot.
    """

    def __init__(self, files: Files, ref: Ref, node: File) -> None:
        super().__init__(files, ref, node)
        self._dropped = node.dropped or (lambda: 0)
        self.origin = self._dropped()  # what had left the front when offset 0 was the first byte
        self._snapshot_from = 0

    def _snapshot(self) -> bytes | bytearray:
        self._snapshot_from = self._dropped()
        return super()._snapshot()

    def before_read(self, offset: int) -> Work | None:
        return self._write_up_to(offset) if offset else None

    def _write_up_to(self, offset: int) -> Work:
        """`tail` seeks to the end of a text that may take seconds to write."""
        if self._data is None:
            self._data = self._snapshot()
        data, wanted = self._data, self.origin + offset - self._snapshot_from
        while isinstance(data, bytearray) and data is self._data and len(data) < wanted:
            if not (piece := next(self._more, None)):
                return
            data += piece
            yield

    def read(self, offset: int, size: int) -> bytes:
        if offset == 0 or self._data is None:
            self._data = self._snapshot()
        if self.origin + offset < self._snapshot_from:
            self.origin = self._snapshot_from - offset  # those bytes are gone, so skip them
        data = self._slice(self.origin + offset - self._snapshot_from, size)
        if not data:
            self._data = None
        return data


class RequestHandle(SnapshotHandle):
    """Each line runs inside the write, with or without its newline."""

    node: File
    _was_written = _had_text = False

    def write(self, data: bytes) -> Work:
        # More of a line is awaited only where a shell's buffer or the kernel may have cut it.
        cut = fills_buffers(data) or len(data) >= _LARGE_WRITE
        self._was_written = True
        self._had_text |= bool(data.strip())
        return self._run(data, hold_last=cut)

    def _run(self, data: bytes, *, hold_last: bool) -> Work:
        try:
            for line in self._ended_lines(data, hold_last=hold_last):
                yield from self._request(line)
                yield
        except PerfError as error:
            self._unended = b""
            raise self.files.refused(self.ref, error) from None

    def _request(self, line: str) -> Work:
        assert self.node.store is not None
        self.ref.check_present()
        if self.node.before_store:
            yield from self.node.before_store(line)
            self.ref.check_present()  # a timed step may have removed it meanwhile
        kernel = self.files.tree.kernel
        side_effects = kernel.side_effects
        try:
            work = self.node.store(line)
        except PerfError:
            if kernel.side_effects != side_effects:  # it stopped midway, or used up a fault
                self._record(line)
            raise
        self._record(line)
        self.is_half_done = True
        yield from work or ()
        self.is_half_done = False

    def _record(self, line: str) -> None:
        if self.node.journaled:
            self.files.journal.record("write", self.ref.path, line)

    def close(self) -> Work:
        if self._was_written and not self._had_text:
            reason = f"only blank lines were written to {self.ref.path}, so nothing was done"
            self.files.refused(self.ref, PerfError(errno.EINVAL, reason))
        return self._run(b"", hold_last=False)


class ListHandle(SnapshotHandle):
    """Whole lines apply as they arrive; a refusal puts back the list as it was."""

    node: ListFile
    interruptible = False  # that would leave half a line, and no write takes more than seconds

    def __init__(self, files: Files, ref: Ref, node: ListFile) -> None:
        super().__init__(files, ref, node)
        # Emptying waits for the first lines, so that a refusal of those changes nothing at all.
        self._replace = False
        self._before: list[object] | None = None
        self._refusal: PerfError | None = None

    def truncate(self) -> None:
        self._replace = True

    def write(self, data: bytes) -> Work:
        if self._refusal:
            raise self._refusal  # bash sends the later lines all the same
        return self._take(data, closing=False)

    def end_line(self) -> None:
        if self._unended:
            finish(self._take(b"", closing=True))

    def close(self) -> Work:
        if not self._refusal and (self._unended or self._replace):
            finish(self._take(b"", closing=True))
        return iter(())

    def _take(self, data: bytes, *, closing: bool) -> Work:
        """Others are answered while the lines are parsed. The list then changes in one step."""
        try:
            self.ref.check_present()
            lines, items = self._ended_lines(data, hold_last=not closing), []
            for line in lines:
                items.append(self.node.parse(line))
                yield
            self.ref.check_present()  # it may have been removed meanwhile
            if lines or (closing and self._replace):
                before = list(self.node.items()) if self._before is None else self._before
                self._apply(items, lines, self._replace)
                self._before, self._replace = before, False
        except PerfError as error:
            self._refusal = self.files.refused(self.ref, error)
            if self._before is not None and not self.ref.scope.gone:
                self._apply(self._before, [str(item) for item in self._before], True)
            raise self._refusal from None

    def _apply(self, items: list[object], lines: list[str], replace: bool) -> None:
        self.node.apply(items, replace)
        text = "".join(f"{line}\n" for line in lines)
        self.files.journal.record("write" if replace else "append", self.ref.path, text)


class StreamHandle(Handle):
    def __init__(self, files: Files, ref: Ref, node: Stream) -> None:
        super().__init__(files, ref)
        self._node = node
        self.stream = node.open(
            lambda n: files.journal.record("consume", node.journal_path, str(n))
        )

    def read(self, offset: int, size: int) -> bytes:
        return self.stream.read(size)

    def write(self, data: bytes) -> Work:
        assert self._node.store is not None
        kernel = self.files.tree.kernel
        side_effects = kernel.side_effects
        try:
            self.ref.check_present()
            self._node.store(data)
        except PerfError as error:
            raise self.files.refused(self.ref, error) from None
        finally:
            if kernel.side_effects != side_effects:
                self.files.journal.record("write", self._node.hex_path, data.hex())
        return iter(())

    def poll(self, waiter: Callable[[], None] | None) -> int:
        return self.stream.poll(waiter)

    def close(self) -> Work:
        self.stream.close()
        return iter(())
