"""The host's files that speak of CPUs: /proc/stat, /proc/PID/status and a cgroup's cpuset.

They change all the time, so the mirror cannot hold them. An open gets a copy in memory instead.
Some monitors keep such a file open and rewind it, so a copy is renewed for as long as it is open.
"""

import os
import re
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from perffs.host import fd_limit, portable, procfs, syscalls
from perffs.host.timer import Timer
from perffs.kernel import Kernel
from perffs.run.identity.whereabouts import allowed_cpus
from perffs.run.session import Session
from perffs.run.trap.listener import PASS, Answer, Call
from perffs.run.trap.observer import Observer
from perffs.run.trap.tracee import Tracee
from perffs.text import NS_PER_MS, NS_PER_S, format_cpu_list
from perffs.tree.linux.topology import cpu_mask
from perffs.world.task import Cpu

_STATUS = re.compile(r"/proc/(self|thread-self|\d+)(?:/task/(\d+))?/status").fullmatch
_CPUSETS = ("cpuset.cpus", "cpuset.cpus.effective", "cpuset.effective_cpus")
ENDINGS = ("stat", "status", *_CPUSETS)  # of the paths that are worth a closer look
_RENEWAL_NS = 50 * NS_PER_MS
_MOST_KEPT = 64
_NS_PER_TICK = NS_PER_S // os.sysconf("SC_CLK_TCK")


class _Copy(NamedTuple):
    fd: int  # ours
    content: Callable[[], bytes]


class ProcFiles(Observer):
    def __init__(self, session: Session) -> None:
        self._session = session
        self._copies: dict[tuple[int, int], _Copy] = {}  # by the opener's pid and descriptor
        self._timer: Timer | None = None  # while there are any

    def open(self, call: Call, path: str, close_on_exec: bool) -> Answer:
        pid = call.tracee.pid if call.tracee else int(procfs.status(call.tid).get("Tgid", 0))
        content = self._content_at(path, call.tid, pid)
        if not content or not fd_limit.has_room() or not (data := content()):
            return PASS
        copy = _Copy(portable.memfd_create(os.path.basename(path)), content)
        try:
            os.write(copy.fd, data)
            theirs = syscalls.reopen(copy.fd, os.O_RDONLY)
            number = call.hand_over(theirs, close_on_exec=close_on_exec)
            if call.tracee:  # else we would not hear of its exit
                self._keep((pid, number), copy._replace(fd=os.dup(copy.fd)))
        finally:
            os.close(copy.fd)
        return number

    # Contents

    def _content_at(self, path: str, tid: int, pid: int) -> Callable[[], bytes] | None:
        if path == "/proc/stat":
            return self._stat
        if path.startswith("/sys/fs/cgroup/") and path.endswith(_CPUSETS):
            return self._cpuset if os.path.exists(path) else None
        return self._status_at(path, tid, pid)

    def _cpuset(self) -> bytes:
        """hwloc and others leave out the CPUs that it does not name."""
        return f"{format_cpu_list(cpu.index for cpu in self._session.world.online())}\n".encode()

    def _stat(self) -> bytes:
        self._session.daemon.set_time()
        of_host = procfs.data("stat").splitlines(keepends=True)
        others = b"".join(line for line in of_host if not line.startswith(b"cpu"))
        return _cpu_times(self._session.kernel).encode() + others

    def _status_at(self, path: str, tid: int, pid: int) -> Callable[[], bytes] | None:
        """None for what the host is to answer: the ids of another pid namespace, say."""
        if not (found := _STATUS(path)) or self._session.pids.of(tid) is not None:
            return None
        process = {"self": pid, "thread-self": tid}.get(found[1]) or int(found[1])
        target = int(found[2] or process)
        if target != tid and not self._session.family.includes(target):
            return None
        return partial(self._status, process, target, running=target == tid)

    def _status(self, process: int, tid: int, *, running: bool) -> bytes:
        cpus, world = allowed_cpus(self._session, tid), self._session.world
        ours = {
            "Cpus_allowed": cpu_mask(world, cpus),
            "Cpus_allowed_list": format_cpu_list(cpu.index for cpu in cpus),
        }
        if tid in self._session.tracer.tracees:
            ours["TracerPid"] = "0"  # or a program would take us for its debugger
        if running:
            ours["State"] = "R (running)"  # it sleeps only because it waits for us
        lines = []
        for line in procfs.data(f"{process}/task/{tid}/status").split(b"\n"):
            key = line.partition(b":")[0].decode()
            lines.append(f"{key}:\t{ours[key]}".encode() if key in ours else line)
        return b"\n".join(lines)

    # Keeping them fresh

    def _keep(self, key: tuple[int, int], copy: _Copy) -> None:
        if key in self._copies:
            self._drop(key)
        elif len(self._copies) == _MOST_KEPT:
            self._drop(next(iter(self._copies)))
        self._copies[key] = copy
        if not self._timer:
            self._timer = Timer()
            self._timer.set(time.monotonic_ns() + _RENEWAL_NS)
            self._session.dispatcher.add(self._timer.fd, self._renew)

    def _drop(self, key: tuple[int, int]) -> None:
        os.close(self._copies.pop(key).fd)
        if self._timer and not self._copies:
            self._session.dispatcher.remove(self._timer.fd)
            os.close(self._timer.fd)
            self._timer = None

    def _renew(self, _: int) -> None:
        assert self._timer is not None
        self._timer.set(time.monotonic_ns() + _RENEWAL_NS)
        for key, copy in list(self._copies.items()):
            if not _is_open(*key, copy) or not (data := copy.content()):
                self._drop(key)
            elif not _is_half_read(*key, copy):
                os.ftruncate(copy.fd, os.pwrite(copy.fd, data, 0))

    def at_exit(self, tracee: Tracee) -> None:
        for key in [key for key in self._copies if key[0] == tracee.tid]:
            self._drop(key)


def _cpu_times(kernel: Kernel) -> str:
    """show_stat's first lines. All the time that a CPU was not idle counts as user time."""
    world = kernel.world
    idle = {cpu: min(kernel.task_status(cpu.idle).runtime, world.now) for cpu in world.cpus}

    def line(name: str, cpus: list[Cpu]) -> str:
        user = sum((world.now - idle[cpu]) // _NS_PER_TICK for cpu in cpus)
        return f"{name} {user} 0 0 {sum(idle[cpu] // _NS_PER_TICK for cpu in cpus)} 0 0 0 0 0 0\n"

    each = (line(f"cpu{cpu.index}", [cpu]) for cpu in world.online())
    return line("cpu ", world.cpus) + "".join(each)


def _is_open(pid: int, number: int, copy: _Copy) -> bool:
    """The link is read first, since a stat of some other file could wait for our own mount."""
    if not procfs.fd_link(pid, number).startswith("/memfd:"):
        return False
    try:
        return os.path.samestat(procfs.access(os.stat, f"{pid}/fd/{number}"), os.fstat(copy.fd))
    except OSError:
        return False


def _is_half_read(pid: int, number: int, copy: _Copy) -> bool:
    """Its next read must go on with the same text."""
    return 0 < int(procfs.fd_info(pid, number).get("pos", 0)) < os.fstat(copy.fd).st_size
