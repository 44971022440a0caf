"""Finishing the transfers that perffs has cut short.

A blocking write, or a receive with MSG_WAITALL, sleeps until all its bytes have moved. Only a
signal that the program takes ends it early. But a traced thread is also woken by our interrupts and
by signals that it ignores, such as SIGCHLD, and the call then returns the count so far. So the
thread is made to repeat the call, and on its way in that is changed into one for the next piece.
"""

import signal
from dataclasses import dataclass

from perffs.abi.words import as_long
from perffs.host import procfs, ptrace
from perffs.host.arch import HOST
from perffs.run.calls.restart.pieces import Transfer, unfinished_transfer
from perffs.run.trap.observer import Observer
from perffs.run.trap.tracee import LastCall, Tracee

_IGNORED_BY_DEFAULT = (signal.SIGCHLD, signal.SIGURG, signal.SIGWINCH, signal.SIGCONT)


@dataclass
class _Progress:
    transfer: Transfer
    call: LastCall
    returns_to: int
    done: int
    asked: int = 0  # by the piece that is under way


class ShortTransfers(Observer):
    def __init__(self) -> None:
        self._unfinished: dict[Tracee, _Progress] = {}

    def at_signal(self, tracee: Tracee, number: int) -> None:
        if tracee in self._unfinished:
            if not _ignores(tracee.tid, number):
                self._give_up(tracee)
        elif (progress := _cut_short(tracee)) and _ignores(tracee.tid, number):
            self._go_on(tracee, progress)

    def at_interrupt(self, tracee: Tracee) -> None:
        if tracee.job_stopped:
            self._give_up(tracee)
        elif tracee not in self._unfinished and (progress := _cut_short(tracee)):
            self._go_on(tracee, progress)

    def _go_on(self, tracee: Tracee, progress: _Progress) -> None:
        self._unfinished[tracee] = progress
        tracee.set_result(-ptrace.ERESTARTNOINTR)
        tracee.watch_calls(self)

    def _give_up(self, tracee: Tracee) -> None:
        """Between two pieces. The call returns what has moved so far, as on Linux."""
        if progress := self._unfinished.get(tracee):
            tracee.return_from_call(progress.returns_to, progress.done)
            self.at_exit(tracee)

    def at_call_entry(self, tracee: Tracee, number: int, args: list[int]) -> None:
        if progress := self._unfinished.get(tracee):
            piece = progress.transfer.piece_after(progress.done)
            progress.asked = piece.size
            _set_call(tracee, HOST.calls[piece.call], piece.args)

    def at_call_exit(self, tracee: Tracee) -> None:
        progress = self._unfinished.get(tracee)
        if not progress or not progress.asked:
            return
        moved = as_long(tracee.registers()[HOST.call_result])
        whole, progress.asked = moved == progress.asked, 0
        progress.done += max(0, moved)
        _set_call(tracee, progress.call.number, progress.call.args)
        if whole and progress.done < progress.transfer.size:
            tracee.repeat_call(progress.call.number)
        else:
            self._give_up(tracee)  # if we are the cause again, the next stop will tell

    def before_giving_way(self, tracee: Tracee) -> None:
        self._give_up(tracee)

    def at_exit(self, tracee: Tracee) -> None:
        self._unfinished.pop(tracee, None)
        tracee.call_watchers.discard(self)


def _set_call(tracee: Tracee, number: int, args: list[int]) -> None:
    assert HOST.call_number is not None  # or `last_call` would have had no result to show
    words = tracee.registers()
    words[HOST.call_number] = number
    for place, value in zip(HOST.call_arguments, args, strict=True):
        words[place] = value
    tracee.set_registers(words)


def _ignores(tid: int, number: int) -> bool:
    status = procfs.status(tid)
    if procfs.has_signal(status, number, "SigCgt"):
        return False
    return number in _IGNORED_BY_DEFAULT or procfs.has_signal(status, number, "SigIgn")


def _cut_short(tracee: Tracee) -> _Progress | None:
    """The call that the thread is leaving, if left alone it would have slept to move more."""
    call = tracee.last_call()
    if not call or not (transfer := unfinished_transfer(tracee.tid, call)):
        return None
    return _Progress(transfer, call, tracee.registers()[HOST.program_counter], call.result)
