"""perfmonctl: its commands, with their checks in the kernel's order."""

import errno
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from perffs.errors import PerfError, invalid
from perffs.perfmon.context import INHERIT, Context, Flag
from perffs.perfmon.monitor import Monitor
from perffs.perfmon.registers import Pmc, Registers, unimplemented_pmds
from perffs.world.task import Task, TaskState

_INIT = 1


class Request(NamedTuple):
    """pfarg_context_t, and the caller's CPU affinity."""

    flags: int = 0
    entries: int = 0
    pmds: int = 0
    notify: int = 0
    cpus: Sequence[int] = ()
    allowed: Collection[int] | None = None


def _check_may_signal(caller: Task, task: Task) -> None:
    """pfm_bad_permissions."""
    if caller.uid not in (0, task.uid):
        reason = f"{caller} has uid {caller.uid}, and may not signal {task}, of uid {task.uid}"
        raise PerfError(errno.EPERM, reason)


class Call:
    """One call of sys_perfmonctl, aimed at the task `pid`, which is also the default caller."""

    def __init__(self, monitor: Monitor, pid: int, caller: int | None = None) -> None:
        self.monitor = monitor
        self.world = monitor.world
        if pid <= _INIT:
            raise PerfError(errno.EPERM, f"pid {pid} cannot be monitored; the lowest is 2")
        self.task = self.world.task(pid)
        self.caller = self.world.live_task(pid if caller is None else caller)
        if self.caller.real:
            raise PerfError(errno.EPERM, f"perfmon is not simulated for the real {self.caller}")
        _check_may_signal(self.caller, self.task)
        monitor.touch()

    def _check_stopped(self) -> None:
        """check_task_state. A task that waits for a restart does not count as stopped."""
        context = self.monitor.contexts.get(self.task)
        stopped = self.task.state is not TaskState.RUNNABLE and context not in self.monitor.blocked
        if self.caller is not self.task and not stopped:
            raise PerfError(errno.EBUSY, f"{self.task} is neither stopped nor a zombie")

    def _check_own(self) -> None:
        if self.caller is not self.task:
            raise invalid(f"only read and restart may be aimed at another task, as {self.task} is")

    def _permitted(self) -> Context:
        """The task's context, if sys_perfmonctl lets the caller use it."""
        context = self.monitor.contexts.get(self.task)
        if context is None:
            raise invalid(f"{self.task} has no context")
        if self.caller is context.creator or (self.caller is self.task and not context.protected):
            return context
        protected = " is protected, and" if self.caller is self.task else ""
        reason = f"the context{protected} was created by {context.creator}, not by {self.caller}"
        raise PerfError(errno.EPERM, reason)

    def _own(self) -> Context:
        """The context, for a command that a task may aim only at itself."""
        self._check_stopped()
        context = self._permitted()
        self._check_own()
        return context

    @staticmethod
    def _enabled(context: Context) -> Context:
        if not context.enabled:
            raise invalid("the context is not enabled; write enable to its ctl first")
        return context

    # Creation

    def create(self, request: Request) -> None:
        """pfm_context_create."""
        monitor, task = self.monitor, self.task
        self._check_stopped()
        if task in monitor.contexts:
            raise PerfError(errno.EBUSY, f"{task} already has a context")
        self._check_own()
        flags = self._checked_flags(request)
        monitor.sessions.reserve(task, request.cpus)
        try:
            context = Context(task, flags, request.cpus, self._notified(request.notify))
            if request.entries:
                allocated = monitor.allocator.allocate(task, request.entries, request.pmds)
                context.buffer, context.address = allocated
        except PerfError:
            monitor.sessions.release(request.cpus)
            raise
        monitor.contexts[task] = context
        if request.cpus:
            task.pinned_by = "its system-wide perfmon session"
            if task.cpu.index not in request.cpus:
                self.world.migrate(task, self.world.cpus[request.cpus[0]])

    def _checked_flags(self, request: Request) -> Flag:
        """pfx_is_sane, except that a system-wide context may have several CPUs."""
        if unknown := request.flags & ~sum(Flag):
            raise invalid(f"the flags {unknown:#x} are unknown")
        flags = Flag(request.flags)
        system_wide = Flag.SYSTEM_WIDE in flags
        blocking = Flag.NOTIFY_BLOCK in flags
        if request.notify == _INIT:
            raise invalid("init, pid 1, cannot be notified")
        if INHERIT in flags:
            raise invalid("inherit_once and inherit_all exclude each other")
        if system_wide:
            if blocking:
                raise invalid("a system-wide context cannot block on notification")
            if flags & INHERIT:
                raise invalid("a system-wide context cannot be inherited")
            if not request.cpus:
                raise invalid("a system-wide context needs cpus=")
        elif request.cpus:
            raise invalid("cpus= needs flags=system_wide")
        if blocking and not request.notify:
            raise invalid("blocking on notification needs notify=")
        if problem := unimplemented_pmds(request.pmds):
            raise invalid(problem)
        for cpu in request.cpus:
            self.world.online_cpu(cpu)
            if request.allowed is not None and cpu not in request.allowed:
                raise invalid(f"{self.task} is not allowed to run on CPU {cpu}")
        return flags

    def _notified(self, pid: int) -> Task | None:
        if not pid:
            return None
        task = self.world.tasks.get(pid)
        if task is None:
            raise invalid(f"there is no task {pid} to notify")
        _check_may_signal(self.caller, task)
        return task

    # Registers

    def write_pmc(self, number: int, pmc: Pmc) -> None:
        context = self._enabled(self._own())
        context.registers.write_pmc(
            number, pmc, system_wide=bool(context.cpus), can_notify=context.can_notify
        )

    def write_pmd(self, number: int, value: int, short: int, long: int) -> None:
        self._enabled(self._own()).registers.write_pmd(number, value, short, long)

    def read(self, numbers: Sequence[int]) -> None:
        self._check_stopped()
        context = self._enabled(self._permitted())
        context.last_read = [(number, context.registers.read_pmd(number)) for number in numbers]

    # Commands with no argument

    def enable(self) -> None:
        """pfm_enable."""
        context = self._own()
        context.registers, context.overflowed = Registers(), 0
        context.enabled, context.started = True, False
        self.monitor.restarting.pop(context, None)
        self.monitor.unblock(context)

    def disable(self) -> None:
        """pfm_disable."""
        context = self._enabled(self._own())
        context.enabled = context.started = False

    def start(self) -> None:
        """pfm_start."""
        self._enabled(self._own()).started = True

    def stop(self) -> None:
        """pfm_stop."""
        self._enabled(self._own()).started = False

    def restart(self) -> None:
        """pfm_restart."""
        context = self._enabled(self._permitted())
        if self.caller is self.task:
            context.restart()
        else:
            self.monitor.restarting[context] = None
        self.monitor.unblock(context)

    def protect(self) -> None:
        """pfm_protect_context."""
        self._own().protected = True

    def unprotect(self) -> None:
        """pfm_context_unprotect."""
        self._own().protected = False

    def unmap(self) -> None:
        """The first half of `destroy`. Linux has no such command."""
        context = self._own()
        self.monitor.allocator.unmap(self.task, context.buffer if context.address else None)
        context.address = 0

    def destroy(self) -> None:
        """pfm_context_destroy."""
        context = self._own()
        if context.address and context.buffer and context.buffer.mapped:
            self.unmap()
        self.monitor.unblock(context)
        self.monitor.release(context)


PLAIN_COMMANDS: dict[str, Callable[[Call], None]] = {
    command.__name__: command
    for command in (
        Call.enable,
        Call.disable,
        Call.start,
        Call.stop,
        Call.restart,
        Call.protect,
        Call.unprotect,
        Call.unmap,
        Call.destroy,
    )
}
