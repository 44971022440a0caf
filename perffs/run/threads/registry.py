"""The real threads that are tasks of the machine: how they come, change and go."""

import contextlib
import errno
from weakref import WeakSet

from perffs.errors import PerfError
from perffs.host import procfs
from perffs.kernel import EventFile, EventView
from perffs.machine.daemon import Daemon
from perffs.run import abilities
from perffs.run.family import Family
from perffs.run.host_events.counterpart import Counterpart
from perffs.run.identity import cgroups
from perffs.run.threads.alarms import Alarms
from perffs.run.threads.mappings import mappings_of
from perffs.run.threads.modes import WaitCost
from perffs.run.threads.thread import Shared, Thread, namespaces_of
from perffs.run.trap.dispatcher import Dispatcher
from perffs.run.trap.tracer import Tracer
from perffs.tree.nodes import finish
from perffs.world.memory import AddressSpace
from perffs.world.task import Cpu, Task, cgroup_path


class ThreadRegistry:
    def __init__(self, daemon: Daemon, dispatcher: Dispatcher, tracer: Tracer) -> None:
        self.system = daemon.system
        self.world = daemon.system.world
        self.by_tid: dict[int, Thread] = {}
        self.alarms = Alarms(dispatcher)
        self.watched: set[Thread] = set()
        self.sampled_by_ptrace: set[Thread] = set()
        self.kernel = daemon.system.kernel
        self.counterparts: dict[int, Counterpart] = {}  # by the event's id; see host_events
        self._followed_generation = -1
        self._tracer = tracer
        self._shared = Shared(
            daemon,
            dispatcher,
            self.alarms,
            WaitCost(),
            self.watched,
            self.sampled_by_ptrace,
            WeakSet(),
            self.counterparts,
        )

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
        sibling = next((t for t in self.by_tid.values() if t.task.pid == pid), None)
        home = self.home()
        while new := [t for t in procfs.threads(pid) if t not in self.by_tid and t not in tried]:
            for other in new:
                tried.add(other)
                sibling = self._enrol(other, pid, family, sibling, home) or sibling
        if tid not in self.by_tid:
            raise PerfError(errno.ESRCH, f"task {tid} has exited")
        return self.by_tid[tid]

    def _enrol(
        self, tid: int, pid: int, family: Family, sibling: Thread | None, home: Cpu
    ) -> Thread | None:
        status = procfs.status(tid)
        if status.get("State", "X")[0] in "XZ":
            return None
        self._make_way(tid)
        task = self.world.new_task(tid, procfs.comm(tid), home)
        tracee = self._tracer.follow(tid, pid, family)
        task.real, task.pid, task.uid = True, pid, family.uid_of(status)
        task.ppid = task.ptid = int(status["PPid"])
        if sibling:
            task.memory, task.threads = sibling.task.memory, sibling.task.threads
        else:
            task.memory = AddressSpace(mappings_of(tid))
        _describe(task)
        if cgroup_id := cgroups.id_on_host(task.cgroup):
            self.kernel.name_cgroup(task.cgroup, cgroup_id)
        thread = Thread(self._shared, task, family, tracee, newborn=False)
        self.world.start(task, runnable=False)
        self.by_tid[tid] = thread
        thread.image = procfs.image(tid)
        if not tracee:
            thread.lose_trace()
            self.world.log(f"{task} cannot be traced, so what it does is noticed late")
            if status["TracerPid"] == "0":
                family.warn(str(abilities.PTRACE.lacking(0)))
        thread.review()
        return thread

    def _make_way(self, tid: int) -> None:
        if stale := self.by_tid.get(tid):
            self.exited(stale)
        if task := self.world.tasks.get(tid):
            self.world.renumber(task, self.world.free_pid())
            self.world.log(f"a real process has the id {tid}, so {task.comm} is now {task.tid}")

    def home(self) -> Cpu:
        """The one in programs/cpu, or else the lowest CPU that no simulated task uses."""
        if (chosen := self.system.tree.programs_cpu) and chosen.online:
            return chosen
        taken = {task.cpu for task in self.world.tasks.values() if task.alive and not task.real}
        online = self.world.online()
        return next((cpu for cpu in online if cpu not in taken), online[0])

    # What they do

    def forked(self, parent: Thread, tid: int, *, shares_process: bool) -> Thread:
        parent.before_fork()
        self._make_way(tid)
        task = self.world.copy_task(parent.task, tid, thread=shares_process)
        if parent.needs.namespaces and not shares_process:
            task.namespaces = task.namespaces | namespaces_of(tid)  # clone can make new ones
        tracee = self._tracer.tracees.get(tid)
        child = Thread(self._shared, task, parent.family, tracee, newborn=True)
        child.inherit_from(parent)
        self.world.start(task, parent.task, runnable=False)
        self.by_tid[tid] = child
        if tracee:
            child.review()
        else:
            child.lose_trace()
        return child

    def execed(self, thread: Thread) -> None:
        task, tid = thread.task, thread.task.tid
        for other in list(task.threads):
            if other != tid:
                self.exited(self.by_tid[other])
        thread.credit()
        thread.execs += 1
        thread.note_program(task.pid)
        mappings = thread.mappings.on_host(task.pid)
        thread.mappings.stale = False
        thread.mappings.note_build_ids(mappings)
        self.world.exec(task, thread.host_comm, mappings)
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
        for thread in self._seen_by(event):
            thread.credit()

    def _seen_by(self, event: EventView) -> list[Thread]:
        by_tid = self.by_tid
        if not (tasks := event.counted_tasks()):
            return [thread for thread in by_tid.values() if thread.task.cpu.index == event.cpu]
        return [by_tid[task.tid] for task in tasks if task.alive and task.tid in by_tid]

    def review(self, event: EventView) -> None:
        """An event has come or gone, or has another period."""
        if isinstance(event, EventFile) and event.owner and event.owner.memory:
            self._shared.with_events.add(event.owner.memory)
        for thread in self._seen_by(event):
            thread.review()

    def enabled(self, event: EventView) -> None:
        """An event has been enabled or re-armed, or has been given signals."""
        signals = event.signals_overflows
        if not signals and (self.system.time.realtime or self.system.step):
            return
        for thread in self._seen_by(event):
            if self.system.time.realtime and thread.needs.signalling:
                thread.alarm.set()
            else:
                thread.review()  # on a manual clock, it may now take turns

    def closed(self, event: EventFile) -> None:
        counterpart = self.counterparts.pop(event.id, None)
        self.review(event)
        if counterpart:
            for thread in self.watched:  # its inherited copies are gone, and no longer say whose
                thread.taps.forget(counterpart)
            counterpart.close()

    def follow_with_taps(self) -> None:
        """Before a call returns, the host's events must have the state that it gave ours."""
        if self._followed_generation != self.kernel.event_generation:
            self._followed_generation = self.kernel.event_generation
            for thread in self.watched:
                thread.taps.follow()
            for counterpart in self.counterparts.values():
                counterpart.follow()

    def look(self) -> None:
        for counterpart in self.counterparts.values():
            if counterpart.link_has_closed():
                self.credit(counterpart.event)
                self.kernel.set_has_program(counterpart.event, False)
        for thread in list(self.by_tid.values()):
            thread.look()


def _describe(task: Task) -> None:
    for controllers, path in procfs.cgroups(task.tid):
        if "perf_event" in controllers or (not controllers and task.cgroup == "/"):
            with contextlib.suppress(PerfError):
                task.cgroup = cgroup_path(path)
    task.namespaces = task.namespaces | namespaces_of(task.tid)
