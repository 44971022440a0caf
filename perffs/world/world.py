"""The machine's tasks and CPUs. Every change goes through here and is told to the observers."""

import errno
import heapq
import itertools
from collections.abc import Callable, Iterable, Sequence

from perffs import limits
from perffs.config.machine import Machine
from perffs.errors import PerfError, invalid
from perffs.text import NS_PER_S, ONE
from perffs.world.accesses import AccessLine, name_variables
from perffs.world.branches import BranchLine
from perffs.world.log import Log
from perffs.world.memory import AddressSpace, Mapping
from perffs.world.observer import Observer
from perffs.world.s390_frames import Frames
from perffs.world.stacks import Stack
from perffs.world.symbols import IDLE_STACK, Symbols
from perffs.world.task import Cpu, Task, TaskState, short_comm
from perffs.world.workload import Workload

_FIRST_FREE_PID = 5000
_FIRST_FREE_NAMESPACE = 0xF0000100


class World:
    def __init__(self, machine: Machine, cpus: int | None = None) -> None:
        self.machine = machine
        self.now = 0
        self.tick = NS_PER_S // machine.hz  # also the turn that a task gets on a shared CPU
        self.symbols = Symbols(machine.architecture)
        places = machine.topology.places(cpus)
        self.cpus = [Cpu(index, place, self.symbols) for index, place in enumerate(places)]
        for cpu in self.cpus:
            cpu.idle.model.stacks = [Stack(IDLE_STACK, ONE)]
            cpu.idle.model.bind()
        self.tasks: dict[int, Task] = {}
        self.rates: dict[str, int] = {}  # defaults, by the name that the PMU gives a source
        self.observers: list[Observer] = []
        self.messages = Log()
        self.timers: list[tuple[int, int, int, Callable[[], None]]] = []
        self._parents: set[int] = set()  # spares most exits a search for orphans
        self._serial = itertools.count()
        self._namespaces = itertools.count(_FIRST_FREE_NAMESPACE)
        self._last_pid = _FIRST_FREE_PID - 1

    def log(self, message: str) -> None:
        seconds, ns = divmod(self.now, NS_PER_S)
        self.messages.append(f"[{seconds:5}.{ns // 1000:06}] {message}")

    def call_at(self, time: int, action: Callable[[], None], *, last: bool = False) -> None:
        """Run `action` at that time, after the CPUs' own work. Ties go in order of request."""
        heapq.heappush(self.timers, (time, last, next(self._serial), action))

    def _before_change(self, *cpus: Cpu) -> None:
        """Comes before any change that these CPUs would notice."""
        for observer in self.observers:
            for cpu in cpus:
                observer.before_change(cpu)

    # Looking things up

    def cpu(self, index: int) -> Cpu:
        if not 0 <= index < len(self.cpus):
            raise invalid(f"there is no CPU {index}; this machine has 0-{len(self.cpus) - 1}")
        return self.cpus[index]

    def online_cpu(self, index: int) -> Cpu:
        if not self.cpu(index).online:
            raise invalid(f"CPU {index} is offline")
        return self.cpus[index]

    def online(self) -> list[Cpu]:
        return [cpu for cpu in self.cpus if cpu.online]

    def least_busy(self) -> Cpu:
        return min(self.online(), key=lambda cpu: len(cpu.queue))

    def task(self, tid: int) -> Task:
        """A task that has not been reaped."""
        if tid not in self.tasks:
            raise PerfError(errno.ESRCH, f"there is no task {tid}")
        return self.tasks[tid]

    def live_task(self, tid: int) -> Task:
        return self._alive(self.task(tid))

    def _alive(self, task: Task) -> Task:
        if not task.alive:
            raise PerfError(errno.ESRCH, f"task {task.tid} has exited")
        return task

    def free_pid(self) -> int:
        candidates = itertools.chain(range(self._last_pid + 1, limits.PID), range(2, limits.PID))
        return next(pid for pid in candidates if pid not in self.tasks)

    # Birth and death

    def new_task(self, tid: int, comm: str, cpu: Cpu) -> Task:
        """A task to fill in and then `start`."""
        if tid in self.tasks:
            raise PerfError(errno.EEXIST, f"there is already a task {tid}")
        limits.check(len(self.tasks) + 1, limits.TASKS, "tasks", errno.EAGAIN)
        return Task(tid, comm, cpu, self.symbols)

    def copy_task(self, parent: Task, tid: int, *, thread: bool = False) -> Task:
        """What fork or clone would make, to change and then `start`."""
        child = self.new_task(tid, self._alive(parent).comm, parent.cpu)
        child.uid, child.cgroup, child.memlock = parent.uid, parent.cgroup, parent.memlock
        child.namespaces, child.real = parent.namespaces, parent.real
        child.model.inherit_from(parent.model)
        if thread:
            child.pid, child.ppid, child.ptid = parent.pid, parent.ppid, parent.ptid
            child.memory, child.threads = parent.memory, parent.threads
        else:
            child.ppid, child.ptid = parent.pid, parent.tid
            child.memory = parent.memory.copy() if parent.memory else None
        return child

    def start(self, task: Task, parent: Task | None = None, *, runnable: bool = True) -> None:
        """Add a task. One with no parent here is announced as a fork and an exec."""
        if parent:
            for observer in self.observers:
                observer.before_fork(parent)
        self._before_change(task.cpu, (parent or task).cpu)
        if not task.real and task.tid == self.free_pid():
            self._last_pid = task.tid
        self.tasks[task.tid] = task.threads[task.tid] = task
        self._parents.add(task.ppid)
        self._bind(task)
        for observer in self.observers:
            observer.forked(task, parent)
            if parent is None:
                observer.execed(task)
        if runnable:
            self.wake(task)

    def exec(self, task: Task, comm: str, mappings: Iterable[Mapping]) -> None:
        """The other threads end, and the task gets a new name and address space."""
        memory = AddressSpace(mappings)
        memory.build_ids = task.memory.build_ids if task.memory else {}
        for other in [other for other in self._alive(task).threads.values() if other is not task]:
            self.reap(other)
        task.tid_before_exec = task.tid
        if task.tid != task.pid:
            # A thread that execs takes over the id of its leader.
            if task.pid in self.tasks:
                self.reap(self.tasks[task.pid])
            self.renumber(task, task.pid)
        self._before_change(task.cpu)
        task.comm, task.memory = short_comm(comm), memory
        self._bind(task)
        for observer in self.observers:
            observer.execed(task)
        self._changed(task)

    def exit(self, task: Task) -> None:
        """Leave a zombie."""
        self._before_change(self._alive(task).cpu)
        for observer in self.observers:
            observer.exited(task)
        self._dequeue(task, TaskState.ZOMBIE)
        del task.threads[task.tid]
        task.memory = None
        if not task.threads and task.pid in self._parents:
            self._parents.remove(task.pid)
            for child in self.tasks.values():
                if child.ppid == task.pid:
                    child.ppid = child.ptid = 1

    def reap(self, task: Task) -> None:
        """Exit if need be, then forget the task."""
        if task.alive:
            self.exit(task)
        if task.state is TaskState.ZOMBIE:
            task.state = TaskState.REAPED
            del self.tasks[task.tid]
            for observer in self.observers:
                observer.reaped(task)

    def renumber(self, task: Task, tid: int) -> None:
        self._before_change(*self.cpus)
        old = task.tid
        for table in (self.tasks, task.threads):
            if table.pop(old, None):
                table[tid] = task
        task.tid = tid
        self._parents.add(tid)
        for other in self.tasks.values():
            if other.pid == old:
                other.pid = tid
            if other.ppid == old:
                other.ppid = tid
            if other.ptid == old:
                other.ptid = tid

    # Scheduling

    def wake(self, task: Task) -> None:
        if self._alive(task).state is TaskState.SLEEPING:
            self._before_change(task.cpu)
            for observer in self.observers:
                observer.waking(task)
            task.state = TaskState.RUNNABLE
            task.cpu.queue.append(task)
            self.dispatch(task.cpu)

    def sleep(self, task: Task, duration: int | None = None) -> None:
        """Until it is woken, or at most for the duration."""
        self._before_change(self._alive(task).cpu)
        self._dequeue(task, TaskState.SLEEPING)
        task.wakes_at = None if duration is None else self.now + duration

        def wake_if_due() -> None:
            if task.alive and task.wakes_at == self.now:
                self.wake(task)

        if duration == 0:
            wake_if_due()
        elif duration:
            self.call_at(self.now + duration, wake_if_due)

    def _dequeue(self, task: Task, state: TaskState) -> None:
        queued = task.state is TaskState.RUNNABLE
        task.state = state
        if queued:
            task.cpu.queue.remove(task)
            self.dispatch(task.cpu)

    def migrate(self, task: Task, cpu: Cpu) -> None:
        if self._alive(task).cpu is cpu:
            return
        self._before_change(task.cpu, cpu)
        runnable = task.state is TaskState.RUNNABLE
        if runnable:
            task.cpu.queue.remove(task)
            self.dispatch(task.cpu)
        for observer in self.observers:
            observer.migrating(task, cpu)
        task.cpu, task.migrated = cpu, True
        self._changed(task)
        if runnable:
            cpu.queue.append(task)
            self.dispatch(cpu)

    def dispatch(self, cpu: Cpu, task: Task | None = None) -> None:
        """Give the CPU to `task`, or to whichever task's turn it is."""
        task = task or (cpu.queue[0] if cpu.queue else cpu.idle)
        if task is not cpu.current:
            for observer in self.observers:
                observer.switching_out(cpu.current, task)
            previous, cpu.current = cpu.current, task
            for observer in self.observers:
                observer.switched_in(task, previous)
            task.migrated = False

    def set_online(self, cpu: Cpu, online: bool) -> None:
        if cpu.online == online:
            return
        if not online and len(self.online()) == 1:
            raise PerfError(errno.EBUSY, f"CPU {cpu.index} is the last one online")
        self._before_change(*self.cpus)
        cpu.online = online
        if not online:
            queued = list(cpu.queue)
            sleepers = [t for t in self.tasks.values() if t.cpu is cpu and t not in queued]
            for task in filter(lambda task: task.alive, queued + sleepers):
                self.migrate(task, self.least_busy())
        for observer in self.observers:
            observer.hotplugged(cpu)
        self.log(f"CPU {cpu.index} is now {'online' if online else 'offline'}")

    # What a task is and does

    def rename(self, task: Task, comm: str) -> None:
        self._before_change(self._alive(task).cpu)
        task.comm = short_comm(comm)
        for observer in self.observers:
            observer.renamed(task)

    def map(
        self, task: Task, mappings: Sequence[Mapping], *, replace: bool = False, quiet: bool = False
    ) -> None:
        """Add mappings. When replacing them all, only those that are new are announced."""
        self._alive(task)
        if task.memory is None:
            raise invalid(f"task {task.tid} is a kernel thread, which has no address space")
        # No address is made up in a real program's files, so its other threads notice nothing.
        rebound = [] if task.real else task.threads.values()
        self._before_change(*{thread.cpu: None for thread in rebound or [task]})
        known = set(task.mappings) if replace else set()
        task.memory.add(mappings, replace=replace)
        for thread in rebound:
            self._bind(thread, ())
        news = [] if quiet else [mapping for mapping in mappings if mapping not in known]
        for observer in self.observers:
            observer.mapped(task, news)

    def set_stacks(self, task: Task, stacks: Sequence[Stack], *, replace: bool = False) -> None:
        kept = [] if replace else task.model.stacks
        limits.check(len(kept) + len(stacks), limits.STACKS, "stacks")
        functions = [frame for stack in stacks for frame in stack.frames]
        self.symbols.check_room(len(set(functions)))
        self._before_change(self._alive(task).cpu)
        kept += stacks
        task.model.stacks = kept
        self._bind(task, None if replace else functions)
        if task.model.accesses:  # it may have begun or ceased to run a function that makes one
            self._changed(task)

    def _bind(self, task: Task, added: Iterable[str] | None = None) -> None:
        left_out = task.model.bind(added)
        if left_out and any(mapping.executable for mapping in task.mappings):
            self.log(f"{task}: no executable file mapping has room for {left_out} functions")

    def set_frames(self, task: Task, frames: Frames | None) -> None:
        self._before_change(self._alive(task).cpu)
        task.model.frames = frames
        task.model.bind(())

    def set_branches(self, task: Task, lines: Sequence[BranchLine], *, replace: bool) -> None:
        kept = () if replace else task.model.branches
        limits.check(len(kept) + len(lines), limits.ACTIVITY_LINES, "branches")
        self.symbols.check_room(2 * len(lines))
        self._before_change(self._alive(task).cpu)
        task.model.branches = [*kept, *lines]
        self._bind(task, [name for line in lines for name in line.functions])

    def set_accesses(self, task: Task, lines: Sequence[AccessLine], *, replace: bool) -> None:
        kept = () if replace else task.model.accesses
        limits.check(len(kept) + len(lines), limits.ACTIVITY_LINES, "accesses")
        self.symbols.check_room(len(lines))
        self._before_change(self._alive(task).cpu)
        name_variables(lines, None if task.real else task.memory, self.symbols)
        task.model.accesses = [*kept, *lines]
        self._bind(task, [line.function for line in lines if line.function])
        self._changed(task)

    def set_workload(self, task: Task, workload: Workload) -> None:
        """Give the task another, or say that its own now has other rates or shares."""
        self._before_change(self._alive(task).cpu)
        task.workload = workload
        self._changed(task)

    def set_rates(self, task: Task, rates: dict[str, int]) -> None:
        limits.check(len(rates), limits.RATES, "rates")
        self._before_change(self._alive(task).cpu)
        task.model.rates = rates
        self._changed(task)

    def set_shares(self, task: Task, shares: dict[int, int]) -> None:
        self._before_change(self._alive(task).cpu)
        task.model.shares = shares
        self._bind(task, ())
        self._changed(task)

    def set_cgroup(self, task: Task, path: str) -> None:
        self._before_change(self._alive(task).cpu)
        task.cgroup = path
        self._changed(task)

    def unshare(self, task: Task, names: Iterable[str]) -> None:
        self.set_namespaces(task, {name: next(self._namespaces) for name in names})

    def set_namespaces(self, task: Task, inodes: dict[str, int]) -> None:
        self._before_change(self._alive(task).cpu)
        task.namespaces = task.namespaces | inodes
        for observer in self.observers:
            observer.unshared(task)

    def _changed(self, task: Task) -> None:
        for observer in self.observers:
            observer.workload_changed(task)
