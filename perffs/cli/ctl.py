"""perffs ctl"""

import errno
import os
import socket
import sys
from typing import Any

import click

from perffs.errors import PerfError, StartError
from perffs.host import channel, syscalls
from perffs.text import encode


def _ask(*request: object) -> Any:
    try:
        fd = syscalls.syscall("ioctl", -1, channel.CONNECT_REQUEST, 0)
    except OSError as error:
        if error.errno != errno.EBADF:
            raise
        raise StartError("ctl works only inside perffs run; on a mount, use cat and echo") from None
    with socket.socket(fileno=fd) as connection:
        channel.send_now(connection, request)
        kind, *details = channel.receive_now(connection)
    if kind != "done":
        raise PerfError(*details)
    return details[0]


def _show(path: str) -> bytes:
    try:
        return bytes(_ask("read", path))
    except PerfError as error:
        if error.code != errno.EISDIR:
            raise
    return encode("".join(f"{name}\n" for name in _ask("listdir", path)))


@click.command("ctl", context_settings={"allow_interspersed_args": False})
@click.option("-a", "--append", is_flag=True, help="Add to a list, as >> would.")
@click.option("--mkdir", "verb", flag_value="mkdir", help="Make the directory PATH.")
@click.option("--rmdir", "verb", flag_value="rmdir", help="Remove the directory PATH.")
@click.argument("path")
@click.argument("words", metavar="[VALUE]...", nargs=-1)
def command(append: bool, verb: str | None, path: str, words: tuple[str, ...]) -> None:
    """Inside perffs run: read or write a file of the tree. Needs no FUSE.

    With no VALUE it prints the file, or lists the directory. A VALUE of - is standard input.

    \b
    Examples:
      perffs ctl clock/advance 30ms
      perffs ctl tasks/$$/cpu 20
      perffs ctl hw/cpu/counters
    """
    if verb and (words or append):
        raise click.UsageError(f"--{verb} takes only a PATH")
    if append and not words:
        raise click.UsageError("--append needs a VALUE")
    if verb:
        _ask(verb, path)
    elif words:
        data = sys.stdin.buffer.read() if words == ("-",) else os.fsencode(" ".join(words))
        _ask("write", path, data, append)
    else:
        click.echo(_show(path), nl=False)
