"""The kernel's log."""

from collections import deque

from perffs import limits
from perffs.text import one_line


class Log:
    """The newest lines."""

    def __init__(self) -> None:
        self.dropped = 0  # the bytes of older lines, by which a follower keeps its place
        self._lines: deque[bytes] = deque()

    def append(self, line: str) -> None:
        self._lines.append(f"{one_line(line)}\n".encode())
        if len(self._lines) > limits.LOG_LINES:
            self.dropped += len(self._lines.popleft())

    def content(self) -> bytes:
        return b"".join(self._lines)
