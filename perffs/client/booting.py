"""`perffs.boot` and `perffs.boot_async`."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Protocol, TypedDict, Unpack

from perffs.client import spelling
from perffs.client.box import AsyncBox, Box
from perffs.client.link import BlockingLink, Link, TrioLink
from perffs.client.spelling import Duration
from perffs.errors import StartError, did_you_mean
from perffs.host.channel import finished

__tracebackhide__ = True

File = str | os.PathLike[str]


class BootOptions(TypedDict, total=False):
    cpus: int | None
    scenario: File
    clock: Literal["manual", "realtime"]
    step: Duration | None
    rates: Mapping[str, float | str]
    set: Mapping[str, object]
    kernel: str
    byte_order: Literal["little", "big"]
    seed: int
    counters: int | None
    paranoid: int | None
    offline: str | int | Iterable[int] | None
    watchdog: bool | None
    tracepoints: bool
    counts: Literal["rates", "executed"]
    executed_in: File | Iterable[File]
    host_events: bool
    report: File | None
    mount: bool | File | None


class Boot(Protocol):
    """The type of `perffs.boot`, and of the `perffs_boot` fixture."""

    def __call__(self, machine: File | None = None, **options: Unpack[BootOptions]) -> Box: ...


def _file(value: object) -> object:
    """A Path is never the name of something built in."""
    return os.path.abspath(value) if isinstance(value, os.PathLike) else value


def _assignments(given: dict[str, Any], name: str, example: str) -> list[str]:
    table = given.pop(name, {})
    if not isinstance(table, Mapping):
        raise TypeError(f"{name} must be a mapping, as in {name}={example}")
    return [f"{key}={os.fsdecode(spelling.content(value))}" for key, value in table.items()]


def _request(
    machine: File | None, options: BootOptions
) -> tuple[dict[str, Any], str | bool | None]:
    """The options as the command line would give them, and where to mount."""
    known = BootOptions.__annotations__
    if unknown := options.keys() - known.keys():
        name = min(unknown)
        raise TypeError(f"there is no option {name!r}{did_you_mean(name, known)}")
    given = {"machine": machine, "scenario": "idle", "clock": "manual", **options}
    given = {name: _file(value) for name, value in given.items() if value is not None}
    given.pop("report", None)  # the box itself writes that
    if "step" in given:
        if given["clock"] == "realtime":
            raise StartError("step is a manual clock, so it cannot go with clock='realtime'")
        given["step"] = spelling.word(given["step"])
    if "offline" in given:
        given["offline"] = spelling.word(given["offline"])
    if (patterns := options.get("executed_in")) is not None:
        several = [patterns] if isinstance(patterns, str | os.PathLike) else patterns
        given["executed_in"] = [os.fspath(pattern) for pattern in several]
    given["rate"] = _assignments(given, "rates", "{'cycles': 1e9}")
    given["set"] = _assignments(given, "set", "{'proc/sys/kernel/nmi_watchdog': 1}")
    given.pop("mount", None)
    mount = _file(options.get("mount", True))  # unlike the others, its None is not the default
    if not isinstance(mount, bool | str | None):
        raise TypeError(f"mount must be True, False, None or a directory, not {mount!r}")
    for name, value in given.items():
        if type(value) not in (str, int, float, bool, list):
            raise TypeError(f"{name} cannot be {value!r}")
    return given, mount


def machines() -> list[str]:
    """The names of the built-in machines, to parametrize a test over."""
    from perffs.config.machine import builtin_names

    return builtin_names()


def _title(options: dict[str, Any]) -> str:
    """What to call the box: its machine, or else the scenario file, which may name one."""
    scenario = options["scenario"]
    return str(options.get("machine", "generic" if scenario in ("idle", "demo") else scenario))


def _report_file(file: File | None) -> str | None:
    """It is made now, so that a wrong name fails before the work and not after."""
    if file is None:
        return None
    if file == "-":
        return "-"
    try:
        Path(file).write_bytes(b"")
    except OSError as error:
        raise StartError(f"cannot write the report to {file}: {error.strerror}") from None
    return os.path.abspath(file)


async def _start(
    link_class: type[Link], machine: File | None, options: BootOptions
) -> tuple[Link, str, str | None]:
    """The arguments of a box."""
    given, mount = _request(machine, options)
    report_file, link = _report_file(options.get("report")), link_class()
    await link.boot(given, mount)
    if report_file:
        await link.ask("record_all", _title(given), report_file)
    return link, _title(given), report_file


def boot(machine: File | None = None, **options: Unpack[BootOptions]) -> Box:
    """Start a machine, with a manual clock and no tasks unless the options say otherwise.

    The options are those of `perffs mount`. `mount` is True for a temporary directory, a
    directory of your choice, False, or None to mount only if the host can. Close the box, or use
    it in a `with` statement.
    """
    return Box(*finished(_start(BlockingLink, machine, options)))


@contextlib.asynccontextmanager
async def boot_async(
    machine: File | None = None, **options: Unpack[BootOptions]
) -> AsyncIterator[AsyncBox]:
    """`boot` for trio: `async with perffs.boot_async() as box`."""
    box = AsyncBox(*await _start(TrioLink, machine, options))
    try:
        yield box
    finally:
        await box._close()
