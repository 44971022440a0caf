"""The hooks by which the rest of run/ hears of ptrace stops."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from perffs.run.trap.tracee import Tracee


class Observer:
    """Override what you need, and list the class in run/observers.py.

    The thread is stopped during each hook, and is resumed afterwards. Where a hook says so,
    `Tracee.inject` works. ProcessLookupError, from a thread that is killed meanwhile, is ignored.
    """

    def at_fork(self, parent: "Tracee", child: "Tracee") -> None:
        """A new thread or process, which has not run yet. Only the parent is sure to be stopped."""

    def at_exec(self, tracee: "Tracee", former_tid: int) -> bool:
        """Before the new program's first instruction. Can inject.

        True hides the exec from the observers after this one.
        """
        return False

    def at_signal(self, tracee: "Tracee", number: int) -> None:
        """A signal is about to be delivered, unless the hook sets `tracee.signal` to 0.

        Can inject. A signal that is still set then goes back to the queue, and is reported again.
        """

    def at_interrupt(self, tracee: "Tracee") -> None:
        """It was interrupted, is stopped by job control, or is new. Can inject."""

    def at_call_entry(self, tracee: "Tracee", number: int, args: list[int]) -> None:
        """Only while `tracee.call_watchers` has a member. The seccomp filter runs after this."""

    def at_call_exit(self, tracee: "Tracee") -> None:
        """Only while `tracee.call_watchers` has a member. Can inject."""

    def at_exit(self, tracee: "Tracee") -> None:
        """It is ending, and its parent has not heard yet. If it was killed, it may be gone."""

    def before_giving_way(self, tracee: "Tracee") -> None:
        """A debugger wants it, so undo whatever needs us as its tracer. Can inject."""
