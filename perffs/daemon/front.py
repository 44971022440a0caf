"""The process that the caller of `perffs run` waits for.

    shell - front - daemon - guard - keeper - program

A shell learns that a job has stopped from the process that it started, so that process must stop
when the program does. The daemon cannot, since the program's other processes still need it. So the
front stands for the program: it hands signals to the daemon, stops when told, and ends as the
daemon does.
"""

import contextlib
import os
import select
import signal
from collections.abc import Iterable
from typing import NoReturn

from perffs.host import procfs, syscalls
from perffs.host.ending import end_as

_NAMES = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "WINCH", "CONT", "TSTP", "TTIN", "TTOU")
_STOPS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
# Real-time signals queue, so an order cannot merge with a signal from the terminal.
_ORDERS = {signal.SIGRTMIN + index: stop for index, stop in enumerate(_STOPS)}
WAKING_SECONDS = 0.01  # between two attempts
_OBEYED = 0  # among the job signals: the front has stopped as it was told, and has gone on


def relayed_signals() -> list[signal.Signals]:
    """One that we were told to ignore, as by nohup, stays ignored in the program."""
    numbers = [signal.Signals[f"SIG{name}"] for name in _NAMES]
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


class Front:
    """Making one forks. The parent becomes the front, and only the child, the daemon, returns."""

    def __init__(self, fds: Iterable[int]) -> None:
        """The front closes `fds`, which are the program's."""
        self._pid = os.getpid()
        self.open_orders = 0  # to stop, which it has yet to obey or to wake from
        awaited = [*relayed_signals(), *_ORDERS, signal.SIGCHLD]
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
        # Stops and SIGCONT come as bytes on this pipe, since their order matters. As signals,
        # Python would handle them in the order of their numbers.
        self.job_signals, writer = os.pipe()
        if daemon := os.fork():
            for fd in fds:
                os.close(fd)
            _stand_for_the_program(daemon, awaited, writer)
        os.close(writer)
        syscalls.prctl(syscalls.PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != self._pid:
            os._exit(1)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def read_job_signals(self) -> list[int]:
        """Once `job_signals` is readable. Raises EOFError if the front has gone."""
        if not (numbers := os.read(self.job_signals, 64)):
            raise EOFError
        self.open_orders -= numbers.count(_OBEYED)
        return [number for number in numbers if number != _OBEYED]

    def stop(self, number: int) -> None:
        self.open_orders += 1
        os.kill(self._pid, signal.SIGRTMIN + _STOPS.index(signal.Signals(number)))

    def wake(self) -> None:
        if procfs.state(self._pid) == "T":
            os.kill(self._pid, signal.SIGCONT)

    def wake_for_good(self) -> None:
        """Before the daemon ends, after which nobody would wake it."""
        self.wake()
        with contextlib.suppress(EOFError):
            while self.open_orders:
                if select.select([self.job_signals], [], [], WAKING_SECONDS)[0]:
                    self.read_job_signals()
                self.wake()


def _stand_for_the_program(daemon: int, awaited: list[int], job_signals: int) -> NoReturn:
    heard: set[int] = set()  # since the job last went on
    while True:
        info = signal.sigwaitinfo(awaited)
        if info.si_signo == signal.SIGCHLD:
            pid, status = os.waitpid(daemon, os.WNOHANG)
            if pid:
                end_as(status)
        elif info.si_pid != daemon:
            if info.si_signo in (*_STOPS, signal.SIGCONT):
                heard.add(info.si_signo)
                os.write(job_signals, bytes([info.si_signo]))
            elif info.si_signo not in _ORDERS:
                os.kill(daemon, info.si_signo)
        elif stop := _ORDERS.get(info.si_signo):
            # A shell takes SIGTSTP for the user's Ctrl-Z, and abandons the loop that it is in.
            _stop(stop if stop in heard else signal.SIGSTOP)
            heard.clear()
            os.write(job_signals, bytes([_OBEYED]))


def _stop(number: int) -> None:
    signal.raise_signal(number)
    mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
