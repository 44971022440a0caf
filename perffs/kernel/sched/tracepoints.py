"""Where the scheduler's tracepoints fire, on a machine that has them.

The world has no waker: a wake-up or a migration happens as if in an interrupt, on the CPU of the
task that it concerns, and in whichever task runs there. Real tasks fire nothing.
"""

from perffs.abi import tracepoints as tp
from perffs.abi.tracepoints import Tracepoint, Values
from perffs.kernel.core import Core
from perffs.kernel.event import ACTIVE, Event
from perffs.world.observer import Observer
from perffs.world.task import Cpu, Task, TaskState
from perffs.world.workload import KERNEL, Location

_DEFAULT_PRIO = 120
_LONGEST_PATH = 1024  # in characters; a record has room for that in any script
_FUNCTIONS = {
    tp.SWITCH: "__schedule",
    tp.WAKING: "try_to_wake_up",
    tp.WAKEUP: "ttwu_do_activate",
    tp.WAKEUP_NEW: "wake_up_new_task",
    tp.MIGRATE_TASK: "set_task_cpu",
    tp.STAT_RUNTIME: "update_curr",
    tp.PROCESS_FORK: "kernel_clone",
    tp.PROCESS_EXEC: "bprm_execve",
    tp.PROCESS_EXIT: "do_exit",
}


def _described(task: Task, prefix: str = "") -> dict[str, int | str]:
    return {f"{prefix}comm": task.comm, f"{prefix}pid": task.tid, f"{prefix}prio": _DEFAULT_PRIO}


class _Hooks(Observer):
    def __init__(self, core: Core) -> None:
        self._core = core
        symbols = core.world.symbols
        self._addresses = {one: symbols.kernel_address(name) for one, name in _FUNCTIONS.items()}

    def _listeners(self, tracepoint: Tracepoint, current: Task) -> list[Event]:
        """The tree can make a task act while it waits for its turn. Its events then see that."""
        return [
            event
            for event in self._core.contexts.watching(current, lambda ctx: ctx.swevents)
            if event.source == tracepoint.full_name
            and (event.state is ACTIVE or (event.task and event.enabled and not current.running))
        ]

    def _fire(self, tracepoint: Tracepoint, current: Task, values: Values) -> None:
        for event in self._listeners(tracepoint, current):
            self._hit(event, tracepoint, current, values)

    def _hit(
        self, event: Event, tracepoint: Tracepoint, current: Task, values: Values, count: int = 1
    ) -> None:
        """perf_tp_event_match, then perf_swevent_event."""
        values = tracepoint.with_common(current.tid, values)
        to_filter = tp.with_generic(current.cpu.index, current.comm, values)
        if event.attr.exclude_kernel or not event.pmu.passes_filter(event, to_filter):
            return
        ip = self._addresses[tracepoint]
        location = Location(KERNEL, ip, (ip,), raw=tracepoint.pack(self._core.byte_order, values))
        self._core.time.engines[current.cpu.index].count_hit(event, current, count, location)


class BeforeEvents(_Hooks):
    """Those that fire before perf's own hooks, while the task's events still count."""

    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self._turn_began = dict.fromkeys(core.world.cpus, 0)

    def switching_out(self, task: Task, following: Task) -> None:
        cpu = task.cpu
        if self._core.time.out_of_turn(cpu):
            return
        if not task.idle:
            self._report_runtime(task)
        self._turn_began[cpu] = cpu.time.ns
        state = 0
        if task.state is TaskState.SLEEPING:
            state = tp.STATES["S"]
        elif task.state is TaskState.ZOMBIE:
            state = tp.STATES["Z" if task.tid == task.pid else "X"]  # a thread reaps itself
        values = _described(task, "prev_") | {"prev_state": state} | _described(following, "next_")
        self._fire(tp.SWITCH, task, values)

    def _report_runtime(self, task: Task) -> None:
        """update_curr. Linux also reports at each tick, so no event hears of much earlier time."""
        cpu = task.cpu
        for event in self._listeners(tp.STAT_RUNTIME, task):
            self._core.time.scheduler(cpu).upsets += 1  # a leap would not move `_turn_began`
            began = max(self._turn_began[cpu], event.enabled_at, event.leader.enabled_at)
            if runtime := cpu.time.ns - began:
                values = _described(task) | {"runtime": runtime}
                self._hit(event, tp.STAT_RUNTIME, task, values, runtime)


class AfterEvents(_Hooks):
    """The others. A task's own events see its exec, and have ended by the time of its exit."""

    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self._never_woken: set[Task] = set()

    def forked(self, child: Task, parent: Task | None) -> None:
        if not child.real:
            self._never_woken.add(child)
            of_parent: Values = {"parent_comm": "init", "parent_pid": child.ptid}
            values = _described(parent, "parent_") if parent else of_parent
            current = parent or child.cpu.current
            self._fire(tp.PROCESS_FORK, current, {**values, **_described(child, "child_")})

    def execed(self, task: Task) -> None:
        if task.memory and not task.real:
            program = next((one.name for one in task.mappings if one.executable), task.comm)
            values: Values = {
                "filename": program[:_LONGEST_PATH],
                "pid": task.tid,
                "old_pid": task.tid_before_exec,
            }
            self._fire(tp.PROCESS_EXEC, task, values)

    def exited(self, task: Task) -> None:
        self._never_woken.discard(task)
        if not task.real:
            self._fire(tp.PROCESS_EXIT, task, _described(task))

    def waking(self, task: Task) -> None:
        if task.real:
            return
        is_new = task in self._never_woken
        self._never_woken.discard(task)
        cpu = task.cpu
        values = _described(task) | {"target_cpu": cpu.index}
        for tracepoint in (tp.WAKEUP_NEW,) if is_new else (tp.WAKING, tp.WAKEUP):
            self._fire(tracepoint, cpu.current, values)
            # perf_tp_event_target_task finds only those of its events that are bound to the CPU.
            for event in self._listeners(tracepoint, task):
                if event.task and event.leader.cpu == cpu.index:
                    self._hit(event, tracepoint, cpu.current, values)

    def migrating(self, task: Task, cpu: Cpu) -> None:
        if not task.real:
            values = _described(task) | {"orig_cpu": task.cpu.index, "dest_cpu": cpu.index}
            self._fire(tp.MIGRATE_TASK, task.cpu.current, values)
