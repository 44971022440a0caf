"""A real thread, as the kernel sees a caller."""

import mmap
import os
import resource
from collections.abc import Mapping
from functools import cached_property

from perffs.abi.owners import F_OWNER_PGRP
from perffs.host import portable, procfs, syscalls
from perffs.host.arch import HOST
from perffs.host.memory import ProcessMemory
from perffs.kernel import Caller, Capability, EventFile, NotFound, OutOfReach, Owner
from perffs.run.calls import credentials
from perffs.run.calls.dumpable import Dumpability
from perffs.run.descriptors.shared_ring import SharedRing
from perffs.run.host_events.requests import HostRequests
from perffs.run.identity import cgroups
from perffs.run.pid_namespaces import NO_THREAD
from perffs.run.session import Session
from perffs.run.threads.thread import Thread
from perffs.run.trap.listener import Call
from perffs.text import U64
from perffs.world.task import DEFAULT_MEMLOCK, Task, cgroup_path


class ThreadCaller(Caller):
    """One call's."""

    def __init__(self, session: Session, call: Call) -> None:
        super().__init__(ProcessMemory(call.tid))
        self._session = session
        self._tid = call.tid

    # Who it is

    @cached_property
    def thread(self) -> Thread:
        """Asking makes its process's threads tasks, which a call like F_GETFL has no need of."""
        return self._session.threads.caller(self._tid, self._session.family)

    @cached_property
    def uid(self) -> int:
        self.thread.read_uid()
        return self.thread.task.uid

    def capable(self, capability: Capability) -> bool:
        if self._session.family.uid is not None:  # --uid decides alone
            return super().capable(capability)
        return bool(self._capabilities & 1 << capability)

    @cached_property
    def _capabilities(self) -> int:
        return credentials.capabilities(self._tid)

    @property
    def task(self) -> Task:
        return self.thread.task

    @property
    def out_of_turn(self) -> bool:
        return True

    @property
    def own_registers(self) -> int:
        """On aarch64, perf record -g asks for the link register, on an x86 machine too."""
        return HOST.sampled_registers

    @property
    def host(self) -> HostRequests | None:
        if not self._session.system.options.host_events:
            return None
        return HostRequests(self._session.threads, self._tid)

    # What its numbers mean

    def fget(self, fd: int, role: str) -> EventFile:
        descriptor = self._session.table.find(self._tid, fd)
        return descriptor.file if descriptor else super().fget(fd, role)

    def is_open(self, fd: int) -> bool:
        return bool(procfs.fd_link(self._tid, fd))

    def has_unused_fd(self) -> bool:
        return procfs.has_unused_fd(self._tid)

    def cgroup_of(self, fd: int) -> str | None:
        if simulated := self._session.cgroups.path_of(self._tid, fd):
            return simulated
        mount = procfs.mount_of(self._tid, fd)
        if not mount or mount.type not in ("cgroup", "cgroup2"):
            return super().cgroup_of(fd)
        if not os.path.isdir(f"/proc/{self._tid}/fd/{fd}"):
            return super().cgroup_of(fd)
        if not cgroups.has_perf_controller(mount):
            return None
        below_mount = procfs.fd_link(self._tid, fd).removeprefix(mount.path)
        return cgroup_path(f"{mount.root}/{below_mount}")

    def global_tid(self, pid: int) -> int:
        tid = self._session.pids.global_id(self._tid, pid)
        if tid == NO_THREAD:
            raise NotFound(f"the caller's pid namespace has no task {pid}")
        if self._session.threads.is_outsider(tid, self._session.family):
            raise OutOfReach(f"{pid} is a real process outside the tree of this program")
        return tid

    def finds_dumpable(self, task: Task) -> bool:
        dumpability = self._session.family.observer(Dumpability)
        return not task.real or dumpability.is_dumpable(task.pid, task.tid)

    @property
    def pid_namespace(self) -> Mapping[int, int] | None:
        return self._session.pids.of(self._tid)

    def find_owner(self, owner: Owner) -> Owner:
        """The daemon sends the signals, and must not lend a program its reach."""
        id_ = self._session.pids.global_id(self._tid, owner.id)
        own_group = owner.kind == F_OWNER_PGRP and id_ == os.getpgid(self._tid)
        if not own_group and not self._session.family.includes(id_):
            raise NotFound(f"{owner.id} is not a process in the tree of this program")
        return owner._replace(id=id_)

    # Mapping a ring

    @property
    def page_size(self) -> int:
        return syscalls.PAGE

    @property
    def memlock(self) -> int:
        try:
            self.task.memlock = portable.prlimit(self.task.pid, resource.RLIMIT_MEMLOCK)[0] & U64
        except OSError:
            self.task.memlock = DEFAULT_MEMLOCK
        return self.task.memlock

    @property
    def can_rdpmc(self) -> bool:
        """The engine answers the instruction, and so does identity/processor.py for a tracee."""
        return self.thread.runner is not None or (HOST.name == "x86_64" and self.thread.traced)

    def allocate_ring(self, size: int) -> mmap.mmap:
        return SharedRing.allocate(size)

    def can_map(self, memory: mmap.mmap) -> bool:
        return isinstance(memory, SharedRing)
