"""Mounts to measure, and what their daemons cost."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

PERFFS = [sys.executable, "-m", "perffs"]


class Tree:
    def __init__(self, path: Path, pid: int) -> None:
        self.path, self.pid = path, pid

    def write(self, path: str, text: str) -> None:
        fd = os.open(self.path / path, os.O_WRONLY)
        try:
            os.write(fd, text.encode())
        finally:
            os.close(fd)

    def open(self, name: str, request: str) -> Path:
        os.mkdir(self.path / "events" / name)
        self.write(f"events/{name}/open", request)
        return self.path / "events" / name

    def megabytes(self, field: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6

    def cpu_seconds(self) -> float:
        threads = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))


@contextlib.contextmanager
def served(command: list[str]) -> Iterator[Tree]:
    """The command takes its mount point last, and says one line when it is ready."""
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen([*command, directory], stderr=subprocess.PIPE) as daemon,
    ):
        try:
            said = daemon.stderr.readline()
            if b"mounted" not in said:
                sys.exit(said.decode())
            yield Tree(Path(directory), daemon.pid)
        finally:
            daemon.terminate()


def mounted(*flags: object) -> contextlib.AbstractContextManager[Tree]:
    return served([*PERFFS, "mount", "--foreground", *map(str, flags)])
