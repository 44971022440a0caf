"""A program that is no process: it makes raw system calls on the kernel, as a door would."""

import struct
import sys

from perffs.abi import attr as attrs
from perffs.abi.attr import Attr
from perffs.kernel import Buffer, Caller, NotFound, OutOfReach

DATA = 0x1000  # the address of an attr or an argument
UNMAPPED = 0x100000
PAGE = 4096
HIDDEN_PID = 777
CGROUP_FD, OTHER_HIERARCHY_FD = 50, 51


class Program(Caller):
    """Its descriptors are numbered from 3. It is the task `tid` of the machine."""

    def __init__(self, box, tid=100, uid=0, capabilities=None):
        super().__init__(Buffer(bytes(DATA + 2 * PAGE)))
        self.kernel = box.kernel
        self.files = {}
        self.signals = []
        self.table_is_full = False
        self._capabilities = capabilities
        self._task, self._uid = box.kernel.world.tasks[tid], uid

    uid = property(lambda self: self._uid)
    task = property(lambda self: self._task)

    def capable(self, capability):
        if self._capabilities is None:
            return super().capable(capability)
        return capability.name in self._capabilities

    def fget(self, fd, role):
        return self.files[fd] if fd in self.files else super().fget(fd, role)

    def is_open(self, fd):
        return fd in (0, 1, 2) or fd in self.files

    def has_unused_fd(self):
        return not self.table_is_full

    def cgroup_of(self, fd):
        cgroups = {CGROUP_FD: "/web", OTHER_HIERARCHY_FD: None}
        return cgroups[fd] if fd in cgroups else super().cgroup_of(fd)

    def global_tid(self, pid):
        if pid == HIDDEN_PID:
            raise OutOfReach("it is someone else's")
        return pid

    def find_owner(self, owner):
        if owner.id not in self.kernel.world.tasks:
            raise NotFound("no such process")
        return owner

    def kill_fasync(self, fasync, band, times):
        self.signals += [(fasync.fd, band.name)] * times

    def send_sig_perf(self, task, addr, times):
        self.signals += [(task.tid, "TRAP_PERF")] * times

    def put(self, data):
        assert self.memory.write(DATA, data)
        return DATA

    def get(self, layout, offset=0):
        return struct.unpack(layout, self.memory.read(DATA + offset, struct.calcsize(layout)))

    def open_at(self, address, pid=0, cpu=-1, group_fd=-1, flags=0):
        with self.kernel.perf_event_open(self, address, pid, cpu, group_fd, flags) as file:
            fd = 3 + len(self.files)
            self.files[fd] = file
            file.send_signals_with(self)
        return fd

    def open(self, pid=0, cpu=-1, group_fd=-1, flags=0, size=attrs.SIZE, tail=b"", **fields):
        """By default, cycles of the caller. `tail` lies after the attr."""
        data = bytearray(Attr(**fields).pack(sys.byteorder) + tail)
        struct.pack_into("I", data, attrs.OFFSETS["size"], size)
        return self.open_at(self.put(data.ljust(PAGE, b"\0")), pid, cpu, group_fd, flags)

    def ioctl(self, fd, request, argument=0):
        self.files[fd].ioctl(self, request, argument, fd)

    def fcntl(self, fd, command, argument=0):
        return self.files[fd].fcntl(self, fd, command, argument)

    def mmap(self, fd, pages, **arguments):
        return self.files[fd].mmap(self, (1 + pages) * PAGE, **arguments)

    def count(self, fd):
        return struct.unpack_from("Q", self.files[fd].read())[0]
