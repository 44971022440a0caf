"""perffs top"""

import contextlib
import errno
import math
import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Callable, Iterator
from pathlib import Path

import click
import msgspec

from perffs.errors import MOUNT_GONE, StartError
from perffs.report.overview import FILE_NAME, Overview

# By how many pages each key turns: with the letters go the arrows, Page Down and Page Up.
_PAGE_KEYS = {b" ": 1, b"\x1b[B": 1, b"\x1b[6~": 1, b"b": -1, b"\x1b[A": -1, b"\x1b[5~": -1}


def _pages_turned(typed: bytes) -> int:
    """Keys that are held down, or typed during a look, arrive several at a time."""
    return sum(pages * typed.count(key) for key, pages in _PAGE_KEYS.items())


def _interval(_context: object, _parameter: object, seconds: float) -> float:
    if math.isnan(seconds):  # which passes for being in any range
        raise click.BadParameter("nan is not a time")
    return seconds


def _look(directory: Path) -> Overview:
    return msgspec.json.decode((directory / FILE_NAME).read_bytes(), type=Overview)


def _first_look(directory: Path) -> Overview:
    try:
        return _look(directory)
    except (FileNotFoundError, NotADirectoryError, msgspec.MsgspecError):
        raise StartError(f"perffs is not mounted on {directory}") from None
    except OSError as error:
        raise StartError(f"{directory}: {error.strerror}") from None


@contextlib.contextmanager
def _keyboard() -> Iterator[Callable[[float], bytes | None]]:
    """Gives a function that waits so many seconds at most for keys. End of file gives None."""
    keys = [0] if os.isatty(0) else []

    def pause(seconds: float) -> bytes | None:
        if not select.select(keys, [], [], seconds)[0]:
            return b""
        return os.read(0, 1024) or None

    settings = termios.tcgetattr(0) if keys else None
    try:
        if keys:
            tty.setcbreak(0)
        yield pause
    finally:
        if settings:
            termios.tcsetattr(0, termios.TCSADRAIN, settings)


@click.command("top")
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path, readable=False))
@click.option("--once", is_flag=True, help="Print it once, whole. The default without a terminal.")
@click.option(
    "--interval",
    type=click.FloatRange(0.05, 3600),
    default=1.0,
    callback=_interval,
    metavar="SECONDS",
    help="Between looks. Default: 1.",
)
def command(directory: Path, once: bool, interval: float) -> None:
    """Watch a mount: who holds each counter, and why the other events wait.

    Looking changes nothing in the machine. Space and b turn the page, and q leaves.

    \b
    Examples:
      perffs top /tmp/perf
      perffs top --once /tmp/perf
    """
    from rich.console import Console, Group
    from rich.live import Live

    from perffs.cli.top_view import screen

    now, before = _first_look(directory), None
    if once or not sys.stdout.isatty():
        console = Console(width=None if sys.stdout.isatty() else 10_000)
        for line in screen(now, None, console.width, None).lines:
            console.print(line)
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the terminal is restored
    console = Console()
    with (
        contextlib.suppress(KeyboardInterrupt),
        _keyboard() as pause,
        Live(console=console, screen=True, auto_refresh=False) as live,
    ):
        page = 0
        while True:
            lines, pages = screen(now, before, console.width, console.height, page)
            live.update(Group(*lines), refresh=True)
            typed = pause(interval)
            if typed is None or b"q" in typed or typed == b"Q":  # F2 ends in Q too
                return
            page = max(0, min(page + _pages_turned(typed), pages - 1))
            try:
                now, before = _look(directory), now
            except OSError as error:
                if error.errno in (*MOUNT_GONE, errno.ENOENT):
                    raise StartError(f"{directory} has been unmounted") from None
                raise
