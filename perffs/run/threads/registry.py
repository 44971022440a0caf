"""The real threads that are tasks of the machine: how they come, change and go."""

import contextlib
import errno
import os

from perffs.abi.constants import NAMESPACES
from perffs.errors import PerfError
from perffs.host import procfs
from perffs.kernel import EventView
from perffs.machine.system import System
from perffs.run import abilities
from perffs.run.family import Family
from perffs.run.threads.thread import Thread, mappings_of
from perffs.run.trap.tracer import Tracer
from perffs.tree.nodes import finish
from perffs.world.memory import AddressSpace
from perffs.world.task import Cpu, Task, TaskState, cgroup_path


class ThreadRegistry:
    def __init__(self, system: System, tracer: Tracer) -> None:
        self._tracer = tracer
        self.system = system
        self.world = system.world
        self.by_tid: dict[int, Thread] = {}
        self._reviewed: object = None

    # Finding them

    def caller(self, tid: int, family: Family) -> Thread:
        """A thread that has made a trapped call, and so is known to be of the family."""
        return self.by_tid.get(tid) or self._adopt(tid, family)

    def member(self, tid: int, family: Family) -> Thread | None:
        """None unless the thread is of this family."""
        if thread := self.by_tid.get(tid):
            return thread if thread.family is family else None
        return self._adopt(tid, family) if family.includes(tid) else None

    def is_outsider(self, tid: int, family: Family) -> bool:
        """Whether the id is that of a real thread of another program, or of none."""
        if thread := self.by_tid.get(tid):
            return thread.family is not family
        if tid in self.world.tasks or tid <= 0:
            return False
        return procfs.stat(tid) is not None and not family.includes(tid)

    def follow_all(self, family: Family) -> None:
        if not family.all_are_tasks:
            family.all_are_tasks = True
            for pid in procfs.descendants(family.keeper):
                with contextlib.suppress(PerfError):
                    self.member(pid, family)

    def _adopt(self, tid: int, family: Family) -> Thread:
        """Make tasks of a process's threads. Whatever they start from now on is seen at once."""
        pid, tried = int(procfs.status(tid).get("Tgid", tid)), set()
        while new := [t for t in procfs.threads(pid) if t not in self.by_tid and t not in tried]:
            for other in new:
                tried.add(other)
                self._enrol(other, pid, family)
        if tid not in self.by_tid:
            raise PerfError(errno.ESRCH, f"task {tid} has exited")
        return self.by_tid[tid]

    def _enrol(self, tid: int, pid: int, family: Family) -> None:
        status = procfs.status(tid)
        if status.get("State", "X")[0] in "XZ":
            return
        self._make_way(tid)
        task = self.world.new_task(tid, procfs.comm(tid), self.home())
        tracee = self._tracer.follow(tid, pid, family)
        task.real, task.pid, task.uid = True, pid, family.uid_of(status)
        task.ppid = task.ptid = int(status["PPid"])
        if sibling := next((t.task for t in self.by_tid.values() if t.task.pid == pid), None):
            task.memory, task.threads = sibling.memory, sibling.threads
        else:
            task.memory = AddressSpace(mappings_of(tid))
        _describe(task)
        self.world.start(task, runnable=False)
        thread = self.by_tid[tid] = Thread(self.system, task, family, tracee, newborn=False)
        if not tracee:
            thread.lose_trace()
            self.world.log(f"{task} cannot be traced, so what it does is noticed late")
            if status["TracerPid"] == "0":
                family.warn(str(abilities.PTRACE.lacking(0)))
        thread.review()

    def _make_way(self, tid: int) -> None:
        if stale := self.by_tid.get(tid):
            self.exited(stale)
        if task := self.world.tasks.get(tid):
            self.world.renumber(task, self.world.free_pid())
            self.world.log(f"a real process has the id {tid}, so {task.comm} is now {task.tid}")

    def home(self) -> Cpu:
        """The lowest CPU that no simulated task uses."""
        taken = {task.cpu for task in self.world.tasks.values() if task.alive and not task.real}
        online = self.world.online()
        return next((cpu for cpu in online if cpu not in taken), online[0])

    # What they do

    def forked(self, parent: Thread, tid: int) -> Thread:
        parent.credit()
        if parent.stale_mappings:
            parent.read_mappings()
        self._make_way(tid)
        shares_process = procfs.is_thread_of(tid, parent.task.pid)
        task = self.world.copy_task(parent.task, tid, thread=shares_process)
        self.world.start(task, parent.task, runnable=False)
        tracee = self._tracer.tracees.get(tid)
        child = self.by_tid[tid] = Thread(self.system, task, parent.family, tracee, newborn=True)
        child.affinity = parent.affinity
        child.review()
        return child

    def execed(self, thread: Thread) -> None:
        task, tid = thread.task, thread.task.tid
        for other in list(task.threads):
            if other != tid:
                self.exited(self.by_tid[other])
        thread.credit()
        thread.host_comm, thread.stale_mappings = procfs.comm(task.pid), False
        thread.image = procfs.image(task.pid)
        self.world.exec(task, thread.host_comm, mappings_of(task.pid))
        if task.tid != tid:
            self.by_tid[task.tid] = self.by_tid.pop(tid)
            thread.files.close()
            thread.files = procfs.ThreadFiles(task.tid)
        thread.review()

    def exited(self, thread: Thread) -> None:
        del self.by_tid[thread.task.tid]
        try:
            thread.credit()
            if step := self.system.step:
                finish(step.before_exit([thread.task]))
            self.world.reap(thread.task)
        finally:
            thread.close()

    def forget(self, family: Family) -> None:
        for thread in [thread for thread in self.by_tid.values() if thread.family is family]:
            self.exited(thread)

    # Keeping up

    def credit(self, event: EventView) -> None:
        """Bring up to date the threads that this event counts."""
        for task in event.counted_tasks() if event.task else self._tasks_on(event.cpu):
            if (thread := self.by_tid.get(task.tid)) and thread.task is task:
                thread.credit()

    def _tasks_on(self, cpu: int) -> list[Task]:
        return [thread.task for thread in self.by_tid.values() if thread.task.cpu.index == cpu]

    def review(self, event: EventView) -> None:
        """An event has come or gone."""
        for task in [event.task] if event.task else self._tasks_on(event.cpu):
            if thread := self.by_tid.get(task.tid):
                thread.review()

    def enabled(self, event: EventView) -> None:
        """On a manual clock, a task becomes runnable once one of its events is enabled."""
        if not self.system.time.realtime:
            for task in event.counted_tasks():
                if task.state is TaskState.SLEEPING and (thread := self.by_tid.get(task.tid)):
                    thread.review()

    def look(self) -> None:
        """Catch up with every thread, and with events that have come or gone by the tree."""
        kernel, realtime = self.system.kernel, self.system.time.realtime
        changed = self._reviewed != (kernel.generation, realtime)
        for thread in list(self.by_tid.values()):
            if changed:
                thread.review()
            thread.look()
        self._reviewed = (kernel.generation, realtime)


def _describe(task: Task) -> None:
    for controllers, path in procfs.cgroups(task.tid):
        if "perf_event" in controllers or (not controllers and task.cgroup == "/"):
            with contextlib.suppress(PerfError):
                task.cgroup = cgroup_path(path)
    with contextlib.suppress(OSError):
        task.namespaces = {n: os.stat(f"/proc/{task.tid}/ns/{n}").st_ino for n in NAMESPACES}
