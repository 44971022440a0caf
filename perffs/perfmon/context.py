"""pfm_context: one task's monitoring state."""

from collections.abc import Callable, Sequence
from enum import IntFlag

from perffs import limits
from perffs.abi.words import set_bits
from perffs.perfmon.buffer import Buffer
from perffs.perfmon.registers import Registers
from perffs.world.task import Task


class Flag(IntFlag):
    INHERIT_ONCE = 0x1
    INHERIT_ALL = 0x2
    NOTIFY_BLOCK = 0x4
    SYSTEM_WIDE = 0x8


INHERIT = Flag.INHERIT_ONCE | Flag.INHERIT_ALL


class Signals:
    """Unread notifications. Each is one line, where Linux would send a SIGPROF."""

    def __init__(self) -> None:
        self.unread = bytearray()
        self.closed = False
        self.waiters: dict[object, Callable[[], None]] = {}

    def send(self, pid: int, overflowed: int) -> None:
        if not self.closed and len(self.unread) < limits.PERFMON_NOTIFY_BYTES:
            self.unread += f"{pid} {overflowed:#x}\n".encode()
            self._wake()

    def take(self, size: int) -> bytes:
        taken = bytes(self.unread[:size])
        del self.unread[:size]
        return taken

    def close(self) -> None:
        self.closed = True
        self._wake()

    def _wake(self) -> None:
        waiters, self.waiters = self.waiters, {}
        for waiter in waiters.values():
            waiter()


class Context:
    def __init__(self, task: Task, flags: Flag, cpus: Sequence[int], notify: Task | None) -> None:
        self.task = self.creator = task
        self.flags = flags
        self.cpus = cpus  # those of a system-wide context
        self.notify = notify
        self.signals = self.creator_signals = Signals()
        self.registers = Registers()
        self.buffer: Buffer | None = None
        self.address = 0  # where the buffer is mapped; 0 in a context that was inherited
        self.enabled = self.started = self.protected = False
        self.overflowed = 0  # a mask of the counters whose overflow froze it
        self.last_read: list[tuple[int, int]] = []

    @property
    def frozen(self) -> bool:
        return bool(self.overflowed)

    @property
    def counting(self) -> bool:
        return self.started and not self.frozen and self.task.alive

    @property
    def can_notify(self) -> bool:
        return bool(self.notify and self.notify.alive)

    @property
    def blocks(self) -> bool:
        """Whether a notification puts the task to sleep."""
        return Flag.NOTIFY_BLOCK in self.flags and self.can_notify and self.notify is not self.task

    def inherited(self, task: Task) -> "Context":
        """pfm_inherit. The child writes to the same buffer, but has no mapping of it."""
        child = Context(task, self.flags & ~Flag.INHERIT_ONCE, (), self.notify)
        child.creator, child.creator_signals = self.creator, self.creator_signals
        child.enabled, child.started, child.protected = self.enabled, self.started, self.protected
        child.registers, child.buffer = self.registers.inherited(), self.buffer
        if child.buffer:
            child.buffer.references += 1
        return child

    def signal(self) -> None:
        """pfm_send_notification_signal.

        An inherited context also notifies through its creator's, so a monitor polls one file.
        """
        if not self.can_notify:
            return
        self.signals.send(self.task.tid, self.overflowed)
        if self.creator_signals is not self.signals:
            self.creator_signals.send(self.task.tid, self.overflowed)

    def restart(self) -> None:
        """Load the long resets, empty the buffer and unfreeze.

        In Linux this is pfm_restart, or pfm_ovfl_block_reset if another task asked for it.
        """
        for number in set_bits(self.registers.reset_by(self.overflowed)):
            pmd = self.registers.pmds[number]
            pmd.load(pmd.long)
        self.overflowed = 0
        if self.buffer:
            self.buffer.count = 0
