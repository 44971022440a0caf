"""tasks/: a directory for each thread, and the `spawn` file."""

import errno
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from perffs import limits
from perffs.config import schema
from perffs.config.scenario import TaskSpec
from perffs.errors import PerfError, StartError, invalid, quoted
from perffs.text import (
    format_fixed,
    key_values,
    parse_fixed,
    parse_int,
    parse_pairs,
    parse_share,
    split_words,
)
from perffs.tree import task_ctl
from perffs.tree.kernel import Kernel
from perffs.tree.nodes import Dir, File, ListFile, Node, Scope, line, table_dir
from perffs.tree.task_ctl import Entry
from perffs.world.memory import parse_mapping
from perffs.world.observer import Observer
from perffs.world.s390_frames import Frames, Line, parse_line
from perffs.world.spawn import spawn, task_source
from perffs.world.task import Task, cgroup_path
from perffs.world.workload import GUEST_KERNEL, GUEST_USER, KERNEL, parse_stack, shares_of

_SHARES = {"kernel": KERNEL, "guest": GUEST_USER, "guest_kernel": GUEST_KERNEL}


class Rate(NamedTuple):
    source: str
    rate: int

    def __str__(self) -> str:
        return f"{self.source} {format_fixed(self.rate)}"


def _parse_rate(kernel: Kernel, text: str) -> Rate:
    """`cycles 2e9`, or `cycles=2e9`, with any spaces."""
    words = [word for word in split_words(text) if word != "="]
    if len(words) == 1 and "=" in words[0].rpartition("/")[2]:
        words = words[0].rsplit("=", 1)
    if len(words) != 2:
        raise invalid(f"{quoted(text)} must be an event and its rate, such as 'cycles 2e9'")
    event, rate = words[0].removesuffix("="), words[1].removeprefix("=")
    source = task_source(kernel.world, kernel.source_of, event)
    return Rate(source, parse_fixed(rate, f"the rate of {event}"))


def _rates(entry: Entry) -> ListFile:
    kernel, task = entry

    def apply(rates: Sequence[Rate], replace: bool) -> None:
        kernel.world.set_rates(task, ({} if replace else task.rates) | dict(rates))

    return ListFile(
        lambda: [Rate(*item) for item in task.rates.items()],
        lambda text: _parse_rate(kernel, text),
        apply,
    )


def _frames(entry: Entry) -> ListFile:
    world, task = entry.world, entry.task

    def lines() -> Sequence[Line]:
        return task.frames.lines if task.frames else ()

    def apply(added: Sequence[Line], replace: bool) -> None:
        wanted = [*(() if replace else lines()), *added]
        frames = Frames(world.machine.arch, world.symbols, wanted)
        world.catch_up(world.live_task(entry.simulated.tid).cpu)
        task.frames = frames if wanted else None
        task.bind(())

    return ListFile(lines, lambda text: parse_line(world.symbols, text), apply)


def _modes(entry: Entry) -> File:
    kernel, task = entry

    def show() -> str:
        return " ".join(f"{key}={format_fixed(task.shares[mode])}" for key, mode in _SHARES.items())

    def store(text: str) -> None:
        given = parse_pairs(split_words(text), _SHARES)
        shares = [
            parse_share(given[key], key) if key in given else task.shares[mode]
            for key, mode in _SHARES.items()
        ]
        kernel.world.set_shares(task, shares_of(*shares))

    return line(show, store)


def _status(entry: Entry) -> str:
    kernel, task = entry
    kernel.core.state.sync(task.cpu)
    return key_values(
        {
            "comm": task.comm,
            "state": "running" if task.running else task.state.value,
            "pid": task.pid,
            "tid": task.tid,
            "ppid": task.ppid,
            "uid": task.uid,
            "cpu": task.cpu.index,
            "cgroup": task.cgroup,
            "runtime": task.runtime.ns,
            "threads": len(task.threads),
            "memlock": task.memlock,
            "real": int(task.real),
        }
    )


def _set_cpu(entry: Entry, text: str) -> None:
    world, task = entry.world, entry.task
    cpu = world.online_cpu(parse_int(text, "cpu"))
    if task.pinned_by and cpu is not task.cpu:
        raise invalid(f"{task} is pinned to CPU {task.cpu.index} by {task.pinned_by}")
    world.migrate(task, cpu)


_FILES: dict[str, Callable[[Entry], Node]] = {
    "comm": lambda e: line(lambda: e.task.comm, lambda text: e.world.rename(e.simulated, text)),
    "maps": lambda e: ListFile(
        lambda: e.task.mappings,
        parse_mapping,
        lambda mappings, replace: e.world.map(e.simulated, mappings, replace=replace),
    ),
    "rates": _rates,
    "stacks": lambda e: ListFile(
        lambda: e.task.stacks,
        parse_stack,
        lambda stacks, replace: e.world.set_stacks(e.simulated, stacks, replace=replace),
    ),
    "modes": _modes,
    "cpu": lambda e: line(lambda: e.task.cpu.index, lambda text: _set_cpu(e, text)),
    "cgroup": lambda e: line(
        lambda: e.task.cgroup, lambda text: e.world.set_cgroup(e.task, cgroup_path(text))
    ),
    "status": lambda e: File(lambda: _status(e)),
    "ctl": lambda e: table_dir(task_ctl.FILES, e),
}


class _Scopes(Observer):
    """Tells a task's directory from that of a later task with the same id."""

    def __init__(self) -> None:
        self.of: dict[Task, Scope] = {}

    def reaped(self, task: Task) -> None:
        if scope := self.of.pop(task, None):
            scope.gone = True


def tasks_dir(kernel: Kernel) -> Dir:
    world, scopes = kernel.world, _Scopes()
    world.observers.append(scopes)
    files = _FILES | ({"frames": _frames} if world.machine.is_s390 else {})

    def find(name: str) -> Dir | None:
        task = world.tasks.get(int(name)) if name.isascii() and name.isdigit() else None
        if task is None or str(task.tid) != name:
            return None
        return table_dir(files, Entry(kernel, task), scopes.of.setdefault(task, Scope()))

    def make(name: str) -> None:
        tid = parse_int(name, "a task's name, which is its id,", 1, limits.PID)
        if str(tid) != name:
            raise invalid(f"name the task {tid}, in plain decimal")
        _spawn(kernel, {"pid": tid})

    def remove(name: str) -> None:
        world.reap(Entry(kernel, world.task(int(name))).simulated)

    return Dir(
        names=lambda: map(str, sorted(world.tasks)),
        find=find,
        mkdir=make,
        rmdir=remove,
        volatile=True,
    )


def _spawn(kernel: Kernel, table: dict[str, Any]) -> None:
    try:
        spawn(
            kernel.world,
            schema.convert(table, TaskSpec, "spawn"),
            kernel.source_of,
            "spawn",
            "task",
        )
    except StartError as error:
        cause = error.__context__
        code = cause.code if isinstance(cause, PerfError) else errno.EINVAL
        raise PerfError(code, str(error).removeprefix("spawn: ")) from None


def spawn_file(kernel: Kernel) -> File:
    """Takes a scenario's [[task]] table as one line of JSON."""

    def store(text: str) -> None:
        try:
            table = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode(text)
        except (msgspec.MsgspecError, RecursionError, ArithmeticError) as error:
            raise invalid(f"a task is one JSON object on a line: {error}") from None
        _spawn(kernel, table)

    return File(store=store)
