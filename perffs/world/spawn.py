"""Turning a [[task]] table into running tasks."""

import errno
import re
import zlib
from collections.abc import Callable
from functools import partial

from perffs import limits
from perffs.abi.constants import NAMESPACES
from perffs.config.scenario import OtherThread, TaskSpec, ThreadSpec
from perffs.config.schema import located
from perffs.errors import PerfError, invalid, quoted, unknown
from perffs.text import ONE, encode
from perffs.world.accesses import name_variables, parse_access
from perffs.world.branches import parse_branch
from perffs.world.memory import AddressSpace, Mapping, ordinary_mappings, parse_mapping
from perffs.world.s390_frames import Frames, parse_line
from perffs.world.stacks import parse_stack
from perffs.world.task import Task, cgroup_path, short_comm
from perffs.world.workload import GUEST_KERNEL, GUEST_USER, KERNEL, shares_of
from perffs.world.world import World

SourceOf = Callable[[str], str]  # an event, in any spelling -> the key of its rate
_KTHREADD = 2


def program_mappings(program: str) -> list[Mapping]:
    """The ordinary set, for a program given by its path or its name."""
    path = program if program.startswith("/") else "/usr/bin/" + program.replace("/", "_")
    return ordinary_mappings(path, 100_000 + zlib.crc32(encode(path)) % 900_000)


def checked_comm(comm: str) -> str:
    if re.search(r"[\0\n]", comm):
        raise invalid(f"{quoted(comm)} holds a NUL or a newline")
    return comm


def spawn(world: World, spec: TaskSpec, source_of: SourceOf, source: str, key: str) -> Task:
    """Check all of it, then start the process and its threads. Errors are StartError."""
    with located(source, f"{key}.comm"):
        comm = checked_comm("task" if spec.comm is None else spec.comm)
    with located(source, f"{key}.pid"):
        task = world.new_task(spec.pid or world.free_pid(), comm, world.least_busy())
    _describe_process(world, task, spec, comm, source, key)
    _describe_thread(world, task, spec, source_of, source, key)
    threads: dict[int, tuple[Task, bool | None]] = {}
    for index, entry in enumerate(spec.threads):
        other = OtherThread(tid=entry) if isinstance(entry, int) else entry
        with located(source, f"{key}.threads[{index}]"):
            if other.tid == task.tid or other.tid in threads:
                raise PerfError(errno.EEXIST, f"{other.tid} is named twice in this process")
            limits.check(len(world.tasks) + len(threads) + 2, limits.TASKS, "tasks")
            thread = world.copy_task(task, other.tid, thread=True)
        thread.model.frames = task.model.frames
        _describe_thread(world, thread, other, source_of, source, f"{key}.threads[{index}]")
        threads[other.tid] = (thread, spec.sleeping if other.sleeping is None else other.sleeping)
    world.start(task, runnable=not spec.sleeping)
    for thread, sleeping in threads.values():
        world.start(thread, task, runnable=not sleeping)
    return task


def _describe_process(
    world: World, task: Task, spec: TaskSpec, comm: str, source: str, key: str
) -> None:
    default_parent = _KTHREADD if spec.kernel_thread else int(task.tid != 1)
    task.ptid = default_parent if spec.ppid is None else spec.ppid
    task.ppid = world.tasks[task.ptid].pid if task.ptid in world.tasks else task.ptid
    task.uid = spec.uid or 0
    task.memlock = task.memlock if spec.memlock is None else spec.memlock
    with located(source, f"{key}.cgroup"):
        task.cgroup = cgroup_path(spec.cgroup or "/")
    with located(source, f"{key}.namespaces"):
        for name in spec.namespaces.keys() - set(NAMESPACES):
            raise unknown("namespace", name, NAMESPACES)
        task.namespaces = task.namespaces | spec.namespaces
    with located(source, f"{key}.maps"):
        if spec.kernel_thread:
            if spec.maps or spec.build_ids:
                raise invalid("a kernel thread has no address space")
            task.model.shares = shares_of(ONE, 0, 0)
            return
        mappings = program_mappings(comm) if spec.maps is None else map(parse_mapping, spec.maps)
        task.memory = AddressSpace(mappings)
    for path, digits in spec.build_ids.items():
        with located(source, f"{key}.build_ids"):
            if not re.fullmatch(r"(?:[0-9a-fA-F]{2}){1,20}", digits):
                raise invalid(f"{quoted(digits)} is not 1 to 20 bytes in hex")
            task.memory.build_ids[path] = bytes.fromhex(digits)


def _describe_thread(
    world: World, task: Task, spec: ThreadSpec, source_of: SourceOf, source: str, key: str
) -> None:
    if spec.comm is not None:
        with located(source, f"{key}.comm"):
            task.comm = short_comm(checked_comm(spec.comm))
    if spec.cpu is not None:
        with located(source, f"{key}.cpu"):
            task.cpu = world.online_cpu(spec.cpu)
    with located(source, f"{key}.kernel"):
        given = {KERNEL: spec.kernel, GUEST_USER: spec.guest, GUEST_KERNEL: spec.guest_kernel}
        usual = task.model.shares
        shares = [usual[mode] if share is None else share for mode, share in given.items()]
        task.model.shares = shares_of(*shares)
    with located(source, f"{key}.rates"):
        task.model.rates |= keyed_rates(spec.rates, partial(task_source, world, source_of))
    if spec.stacks is not None:
        with located(source, f"{key}.stacks"):
            limits.check(len(spec.stacks), limits.STACKS, "stacks")
            task.model.stacks = stacks = [parse_stack(line) for line in spec.stacks]
            world.symbols.check_room(len({name for stack in stacks for name in stack.frames}))
    if spec.branches is not None:
        with located(source, f"{key}.branches"):
            limits.check(len(spec.branches), limits.ACTIVITY_LINES, "branches")
            task.model.branches = [parse_branch(line) for line in spec.branches]
    if spec.accesses is not None:
        with located(source, f"{key}.accesses"):
            limits.check(len(spec.accesses), limits.ACTIVITY_LINES, "accesses")
            task.model.accesses = [parse_access(line) for line in spec.accesses]
            name_variables(task.model.accesses, task.memory, world.symbols)
    if spec.frames is not None:
        with located(source, f"{key}.frames"):
            lines = [parse_line(world.symbols, line) for line in spec.frames]
            frames = Frames(world.machine.architecture, world.symbols, lines)
            task.model.frames = frames if lines else None


def task_source(world: World, source_of: SourceOf, event: str) -> str:
    """The key of a rate that a task is to have."""
    source = source_of(event)
    if not world.machine.counts_tasks(source):
        raise invalid(f"{event} counts whatever runs; give its rate in [rates] or with --rate")
    return source


def keyed_rates(rates: dict[str, int], source_of: SourceOf) -> dict[str, int]:
    """Rates by source. Two spellings of one event must agree."""
    limits.check(len(rates), limits.RATES, "rates")
    keyed: dict[str, int] = {}
    spelled: dict[str, str] = {}
    for event, rate in rates.items():
        name = source_of(event)
        if keyed.setdefault(name, int(rate)) != rate:
            raise invalid(f"{spelled[name]} and {event} are one event, but have different rates")
        spelled[name] = event
    return keyed
