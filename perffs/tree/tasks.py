"""tasks/: a directory for each thread, and the `spawn` file."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from perffs import limits
from perffs.config import schema
from perffs.config.scenario import TaskSpec
from perffs.errors import BadSetting, PerfError, invalid, quoted
from perffs.text import (
    format_fixed,
    key_values,
    parse_fixed,
    parse_int,
    parse_pairs,
    parse_share,
    plain_number,
    split_words,
)
from perffs.tree import task_ctl
from perffs.tree.nodes import Dir, File, ListFile, Node, Scope, Work, line, table_dir
from perffs.tree.task_ctl import Entry
from perffs.tree.tree import Tree
from perffs.world.accesses import parse_access
from perffs.world.branches import parse_branch
from perffs.world.memory import parse_mapping
from perffs.world.observer import Observer
from perffs.world.s390_frames import Frames, Line, parse_line
from perffs.world.spawn import spawn, task_source
from perffs.world.stacks import parse_stack
from perffs.world.task import Task, cgroup_path
from perffs.world.workload import GUEST_KERNEL, GUEST_USER, KERNEL, shares_of

_SHARES = {"kernel": KERNEL, "guest": GUEST_USER, "guest_kernel": GUEST_KERNEL}


class Rate(NamedTuple):
    source: str
    rate: int

    def __str__(self) -> str:
        return f"{self.source} {format_fixed(self.rate)}"


def _parse_rate(tree: Tree, text: str) -> Rate:
    """`cycles 2e9`, or `cycles=2e9`, with any spaces."""
    words = [word for word in split_words(text) if word != "="]
    if len(words) == 1 and "=" in words[0].rpartition("/")[2]:
        words = words[0].rsplit("=", 1)
    if len(words) != 2:
        raise invalid(f"{quoted(text)} must be an event and its rate, such as 'cycles 2e9'")
    event, rate = words[0].removesuffix("="), words[1].removeprefix("=")
    source = task_source(tree.world, tree.source_of, event)
    return Rate(source, parse_fixed(rate, f"the rate of {event}"))


def _rates(entry: Entry) -> ListFile:
    tree, task = entry

    def apply(rates: Sequence[Rate], replace: bool) -> None:
        last = dict(rates)
        for dropped in rates:
            if dropped.rate != last[dropped.source]:
                tree.world.log(f"{task}: a later line of one write replaces the rate {dropped}")
        tree.world.set_rates(task, ({} if replace else task.model.rates) | last)

    return ListFile(
        lambda: [Rate(*item) for item in task.model.rates.items()],
        lambda text: _parse_rate(tree, text),
        apply,
    )


def _frames(entry: Entry) -> ListFile:
    world, task = entry.world, entry.task

    def lines() -> Sequence[Line]:
        return task.model.frames.lines if task.model.frames else ()

    def apply(added: Sequence[Line], replace: bool) -> None:
        earlier = None if replace else task.model.frames
        frames = Frames(world.machine.architecture, world.symbols, added, earlier)
        world.set_frames(entry.simulated, frames if frames.lines else None)

    return ListFile(lines, lambda text: parse_line(world.symbols, text), apply)


def _modes(entry: Entry) -> File:
    tree, task = entry

    def show() -> str:
        shares = task.model.shares
        return " ".join(f"{key}={format_fixed(shares[mode])}" for key, mode in _SHARES.items())

    def store(text: str) -> None:
        given = parse_pairs(split_words(text), _SHARES)
        shares = [
            parse_share(given[key], key) if key in given else task.model.shares[mode]
            for key, mode in _SHARES.items()
        ]
        tree.world.set_shares(task, shares_of(*shares))

    return line(show, store)


def _status(entry: Entry) -> str:
    tree, task = entry
    running, runtime = tree.kernel.task_status(task)
    return key_values(
        {
            "comm": task.comm,
            "state": "running" if running else task.state.value,
            "pid": task.pid,
            "tid": task.tid,
            "ppid": task.ppid,
            "uid": task.uid,
            "cpu": task.cpu.index,
            "cgroup": task.cgroup,
            "runtime": runtime,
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
        lambda: e.task.model.stacks,
        parse_stack,
        lambda stacks, replace: e.world.set_stacks(e.simulated, stacks, replace=replace),
    ),
    "branches": lambda e: ListFile(
        lambda: e.task.model.branches,
        parse_branch,
        lambda lines, replace: e.world.set_branches(e.simulated, lines, replace=replace),
    ),
    "accesses": lambda e: ListFile(
        lambda: e.task.model.accesses,
        parse_access,
        lambda lines, replace: e.world.set_accesses(e.simulated, lines, replace=replace),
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


def tasks_dir(tree: Tree) -> Dir:
    world, scopes = tree.world, _Scopes()
    world.observers.append(scopes)
    files = _FILES | ({"frames": _frames} if world.machine.is_s390 else {})

    def find(name: str) -> Dir | None:
        task = world.tasks.get(plain_number(name))
        if task is None:
            return None
        return table_dir(files, Entry(tree, task), scopes.of.setdefault(task, Scope()))

    def make(name: str) -> None:
        tid = parse_int(name, "a task's name, which is its id,", 1, limits.PID)
        if str(tid) != name:
            raise invalid(f"name the task {tid}, in plain decimal")
        _spawn(tree, {"pid": tid})

    def simulated(name: str) -> Task:
        return Entry(tree, world.task(int(name))).simulated

    def wait(name: str) -> Work:
        if tree.step:
            yield from tree.step.before_exit([simulated(name)])

    return Dir(
        names=lambda: map(str, sorted(world.tasks)),
        find=find,
        mkdir=make,
        rmdir=lambda name: world.reap(simulated(name)),
        before_rmdir=wait,
        volatile=True,
    )


def _spawn(tree: Tree, table: dict[str, Any]) -> None:
    try:
        spec = schema.convert(table, TaskSpec, "spawn")
        spawn(tree.world, spec, tree.source_of, "spawn", "task")
    except BadSetting as error:
        raise PerfError(error.code, error.detail) from None


def spawn_file(tree: Tree) -> File:
    """Takes a scenario's [[task]] table as one line of JSON."""

    def store(text: str) -> None:
        try:
            table = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode(text)
        except (msgspec.MsgspecError, RecursionError, ArithmeticError) as error:
            raise invalid(f"a task is one JSON object on a line: {error}") from None
        _spawn(tree, table)

    return File(store=store)
