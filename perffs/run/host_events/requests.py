"""What one call of a program asks of the host. The host's errno is the program's."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import struct
from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.config.host_events import host_type
from perffs.errors import PerfError
from perffs.host import memory, portable, procfs, syscalls
from perffs.kernel import EventFile, EventView
from perffs.run.host_events.bpf import BpfProgram
from perffs.run.host_events.counterpart import Counterpart, cpu_of_the_host
from perffs.run.host_events.privileges import Privileges
from perffs.run.threads import sensors
from perffs.run.threads.mappings import is_in_our_tree
from perffs.text import decode

if TYPE_CHECKING:
    from perffs.run.threads.registry import ThreadRegistry

_QUERY = struct.Struct("II")  # the room for ids, and how many there are; the ids follow
_MOST_PROGRAMS = 64  # BPF_TRACE_MAX_PROGS


@contextlib.contextmanager
def _asking_for(what: str) -> Iterator[None]:
    try:
        yield
    except PerfError:
        raise
    except OSError as error:
        reason = f"the host refused {what}: {error.strerror}"
        raise PerfError(error.errno or errno.EIO, reason) from None


def _compete(old: EventView, new: EventView) -> bool:
    """Whether a breakpoint holds a register wherever a new one would need its own."""
    cpu = new.current_cpu.index if new.cpu == -1 else new.cpu
    return old.task in (None, new.task) and old.cpu in (-1, cpu)


class HostRequests:
    """The kernel's `Host`, for one call by the thread `tid`."""

    def __init__(self, threads: ThreadRegistry, tid: int) -> None:
        self._threads = threads
        self._counterparts = threads.counterparts
        self._tid = tid

    @cached_property
    def _privileges(self) -> Privileges:
        return Privileges.of(self._tid)

    # Opening

    def open(self, event: EventFile) -> Counterpart:
        """For an event that has passed the simulated kernel's checks. It has no id yet."""
        counterpart = Counterpart(event, self._privileges)
        counterpart.opener = event.owner
        with contextlib.ExitStack() as on_failure, _asking_for(event.source):
            on_failure.callback(counterpart.close)
            if counterpart.is_probe:
                self._name_probe(counterpart)
            if counterpart.is_breakpoint:
                self._try_breakpoint(counterpart)
            else:
                _ = counterpart.anchor
            on_failure.pop_all()
        return counterpart

    def _name_probe(self, counterpart: Counterpart) -> None:
        """Its attr points to a name in the program's memory, and must point to one in ours."""
        attr, pmu = counterpart.attr, counterpart.event.pmu
        attr.type = host_type(pmu) or 0
        if not attr.config1:
            return
        name = memory.read_text(self._tid, attr.config1, syscalls.PATH_MAX, "the probe's name")
        if len(name) == syscalls.PATH_MAX:
            raise PerfError(errno.E2BIG, "the probe's name is too long", rule="perf_uprobe_init")
        if pmu == "uprobe" and name:
            # Taps are opened later too, when the file or the caller may be gone.
            file = self._privileges.call(partial(self._open_path, decode(name)))
            counterpart.keep(partial(os.close, file))
            name = b"/proc/self/fd/%d" % file
        buffer = ctypes.create_string_buffer(name)
        counterpart.keep(lambda: buffer)
        attr.config1 = ctypes.addressof(buffer)

    def _open_path(self, path: str) -> int:
        own = f"/proc/{self._tid}"
        if is_in_our_tree(os.path.join(procfs.link(f"{self._tid}/cwd"), path)):
            raise PerfError(errno.EINVAL, f"{path} is a file of perffs, and holds no code")
        if path.startswith("/proc/self/"):
            return os.open(own + path.removeprefix("/proc/self"), portable.O_PATH)
        return os.open(f"{own}/{'root' if path[0] == '/' else 'cwd'}/{path}", portable.O_PATH)

    def _try_breakpoint(self, new: Counterpart) -> None:
        """__reserve_bp_slot counts by CPU, and the host's CPUs are not the machine's.

        So whether the debug registers suffice is tried on a thread of our own.
        """
        try:
            os.close(new.open_on_target(new.attr))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        breakpoints = [one for one in self._counterparts.values() if one.is_breakpoint]
        together = [one for one in breakpoints if _compete(one.event, new.event)]

        def open_all() -> None:
            with contextlib.ExitStack() as closing:
                for one in (*together, new):
                    closing.callback(os.close, sensors.open_event(one.attr, 0))

        self._privileges.call(open_all)

    def open_bpf_output(self, attr: Attr, tid: int, cpu: int) -> int:
        """A real event, since only such can go in a BPF map.

        The host writes to the one for the CPU that a program runs on. So for a CPU that the host
        lacks, an event on any other stays silent.
        """
        if cpu >= 0:
            cpu = cpu_of_the_host(cpu)
        with _asking_for("bpf-output"):
            return self._privileges.call(partial(sensors.open_event, attr, tid, cpu))

    # The ioctls

    def set_filter(self, event_id: int, text: bytes) -> None:
        with _asking_for(f"the filter {decode(text)!r}"):
            self._counterparts[event_id].set_filter(text)

    def modify_breakpoint(self, event_id: int, attr: Attr) -> None:
        with _asking_for("the breakpoint"):
            self._counterparts[event_id].modify_breakpoint(attr)

    def query_bpf(self, event_id: int, address: int) -> None:
        room, _ = _QUERY.unpack(memory.read(self._tid, address, _QUERY.size, "the query"))
        query = ctypes.create_string_buffer(_QUERY.pack(room, 0), _QUERY.size + 4 * _MOST_PROGRAMS)
        anchor = self._counterparts[event_id].anchor
        try:
            with _asking_for("the query"):
                ask = partial(syscalls.syscall, "ioctl", anchor, c.IOC_QUERY_BPF, query)
                self._privileges.call(ask)
        finally:  # ENOSPC also says how many there are
            ids = min(room, _QUERY.unpack_from(query)[1])
            memory.write(self._tid, address, query.raw[: _QUERY.size + 4 * ids], "the query")

    def attach_bpf(
        self, event: EventView, fd: int, cookie: int | None = None, flags: int = 0
    ) -> int | None:
        """With a cookie it makes a link, and returns our descriptor of that."""
        if event.task and not event.task.real:
            reason = f"BPF is not simulated, and the host has no {event.task} to run it in"
            raise PerfError(errno.EINVAL, reason)
        if event.id not in self._counterparts:
            self._counterparts[event.id] = Counterpart(event, self._privileges)
        with _asking_for("the BPF program"):
            program = BpfProgram(procfs.copy_fd(self._tid, fd), cookie, flags)
            link = self._counterparts[event.id].attach(program, self._privileges)
        self._threads.kernel.set_has_program(event, True)
        self._threads.review(event)
        return link
