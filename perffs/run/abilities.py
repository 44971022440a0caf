"""What `perffs run` needs of the host. `probe()` tries each thing, and imports no trio."""

import ctypes
import errno
import os
import signal
import struct
from collections.abc import Callable
from typing import NamedTuple

from perffs.host import cpuid, syscalls
from perffs.host.arch import HOST, KNOWN
from perffs.run.launch import namespace
from perffs.run.trap import seccomp


class Ability(NamedTuple):
    name: str
    lost: str  # without it
    remedy: str
    essential: bool = False  # no program can run without it
    ok: bool = True
    error: str = ""  # what the host answered

    def lacking(self, code: int) -> "Ability":
        return self._replace(ok=False, error=os.strerror(code) if code else "")

    def __str__(self) -> str:
        cause = f" ({self.error})" if self.error else ""
        return f"this host lacks {self.name}{cause}, so {self.lost}; {self.remedy}"


ARCHITECTURE = Ability(
    "a tested architecture",
    f"no program can run on {HOST.name}",
    f"use {' or '.join(KNOWN)}, or perffs mount",
    essential=True,
)
SECCOMP = Ability(
    "seccomp user notification",
    "no program can run",
    "use Linux 5.9 or later, outside any other perffs run or seccomp listener",
    essential=True,
)
PERF_EVENT_OPEN = Ability(
    "an unfiltered perf_event_open",
    "a program under gdb or strace can open no event",
    "in Docker, add --cap-add PERFMON",
)
NAMESPACE = Ability(
    "private mount namespaces",
    "each call on a path takes a round trip to the daemon",
    "allow user namespaces (sysctl user.max_user_namespaces, and on Ubuntu"
    " kernel.apparmor_restrict_unprivileged_userns=0), or in Docker add"
    " --cap-add SYS_ADMIN --security-opt apparmor=unconfined",
)
PTRACE = Ability(
    "ptrace",
    "forks, execs and exits are noticed late, and short processes may be missed",
    "set kernel.yama.ptrace_scope to 0 or 1, and run perffs outside strace -f",
)
HOST_EVENTS = Ability(
    "software perf events",
    "the addresses in samples come from ptrace, which is slower and coarser",
    "set the host's kernel.perf_event_paranoid to 2",
)
CPUID_FAULTING = Ability(
    "CPUID faulting",
    "only perf, PAPI and libpfm4 see the machine's CPU, and other programs the host's",
    "use a CPU, or a virtual machine, that has cpuid_fault in /proc/cpuinfo",
)


def _trace_a_child() -> None:
    if not (child := os.fork()):
        syscalls.prctl(syscalls.PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.pause()
    try:
        syscalls.syscall("ptrace", syscalls.PTRACE_SEIZE, child, 0, 0)
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def _open_task_clock() -> None:
    software, task_clock, user_only = 1, 1, 0b1100000
    attr = struct.pack("IIQ24xQ16x", software, 64, task_clock, user_only)
    syscalls.syscall("perf_event_open", ctypes.create_string_buffer(attr), 0, -1, -1, 0)


def _tried(ability: Ability, attempt: Callable[[], object]) -> Ability:
    """In a child, since most attempts cannot be undone."""
    if not (child := os.fork()):
        code = errno.EIO
        try:
            attempt()
            code = 0
        except OSError as error:
            code = error.errno or code
        finally:
            os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return ability.lacking(code if code > 0 else errno.EPERM) if code else ability


def probe() -> list[Ability]:
    """Every ability, with `ok` set by trying it. This forks, so call it before any thread starts.

    `str()` of one that is not ok is a whole sentence, with what is lost and the remedy.
    """
    if not HOST.calls:
        return [ARCHITECTURE.lacking(0)]
    unfiltered = _tried(PERF_EVENT_OPEN, seccomp.check_not_outranked)
    # Where a filter refuses the call, no sysctl helps.
    host_events = HOST_EVENTS if unfiltered.ok else HOST_EVENTS._replace(remedy=unfiltered.remedy)
    return [
        ARCHITECTURE,
        _tried(SECCOMP, lambda: seccomp.install(seccomp.assemble({}))),
        unfiltered,
        _tried(NAMESPACE, namespace.Stage),
        _tried(PTRACE, _trace_a_child),
        _tried(host_events, _open_task_clock),
        *([_tried(CPUID_FAULTING, cpuid.check_faulting)] if HOST.name == "x86_64" else []),
    ]
