"""The processes between the daemon and a program, which see to it that nothing is left behind.

    daemon - guard - keeper - program

The keeper ends the program's tree when the program exits or the daemon's socket closes. It shares
the program's process group, so a signal to the group can kill it; the guard, which has a group of
its own, then does the same job.

Two channels lead to the daemon. On `control` come the orders, then ("signal", N) and ("relay", N),
and each wait status goes back. On `setup` the starting program says ("files", pid) and
("listener", pid), each with a descriptor, and waits for an answer; the first is its filter. It may
also say ("scratch", path) or ("failed", step, errno). The exec closes that channel.
"""

import contextlib
import fcntl
import os
import resource
import select
import signal
import socket
import sys
from collections import namedtuple
from collections.abc import Callable

from perffs.host import channel, procfs, rseq, syscalls
from perffs.run.launch import namespace
from perffs.run.trap import seccomp

# `fds` maps the program's descriptors to ours. `file_limit` is RLIMIT_NOFILE, soft and hard.
# `cpus` is how many the machine has.
Orders = namedtuple("Orders", ["argv", "env", "cwd", "fds", "file_limit", "cpus"])
# For a program that is a function of the guard's own process, and is not executed.
Fork = namedtuple("Fork", ["daemon_pid", "function"])
_PR_SET_PTRACER = 0x59616D61
_STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}


def main() -> None:
    control, setup = (socket.socket(fileno=int(fd)) for fd in sys.argv[1:])
    guard(control, setup)


def guard(control: socket.socket, setup: socket.socket, fork: Fork | None = None) -> None:
    try:
        orders = Orders(*channel.receive_now(control))
    except (EOFError, ConnectionError):
        return  # the daemon has gone
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    on_sigchld = signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def restore_signals() -> None:
        signal.signal(signal.SIGCHLD, on_sigchld or signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def become(scratch: str | None) -> None:
        if fork is None:
            _become_program(orders, setup, scratch)
        else:
            _call_function(fork, orders, setup, scratch, restore_signals)

    syscalls.prctl(syscalls.PR_SET_CHILD_SUBREAPER, 1)
    if not (keeper := os.fork()):
        _keep(orders, control, setup, become)
        os._exit(0)
    os.setpgid(0, 0)
    _close(control.detach(), setup.detach(), *orders.fds.values())
    _let_go_of_stderr()
    os.waitpid(keeper, 0)
    _end_tree()
    os._exit(0)


def _close(*fds: int) -> None:
    for fd in set(fds):
        os.close(fd)


def _let_go_of_stderr() -> None:
    """It may be the program's pipe, which must end when the program closes it."""
    os.dup2(1, 2)  # /dev/null


def _keep(
    orders: Orders,
    control: socket.socket,
    setup: socket.socket,
    become: Callable[[str | None], None],
) -> None:
    syscalls.prctl(syscalls.PR_SET_CHILD_SUBREAPER, 1)
    scratch = None
    try:
        if not namespace.is_allowed():
            from perffs.run.launch.scratch import make_scratch  # its imports are slow

            try:
                scratch = make_scratch(orders.cpus)
            except OSError as error:
                channel.send_now(setup, ("failed", "scratch", error.errno or 0))
                return
            channel.send_now(setup, ("scratch", os.path.realpath(scratch.name)))
        if not (program := os.fork()):
            control.close()
            become(scratch.name if scratch else None)
        _close(setup.detach(), *orders.fds.values())
        _let_go_of_stderr()
        _wait(program, control)
    except (EOFError, ConnectionError):
        pass  # the daemon has gone
    finally:
        _end_tree()
        if scratch:
            scratch.cleanup()


def _wait(program: int, control: socket.socket) -> None:
    """Reap orphans and pass signals on until the program exits. EOFError if it is to be ended."""
    woken, waker = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    poller = select.poll()
    for fd in (woken, control.fileno()):
        poller.register(fd, select.POLLIN)
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
        if pid == program:
            channel.send_now(control, status)
            if os.WIFEXITED(status) or os.WIFSIGNALED(status):
                return
        if pid:
            continue  # there may be more to collect
        for fd, _ in poller.poll():
            if fd == woken:
                os.read(woken, 4096)
                continue
            kind, number = channel.receive_now(control)
            if kind == "signal" or not _has_had(program, number):
                os.kill(program, number)


def _has_had(program: int, number: int) -> bool:
    """What reached us too was sent to the whole group, as by Ctrl-C, and so to the program."""
    reached_us = signal.sigtimedwait([number], 0) is not None
    # SIGCONT and the signals that stop each discard the other, so finding the other tells the same.
    if number in _STOPS:
        reached_us |= signal.SIGCONT in signal.sigpending()
    elif number == signal.SIGCONT:
        reached_us |= not _STOPS.isdisjoint(signal.sigpending())
    return reached_us and os.getpgid(program) == os.getpgrp()


def _end_tree() -> None:
    with contextlib.suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for pid in procfs.descendants(os.getpid()):
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.kill(pid, signal.SIGKILL)
                os.waitpid(-1, 0)


def _become_program(orders: Orders, setup: socket.socket, scratch: str | None) -> None:
    """Never returns. The daemon learns of a successful exec when `setup` closes."""
    step = "files"
    try:
        filter_ = _show_files(setup, scratch)
        step = "cwd"
        if orders.cwd is not None:
            os.chdir(orders.cwd)
        step = "descriptors"
        setup = _arrange_descriptors(orders.fds, setup)
        step = "seccomp"
        _ask(setup, "listener", seccomp.install(filter_))
        step = "exec"
        resource.setrlimit(resource.RLIMIT_NOFILE, orders.file_limit)
        _restore_signals()
        os.execvpe(orders.argv[0], orders.argv, orders.env)
    except OSError as error:
        channel.send_now(setup, ("failed", step, error.errno or 0))
    finally:
        os._exit(127)


def _call_function(
    fork: Fork,
    orders: Orders,
    setup: socket.socket,
    scratch: str | None,
    restore_signals: Callable[[], None],
) -> None:
    """As `_become_program`, but the process keeps its memory, descriptors and signal handlers."""
    step = "files"
    try:
        try:
            with contextlib.suppress(OSError):  # for Yama, since the daemon is not our ancestor
                syscalls.prctl(_PR_SET_PTRACER, fork.daemon_pid)
            filter_ = _show_files(setup, scratch)
            # The filter refuses rseq, which glibc takes as fatal if the parent thread has it.
            step = "rseq area"
            rseq.unregister()
            step = "seccomp"
            _ask(setup, "listener", listener := seccomp.install(filter_))
        except OSError as error:
            channel.send_now(setup, ("failed", step, error.errno or 0))
            return
        _close(listener, setup.detach())
        os.environ.update(orders.env)
        restore_signals()
        fork.function()
        os._exit(0)
    finally:
        os._exit(127)


def _show_files(setup: socket.socket, scratch: str | None) -> bytes:
    """Have the daemon lay out the machine's files. It answers with the seccomp filter."""
    syscalls.prctl(syscalls.PR_SET_PDEATHSIG, signal.SIGKILL)
    stage = None if scratch else namespace.Stage()
    directory = stage.directory if stage else os.open(scratch or "", os.O_RDONLY)
    filter_ = _ask(setup, "files", directory)
    if stage:
        stage.show()
    return filter_


def _ask(setup: socket.socket, kind: str, fd: int) -> bytes:
    """Hand a descriptor over, and wait until the daemon has dealt with it."""
    channel.send_now(setup, (kind, os.getpid()), [fd])
    return bytes(channel.receive_now(setup))


def _arrange_descriptors(fds: dict[int, int], setup: socket.socket) -> socket.socket:
    """Leave the program these descriptors and no others. Returns `setup`, out of their way."""
    above = max([2, *fds]) + 1
    moved = socket.socket(fileno=fcntl.fcntl(setup, fcntl.F_DUPFD_CLOEXEC, above))
    copies = {fd: fcntl.fcntl(ours, fcntl.F_DUPFD_CLOEXEC, above) for fd, ours in fds.items()}
    _close(0, 1, 2, setup.detach(), *fds.values())
    for fd, copy in copies.items():
        os.dup2(copy, fd)
    return moved


def _restore_signals() -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
