"""One thread that we trace, and what can be done to it while it is stopped."""

import errno
import functools
import os
import signal
from collections.abc import Callable, Sequence
from enum import Enum
from typing import NamedTuple

from perffs.abi.words import as_int, as_long
from perffs.host import memory, procfs, ptrace
from perffs.host.arch import HOST
from perffs.run.family import Family
from perffs.run.trap import seccomp

_JOB_CONTROL = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_ALL_SIGNALS = 2**64 - 1
_HIGHEST_ERRNO = 4095
_RED_ZONE_BYTES = 128
_VDSO_BYTES = 1 << 14
_RESTARTS = (ptrace.ERESTARTSYS, ptrace.ERESTARTNOINTR)
_REPEATING = "a watcher of calls, for `after_call`"


class Stop(Enum):
    NONE = "it runs"
    INTERRUPT = "in the kernel's signal code, with no signal in hand"
    SIGNAL = "in the kernel's signal code, about to take `Tracee.signal`"
    RETURNING = "at the end of a system call, an exec included"
    IN_CALL = "at the start of a system call, or in a fork or an exit"


class LastCall(NamedTuple):
    """The system call that a stopped thread is returning from."""

    number: int
    args: list[int]
    result: int


class Tracee:
    def __init__(self, tid: int, pid: int, family: Family) -> None:
        self.tid = tid
        self.pid = pid
        self.family = family
        self.stop = Stop.NONE
        self.signal = 0  # delivered when it resumes
        self.job_stopped = False
        self.stops = 0  # so far
        self._registers: list[int] | None = None  # as read during this stop
        self._restart_settled_for = -1  # a stop, by its count; see `set_result`
        self.before_resuming: Callable[[], None] = lambda: None  # from any stop, injected or not
        self.call_watchers: set[object] = set()  # while there is one, it stops at every call
        self.actions: list[Callable[[], object]] = []  # for the next stop that can inject

    def when_stopped(self, action: Callable[[], object]) -> None:
        """Stop the thread before its next instruction, and then act. The action can inject.

        If the thread waits for the answer to a trapped call, the stop comes after that call.
        """
        self.actions.append(action)
        if self.stop is Stop.NONE:
            ptrace.interrupt(self.tid)

    def after_call(self, action: Callable[[], object]) -> None:
        """Act once the host has made the trapped call that the thread waits in.

        Before Linux 5.19, asking for the stop can end that wait. The action is then dropped, and
        the handler asks again as the call is repeated. By then its calls are watched, so it stops
        without being interrupted.
        """

        def unless_repeated() -> None:
            if (call := self.last_call()) and -call.result in _RESTARTS:
                self.call_watchers.add(_REPEATING)
            else:
                self.call_watchers.discard(_REPEATING)
                action()

        if _REPEATING in self.call_watchers:
            self.actions.append(unless_repeated)
        else:
            self.when_stopped(unless_repeated)

    def watch_calls(self, watcher: object) -> None:
        """Report its system calls until the watcher is discarded from `call_watchers`."""
        if not self.call_watchers and self.stop is Stop.NONE:
            ptrace.interrupt(self.tid)
        self.call_watchers.add(watcher)

    def note_stop(self, report: ptrace.Report, stop: Stop) -> None:
        self.stop = stop
        self.stops += 1
        self._registers = None
        self.signal = report.signal if stop is Stop.SIGNAL else 0
        self.job_stopped = stop is Stop.INTERRUPT and report.signal in _JOB_CONTROL

    def resume(self) -> None:
        self.stop, self._registers = Stop.NONE, None
        self.before_resuming()
        if self.job_stopped:
            ptrace.stay_stopped(self.tid)
            return
        if self.actions:
            ptrace.interrupt(self.tid)
        ptrace.resume(self.tid, self.signal, to_next_call=bool(self.call_watchers))

    # Registers

    def _read_registers(self) -> list[int] | None:
        """Several observers ask at each stop."""
        if self._registers is None or self.stop is Stop.NONE:
            self._registers = ptrace.user_registers(self.tid)
        return self._registers

    def registers(self) -> list[int]:
        """Its user_regs_struct; `HOST` says what lies where."""
        if words := self._read_registers():
            return words.copy()
        raise ProcessLookupError(errno.ESRCH, f"thread {self.tid} has died, or is 32-bit")

    def set_registers(self, words: list[int]) -> None:
        self._registers = None
        ptrace.set_user_registers(self.tid, words)

    def set_register(self, place: int, value: int) -> None:
        words = self.registers()
        words[place] = value
        self.set_registers(words)

    def last_call(self) -> LastCall | None:
        """None if it stopped between two instructions, or if the architecture does not tell."""
        if not (words := self._read_registers()):
            return None
        if HOST.call_number is None:
            return self._inferred_call(words)
        if (number := as_int(words[HOST.call_number])) < 0:
            return None
        arguments = [words[place] for place in HOST.call_arguments]
        return LastCall(number, arguments, as_long(words[HOST.call_result]))

    def _inferred_call(self, words: list[int]) -> LastCall | None:
        """aarch64 keeps no number, and a call's result takes the place of its first argument.

        Its do_signal steps back to an interrupted call before it stops the thread, and keeps the
        result to itself. ERESTARTSYS is the one that a wait for the daemon gives.
        """
        number, arguments = words[HOST.call_request], [words[at] for at in HOST.call_arguments]
        if self.stop is Stop.RETURNING:
            return LastCall(number, arguments, as_long(words[HOST.call_result]))
        if self._stands_at_a_call(words) and self.stops != self._restart_settled_for:
            return LastCall(number, arguments, -ptrace.ERESTARTSYS)
        return None

    def _stands_at_a_call(self, words: list[int]) -> bool:
        code = memory.read_some(self.tid, words[HOST.program_counter], len(HOST.call_instruction))
        return code == HOST.call_instruction

    def set_result(self, result: int) -> None:
        """Of its `last_call`. A negative one is an errno."""
        if HOST.call_number is not None or self.stop is Stop.RETURNING:
            self.set_register(HOST.call_result, result)
        elif result == -ptrace.ERESTARTNOINTR:
            # Another call makes aarch64's do_signal forget the result, and the thread stays stepped
            # back. The signal goes back to the queue, so the next stop is for it again.
            self.inject("getpid")
            self._restart_settled_for = self.stops + 1

    def return_from_call(self, address: int, result: int) -> None:
        """As `set_result`, even if the kernel has stepped back to restart the call."""
        words = self.registers()
        words[HOST.program_counter], words[HOST.call_result] = address, result
        self.set_registers(words)

    def repeat_call(self, number: int, args: Sequence[int] = ()) -> None:
        """Step back to the instruction of the call that it has just left, and make this call."""
        words = self.registers()
        words[HOST.program_counter] -= len(HOST.call_instruction)
        words[HOST.call_request] = number
        for place, value in zip(HOST.call_arguments, args, strict=False):
            words[place] = value
        self.set_registers(words)

    # Injecting system calls

    def place_on_stack(self, data: bytes) -> int:
        """The address of a copy, for injected calls. The next copy takes its place."""
        top = self.registers()[HOST.perf_registers[HOST.stack_pointer]]
        address = (top - _RED_ZONE_BYTES - len(data)) & -16
        memory.write(self.tid, address, data, "the stack")
        return address

    def inject(self, name: str, *args: int) -> int:
        """Have the stopped thread make a system call that does not block. Raises its errno.

        The filter lets the call by. The thread's signals are blocked meanwhile, and it ends with
        its registers as they were, in the kernel's signal code. A call of its own that was
        interrupted is restarted from there as usual.
        """
        assert self.stop is not Stop.IN_CALL
        if self.stop is Stop.NONE:
            raise ProcessLookupError(errno.ESRCH, f"thread {self.tid} has been killed")
        if self.stop is Stop.RETURNING:
            self._run_to_interrupt()  # or the call's result would overwrite our registers
        saved, mask = self.registers(), ptrace.signal_mask(self.tid)
        words = saved.copy()
        words[HOST.program_counter] = self._call_instruction(saved[HOST.program_counter])
        words[HOST.call_request] = HOST.calls[name]
        for place, value in zip(HOST.call_arguments, seccomp.let_by(name, args), strict=True):
            words[place] = value
        ptrace.set_signal_mask(self.tid, _ALL_SIGNALS)
        self.set_registers(words)
        self._run_to_call()
        self._run_to_call()
        result = as_long(self.registers()[HOST.call_result])
        self._run_to_interrupt()
        self.set_registers(saved)
        ptrace.set_signal_mask(self.tid, mask)
        if -_HIGHEST_ERRNO <= result < 0:
            raise OSError(-result, os.strerror(-result))
        return result

    def _run(self, *, to_next_call: bool) -> ptrace.Report:
        """A signal in hand is passed on. Being blocked, it is queued again with its siginfo."""
        leads_others = self.tid == self.pid and not procfs.is_single_threaded(self.tid)
        self.before_resuming()
        ptrace.resume(self.tid, self.signal, to_next_call=to_next_call)
        if not (report := ptrace.await_stop(self.tid, leads_others=leads_others)):
            self.stop = Stop.NONE
            raise ProcessLookupError(errno.ESRCH, f"thread {self.tid} was killed")
        if report.event:
            self.note_stop(report, Stop.INTERRUPT)
        else:
            self.note_stop(report, Stop.IN_CALL if report.signal == ptrace.AT_CALL else Stop.SIGNAL)
        return report

    def _run_to_call(self) -> None:
        while self._run(to_next_call=True).signal != ptrace.AT_CALL:
            pass  # SIGSTOP cannot be blocked. It takes effect when the thread is resumed for good.

    def _run_to_interrupt(self) -> None:
        while self.stop is not Stop.INTERRUPT:
            ptrace.interrupt(self.tid)
            self._run(to_next_call=False)

    def _call_instruction(self, address: int) -> int:
        """Borrow one, since writing one would disturb the other threads."""
        size = len(HOST.call_instruction)
        if memory.read_some(self.tid, address - size, size) == HOST.call_instruction:
            return address - size
        if vdso := procfs.vdso_address(self.tid):
            return vdso + _call_instruction_in_vdso()
        raise OSError(errno.ENOEXEC, f"no system call instruction is known in thread {self.tid}")


@functools.cache
def _call_instruction_in_vdso() -> int:
    """Its offset, which is the same in every process."""
    pid = os.getpid()
    return memory.read_some(pid, procfs.vdso_address(pid), _VDSO_BYTES).index(HOST.call_instruction)
