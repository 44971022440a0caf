"""tasks/TID/ctl: the system calls that a task can be made to do."""

import errno
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from perffs import limits
from perffs.abi.constants import NAMESPACES
from perffs.errors import PerfError, invalid, quoted, unknown
from perffs.text import parse_duration, parse_int, parse_pairs, split_words
from perffs.tree.nodes import File, Node, Work
from perffs.tree.tree import Tree
from perffs.world.memory import Mapping, parse_mapping
from perffs.world.spawn import program_mappings
from perffs.world.task import Task, short_comm
from perffs.world.world import World


class Entry(NamedTuple):
    tree: Tree
    task: Task

    @property
    def world(self) -> World:
        return self.tree.world

    @property
    def simulated(self) -> Task:
        """The task, for a change that a real process can only make itself."""
        if self.task.real:
            raise PerfError(errno.EPERM, f"{self.task} is a real process, which does this itself")
        return self.task


Request = Callable[[Entry, str], None]


def _fork(entry: Entry, text: str, *, thread: bool) -> None:
    """`4243`, `pid=4243 cpu=1 comm=child`, or `1` for the next free id."""
    world, task = entry.world, entry.simulated
    pairs = parse_pairs(split_words(text), ("pid", "tid", "cpu", "comm"), bare="pid")
    if "pid" in pairs and "tid" in pairs:
        raise invalid("pid and tid both name the new task; give one")
    tid = parse_int(pairs.get("tid", pairs.get("pid", "1")), "the new id", 1, limits.PID)
    child = world.copy_task(task, world.free_pid() if tid == 1 else tid, thread=thread)
    if "cpu" in pairs:
        child.cpu = world.online_cpu(parse_int(pairs["cpu"], "cpu"))
    world.start(child, task)
    if "comm" in pairs:
        world.rename(child, pairs["comm"])


def _program(entry: Entry, text: str) -> tuple[str, Sequence[Mapping]]:
    """`/usr/bin/app`, or `path=/usr/bin/app comm=app`, or `1` for the same program again."""
    task = entry.simulated
    pairs = parse_pairs(split_words(text), ("path", "comm"), bare="path")
    path = pairs.get("path", pairs.get("comm", ""))
    if path == "1":
        return pairs.get("comm", task.comm), task.mappings
    if name := path.rpartition("/")[2]:
        return pairs.get("comm", short_comm(name)), program_mappings(path)
    raise invalid("exec needs a program, as in: /usr/bin/app")


def _exec(entry: Entry, text: str) -> None:
    entry.world.exec(entry.simulated, *_program(entry, text))


def _ended_by_exec(entry: Entry, text: str) -> list[Task]:
    _program(entry, text)  # a refused request ends nothing
    task = entry.world.live_task(entry.task.tid)
    return [thread for thread in task.threads.values() if thread is not task]


def _triggered(entry: Entry, text: str) -> Task:
    if text not in ("0", "1"):
        raise invalid(f"write 1, not {quoted(text)}")
    return entry.world.live_task(entry.simulated.tid)


def _sleep(entry: Entry, text: str) -> None:
    """`1` until it is woken, or for a duration."""
    duration = None if text == "1" else parse_duration(text, "a sleep")
    entry.world.sleep(entry.simulated, duration)


def _unshare(entry: Entry, text: str) -> None:
    names = text.replace(",", " ").split()
    for name in set(names) - set(NAMESPACES):
        raise unknown("namespace", name, NAMESPACES)
    entry.world.unshare(entry.simulated, names)


_REQUESTS: dict[str, Request] = {
    "fork": partial(_fork, thread=False),
    "clone": partial(_fork, thread=True),
    "exec": _exec,
    "exit": lambda entry, text: entry.world.exit(_triggered(entry, text)),
    "mmap": lambda entry, text: entry.world.map(entry.simulated, [parse_mapping(text)]),
    "sleep": _sleep,
    "wake": lambda entry, text: entry.world.wake(_triggered(entry, text)),
    "unshare": _unshare,
}
# The requests that end tasks, and which tasks.
_ENDINGS: dict[str, Callable[[Entry, str], list[Task]]] = {
    "exec": _ended_by_exec,
    "exit": lambda entry, text: [_triggered(entry, text)],
}


def _file(name: str, entry: Entry) -> Node:
    def wait(text: str) -> Work:
        if entry.tree.step and name in _ENDINGS:
            yield from entry.tree.step.before_exit(_ENDINGS[name](entry, text))

    return File(store=partial(_REQUESTS[name], entry), before_store=wait)


FILES = {name: partial(_file, name) for name in _REQUESTS}
