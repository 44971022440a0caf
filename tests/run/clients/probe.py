#!/usr/bin/env python3
"""Differential probe of perf_event_open(2).

Prints one ``name: outcome`` line per case. Outcomes hold no raw times, ids or
addresses, so two implementations of the interface can be compared with diff.
Only software events on this process and its children are used, always with
exclude_kernel, so no privilege is needed while perf_event_paranoid is 2 or less.
Each case runs in a process of its own: a crash or a hang costs one line.

Arguments, if any, are prefixes of the names of the cases to run.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import mmap
import os
import platform
import select
import signal
import struct
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SYS_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}[platform.machine()]
PAGE = mmap.PAGESIZE
CPU = min(os.sched_getaffinity(0))
MS = 1_000_000
CASE_TIMEOUT_S = 30

TYPE_SOFTWARE = 1
SW_CPU_CLOCK = 0
SW_TASK_CLOCK = 1
SW_PAGE_FAULTS = 2
SW_DUMMY = 9

DISABLED = 1 << 0
INHERIT = 1 << 1
PINNED = 1 << 2
EXCLUSIVE = 1 << 3
EXCLUDE_KERNEL = 1 << 5
EXCLUDE_HV = 1 << 6
MMAP = 1 << 8
COMM = 1 << 9
FREQ = 1 << 10
ENABLE_ON_EXEC = 1 << 12
TASK = 1 << 13
WATERMARK = 1 << 14
SAMPLE_ID_ALL = 1 << 18
MMAP2 = 1 << 23
USE_CLOCKID = 1 << 25
WRITE_BACKWARD = 1 << 27

SAMPLE_IP = 1 << 0
SAMPLE_TID = 1 << 1
SAMPLE_TIME = 1 << 2
SAMPLE_ADDR = 1 << 3
SAMPLE_ID = 1 << 6
SAMPLE_CPU = 1 << 7
SAMPLE_PERIOD = 1 << 8
SAMPLE_STREAM_ID = 1 << 9
SAMPLE_BRANCH_STACK = 1 << 11
SAMPLE_REGS_USER = 1 << 12
SAMPLE_IDENTIFIER = 1 << 16

FORMAT_ENABLED = 1 << 0
FORMAT_RUNNING = 1 << 1
FORMAT_ID = 1 << 2
FORMAT_GROUP = 1 << 3
FORMAT_LOST = 1 << 4

FLAG_FD_CLOEXEC = 1 << 3

IOC_ENABLE = 0x2400
IOC_DISABLE = 0x2401
IOC_REFRESH = 0x2402
IOC_RESET = 0x2403
IOC_PERIOD = 0x40082404
IOC_SET_OUTPUT = 0x2405
IOC_ID = 0x80082407
IOC_PAUSE_OUTPUT = 0x40042409
IOC_FLAG_GROUP = 1

PR_SET_NAME = 15
PR_TASK_PERF_EVENTS_DISABLE = 31
PR_TASK_PERF_EVENTS_ENABLE = 32

DATA_HEAD = 1024
DATA_TAIL = 1032
RECORD_NAMES = {
    1: "MMAP",
    2: "LOST",
    3: "COMM",
    4: "EXIT",
    5: "THROTTLE",
    6: "UNTHROTTLE",
    7: "FORK",
    8: "READ",
    9: "SAMPLE",
    10: "MMAP2",
}

# Field name -> (struct format, offset) in struct perf_event_attr.
ATTR_FIELDS = {
    "type": ("I", 0),
    "size": ("I", 4),
    "config": ("Q", 8),
    "period": ("Q", 16),
    "sample_type": ("Q", 24),
    "read_format": ("Q", 32),
    "bits": ("Q", 40),
    "wakeup": ("I", 48),
    "branch_sample_type": ("Q", 72),
    "clockid": ("i", 92),
    "reserved_2": ("H", 110),
}

LIBC = ctypes.CDLL(None, use_errno=True)
CASES: list[Callable[[], str]] = []


def case(function: Callable[[], str]) -> Callable[[], str]:
    """Register a case."""
    CASES.append(function)
    return function


def libc(name: str, *args: int, wide: bool = False) -> int:
    """Call a C library function with integer arguments; raise OSError on -1."""
    function = getattr(LIBC, name)
    function.restype = ctypes.c_long if wide else ctypes.c_int
    result = int(function(*map(ctypes.c_long, args)))
    if result == -1:
        raise OSError(ctypes.get_errno(), name)
    return result


def attempt(function: Callable[..., object], *args: object, **kwargs: object) -> str:
    """Return "ok", or the name of the errno that the call fails with."""
    try:
        function(*args, **kwargs)
    except OSError as error:
        if error.errno == errno.EOPNOTSUPP:  # The same number as ENOTSUP.
            return "EOPNOTSUPP"
        return errno.errorcode.get(error.errno or 0, str(error.errno))
    return "ok"


def show(**parts: object) -> str:
    """Format the parts of an outcome."""
    return " ".join(f"{key}={str(value).replace(', ', ',')}" for key, value in parts.items())


class Attr:
    """A perf_event_attr (user-only task-clock by default) followed by zeroes."""

    def __init__(self, **fields: int) -> None:
        self.buffer = ctypes.create_string_buffer(2 * PAGE)
        values = {"type": TYPE_SOFTWARE, "size": 128, "config": SW_TASK_CLOCK, **fields}
        values["bits"] = values.get("bits", 0) | EXCLUDE_KERNEL | EXCLUDE_HV
        for name, value in values.items():
            code, offset = ATTR_FIELDS[name]
            struct.pack_into(code, self.buffer, offset, value)

    @property
    def size(self) -> int:
        """The size field, which the kernel may overwrite."""
        return int(struct.unpack_from("I", self.buffer, 4)[0])

    def open(self, pid: int = 0, cpu: int = -1, group: int = -1, flags: int = 0) -> int:
        """Call perf_event_open."""
        address = ctypes.addressof(self.buffer)
        return libc("syscall", SYS_PERF_EVENT_OPEN, address, pid, cpu, group, flags)


def event(pid: int = 0, cpu: int = -1, group: int = -1, flags: int = 0, **fields: int) -> int:
    """Open an event; keywords other than the system call's own are attr fields."""
    return Attr(**fields).open(pid, cpu, group, flags)


def tracker(bits: int, **options: int) -> int:
    """Open a dummy event, which yields side-band records only."""
    return event(config=SW_DUMMY, bits=bits, **options)


def ioctl(fd: int, request: int, argument: int = 0) -> int:
    """Issue an ioctl with an integer argument."""
    return libc("ioctl", fd, request, argument)


def event_id(fd: int) -> int:
    """Return the result of PERF_EVENT_IOC_ID."""
    value = ctypes.c_uint64()
    ioctl(fd, IOC_ID, ctypes.addressof(value))
    return value.value


def set_period(fd: int, period: int) -> None:
    """Issue PERF_EVENT_IOC_PERIOD."""
    value = ctypes.c_uint64(period)
    ioctl(fd, IOC_PERIOD, ctypes.addressof(value))


def words(fd: int) -> list[int]:
    """Read an event as 64-bit words."""
    return list(memoryview(os.read(fd, 4096)).cast("Q"))


def count(fd: int) -> int:
    """Read the value of an event that is not in group format."""
    return words(fd)[0]


def spin(milliseconds: int = 3) -> None:
    """Burn at least this much CPU time on this thread, mostly in user mode."""
    end = time.thread_time_ns() + milliseconds * MS
    while time.thread_time_ns() < end:
        sum(range(5000))


def spin_until(done: Callable[[], bool]) -> None:
    """Burn CPU time until the condition holds, or about a second at most."""
    for _ in range(1000):
        if done():
            return
        spin(1)


def advances(fd: int) -> bool:
    """Tell whether an event's value rises while this thread runs."""
    before = count(fd)
    spin()
    return count(fd) > before


def rename(name: str, times: int = 1) -> None:
    """Set this thread's name; each time makes one COMM record."""
    text = ctypes.create_string_buffer(name.encode())
    for _ in range(times):
        libc("prctl", PR_SET_NAME, ctypes.addressof(text), 0, 0, 0)


def exec_shell() -> None:
    """Replace this process with a shell that exits at once."""
    os.execv("/bin/sh", ["sh", "-c", ":"])


def poll(fd: int) -> str:
    """Name the poll events that are ready now."""
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    mask = sum(ready for _, ready in poller.poll(0))
    names = ("IN", "ERR", "HUP", "NVAL")
    return "|".join(name for name in names if mask & getattr(select, "POLL" + name)) or "none"


def map_pages(
    fd: int,
    pages: int,
    prot: int = mmap.PROT_READ | mmap.PROT_WRITE,
    flags: int = mmap.MAP_SHARED,
    offset: int = 0,
) -> int:
    """Call mmap with length and offset in pages, and return the address."""
    return libc("mmap", 0, pages * PAGE, prot, flags, fd, offset * PAGE, wide=True)


def map_file(prot: int) -> tuple[int, int]:
    """Map pages 1 and 2 of a new memory file; return the address and the descriptor."""
    fd = LIBC.memfd_create(b"probe", 0)
    os.ftruncate(fd, 4 * PAGE)
    return map_pages(fd, 2, prot, mmap.MAP_PRIVATE, offset=1), fd


def max_sample_rate() -> int:
    """Return the highest sampling frequency allowed."""
    return int(Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text())


class Child:
    """A forked process that waits to be released, does its work and exits."""

    def __init__(self, work: Callable[[], object] = spin) -> None:
        gate, self.gate = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.close(self.gate)
                if os.read(gate, 1):
                    work()
            finally:
                os._exit(0)
        os.close(gate)

    def finish(self, *, reap: bool = True) -> int:
        """Release the child, wait for it to exit and return its pid."""
        os.write(self.gate, b"x")
        os.waitid(os.P_PID, self.pid, os.WEXITED | (0 if reap else os.WNOWAIT))
        return self.pid


@dataclass(frozen=True)
class Record:
    """A ring buffer record; the body follows the 8-byte header."""

    name: str
    misc: int
    body: bytes

    def __repr__(self) -> str:
        return f"{self.name}/{8 + len(self.body)}/{self.misc:#x}"

    def unpack(self, layout: str, offset: int = 0) -> tuple[int, ...]:
        """Decode fields of the body; a negative offset counts from its end."""
        return struct.unpack_from("=" + layout, self.body, offset)

    def text(self, offset: int) -> str:
        """Decode a NUL-terminated string in the body."""
        return self.body[offset:].split(b"\0")[0].decode()


class Ring:
    """The mapped header page and data pages of an event."""

    def __init__(self, fd: int, pages: int = 4, *, writable: bool = True) -> None:
        prot = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
        self.address = map_pages(fd, 1 + pages, prot)
        self.size = pages * PAGE

    def word(self, offset: int) -> int:
        """Read a 64-bit field of the header page."""
        return ctypes.c_uint64.from_address(self.address + offset).value

    def parse(self, start: int, length: int) -> list[Record]:
        """Decode the records in a span of the data area, which may wrap."""
        data = ctypes.string_at(self.address + PAGE, self.size) * 2
        data = data[start % self.size :][:length]
        records = []
        while data:
            kind, misc, size = struct.unpack_from("IHH", data)
            records.append(Record(RECORD_NAMES.get(kind, str(kind)), misc, data[8:size]))
            data = data[max(size, 8) :]
        return records

    def drain(self) -> list[Record]:
        """Consume the records between data_tail and data_head."""
        head, tail = self.word(DATA_HEAD), self.word(DATA_TAIL)
        records = self.parse(tail, head - tail)
        ctypes.c_uint64.from_address(self.address + DATA_TAIL).value = head
        return records


def first_sample(fd: int) -> Record:
    """Run a disabled sampling event until it has written a record, and return that."""
    ring = Ring(fd)
    ioctl(fd, IOC_ENABLE)
    spin_until(lambda: ring.word(DATA_HEAD) > 0)
    ioctl(fd, IOC_DISABLE)
    return ring.drain()[0]


def open_sized(size: int, dirty: int | None = None) -> str:
    """Open with this attr.size, one byte optionally non-zero; tell what became of the size."""
    attr = Attr(size=size)
    if dirty is not None:
        attr.buffer[dirty] = b"\x01"
    result = attempt(attr.open)
    if attr.size == size:
        return f"{result},size_kept"
    # The kernel's own size grows from release to release.
    plausible = 128 <= attr.size < 512 and attr.size % 8 == 0
    return f"{result},size_rewritten" if plausible else f"{result},size_{attr.size}"


# perf_event_open: validation


@case
def open_size_small() -> str:
    return show(s1=open_sized(1), s63=open_sized(63), s64=open_sized(64))


@case
def open_size_large() -> str:
    return show(zero_tail=open_sized(512), nonzero_tail=open_sized(512, dirty=511))


@case
def open_size_written_back() -> str:
    """Depends on the kernel release: this is its sizeof(struct perf_event_attr)."""
    attr = Attr(size=8)
    return show(result=attempt(attr.open), size=attr.size)


@case
def open_reserved_bits() -> str:
    return show(bit63=attempt(event, bits=1 << 63), reserved_2=attempt(event, reserved_2=1))


@case
def open_unknown_event() -> str:
    return show(type=attempt(event, type=0x7FFF0000), config=attempt(event, config=1000))


@case
def open_unknown_options() -> str:
    return show(
        flags=attempt(event, flags=1 << 20),
        sample_type=attempt(event, sample_type=1 << 50),
        read_format=attempt(event, read_format=1 << 20),
    )


@case
def open_bad_cpu() -> str:
    return show(
        no_pid_no_cpu=attempt(event, pid=-1, cpu=-1),
        huge=attempt(event, cpu=1 << 20),
        negative=attempt(event, cpu=-2),
        valid=attempt(event, cpu=CPU),
    )


@case
def open_dead_pid() -> str:
    return attempt(event, pid=Child().finish())


@case
def open_bad_group_fd() -> str:
    return show(closed=attempt(event, group=999), pipe=attempt(event, group=os.pipe()[0]))


@case
def open_group_mismatch() -> str:
    leader = event()
    return show(
        cpu=attempt(event, group=leader, cpu=CPU),
        task=attempt(event, group=leader, pid=Child().pid),
        own_pid=attempt(event, group=leader, pid=os.getpid()),
    )


@case
def open_pinned_exclusive() -> str:
    leader = event()
    return show(
        pinned_sibling=attempt(event, group=leader, bits=PINNED),
        exclusive_sibling=attempt(event, group=leader, bits=EXCLUSIVE),
        leader=attempt(event, bits=PINNED | EXCLUSIVE),
    )


@case
def open_sample_rate_limits() -> str:
    bits = DISABLED | FREQ
    return show(
        freq_max=attempt(event, bits=bits, period=max_sample_rate()),
        freq_above=attempt(event, bits=bits, period=max_sample_rate() + 1),
        period_top_bit=attempt(event, bits=DISABLED, period=1 << 63),
        period_below=attempt(event, bits=DISABLED, period=(1 << 63) - 1),
    )


@case
def open_sample_options() -> str:
    return show(
        branch_stack=attempt(event, sample_type=SAMPLE_BRANCH_STACK, branch_sample_type=8),
        branch_no_filter=attempt(event, sample_type=SAMPLE_BRANCH_STACK),
        regs_no_mask=attempt(event, sample_type=SAMPLE_REGS_USER),
        bad_clock=attempt(event, bits=USE_CLOCKID, clockid=99),
    )


@case
def open_error_order() -> str:
    dead = Child().finish()
    return show(
        null_attr=attempt(libc, "syscall", SYS_PERF_EVENT_OPEN, 0, 0, -1, -1, 0),
        flags_and_size=attempt(event, flags=1 << 20, size=8),
        size_and_group=attempt(event, size=8, group=999),
        group_and_pid=attempt(event, group=999, pid=dead),
        pid_and_config=attempt(event, pid=dead, config=1000),
    )


# read


@case
def read_short_buffer() -> str:
    fd = event(read_format=FORMAT_ID)
    return show(**{f"n{size}": attempt(os.read, fd, size) for size in (1, 8, 15, 16)})


@case
def read_size_of_every_format() -> str:
    return ",".join(str(len(os.read(event(read_format=bits), 4096))) for bits in range(32))


@case
def read_single_layout() -> str:
    fd = event(read_format=FORMAT_ENABLED | FORMAT_RUNNING | FORMAT_ID | FORMAT_LOST)
    spin()
    value, enabled, running, ident, lost = words(fd)
    return show(
        counted=value > 0, times=enabled == running > 0, id=ident == event_id(fd), lost=lost
    )


@case
def read_group_layout() -> str:
    leader = event(read_format=FORMAT_GROUP | FORMAT_ENABLED | FORMAT_ID, bits=DISABLED)
    fds = [leader, event(group=leader, config=SW_DUMMY), event(group=leader, config=SW_CPU_CLOCK)]
    ioctl(leader, IOC_ENABLE)
    spin()
    members, enabled, *rest = words(leader)
    return show(
        nr=members,
        enabled=enabled > 0,
        counted=[value > 0 for value in rest[::2]],
        ids_in_order=rest[1::2] == [event_id(fd) for fd in fds],
    )


@case
def read_disabled() -> str:
    fd = event(bits=DISABLED, read_format=FORMAT_ENABLED | FORMAT_RUNNING)
    spin()
    initial = words(fd)
    ioctl(fd, IOC_ENABLE)
    running = advances(fd)
    ioctl(fd, IOC_DISABLE)
    stopped = words(fd)
    spin()
    return show(initial=initial, enabled_advances=running, frozen=words(fd) == stopped)


@case
def read_after_reset() -> str:
    fd = event(read_format=FORMAT_ENABLED | FORMAT_RUNNING)
    spin()
    ioctl(fd, IOC_DISABLE)
    before = words(fd)
    ioctl(fd, IOC_RESET)
    after = words(fd)
    return show(counted=before[0] > 0, value=after[0], times_kept=after[1:] == before[1:])


@case
def read_page_faults() -> str:
    area = mmap.mmap(-1, 64 * PAGE, flags=mmap.MAP_PRIVATE)
    fd = event(config=SW_PAGE_FAULTS)
    for page in range(64):
        area[page * PAGE] = 1
    return show(at_least_one_per_page=count(fd) >= 64)


# ioctl and prctl


@case
def ioctl_id() -> str:
    first, second = event(), event()
    return show(
        nonzero=event_id(first) > 0,
        stable=event_id(first) == event_id(first),
        increasing=event_id(second) > event_id(first),
        null=attempt(ioctl, first, IOC_ID),
    )


@case
def ioctl_period_rules() -> str:
    fd = event(bits=DISABLED, period=MS)
    return show(
        valid=attempt(set_period, fd, 2 * MS),
        zero=attempt(set_period, fd, 0),
        top_bit=attempt(set_period, fd, 1 << 63),
        counting_event=attempt(set_period, event(), MS),
    )


@case
def ioctl_refresh_rules() -> str:
    fd = event(bits=DISABLED, period=1000 * MS)
    return show(
        counting_event=attempt(ioctl, event(), IOC_REFRESH, 1),
        inherited=attempt(ioctl, event(bits=INHERIT, period=1000 * MS), IOC_REFRESH, 1),
        sampling=attempt(ioctl, fd, IOC_REFRESH, 1),
        enables=advances(fd),
    )


@case
def ioctl_set_output_rules() -> str:
    target, mapped = event(), event()
    Ring(target)
    Ring(mapped)
    return show(
        unmapped_target=attempt(ioctl, event(), IOC_SET_OUTPUT, event()),
        mapped_source=attempt(ioctl, mapped, IOC_SET_OUTPUT, target),
        other_cpu=attempt(ioctl, event(cpu=CPU), IOC_SET_OUTPUT, target),
        pipe=attempt(ioctl, event(), IOC_SET_OUTPUT, os.pipe()[0]),
        valid=attempt(ioctl, event(), IOC_SET_OUTPUT, target),
    )


@case
def ioctl_set_output_redirects() -> str:
    target = tracker(0)
    ring = Ring(target)
    source = tracker(COMM | SAMPLE_ID_ALL, sample_type=SAMPLE_IDENTIFIER)
    ioctl(source, IOC_SET_OUTPUT, target)
    rename("one")
    records = ring.drain()
    ioctl(source, IOC_SET_OUTPUT, -1)
    rename("two")
    from_source = records[0].unpack("Q", -8) == (event_id(source),)
    return show(records=records, from_source=from_source, detached=ring.drain())


@case
def ioctl_pause_output() -> str:
    fd = tracker(COMM)
    unmapped = attempt(ioctl, fd, IOC_PAUSE_OUTPUT, 1)
    ring = Ring(fd)
    ioctl(fd, IOC_PAUSE_OUTPUT, 1)
    rename("paused", 3)
    paused = ring.drain()
    ioctl(fd, IOC_PAUSE_OUTPUT, 0)
    rename("resumed")
    records = ring.drain()
    return show(unmapped=unmapped, paused=paused, resumed=records, lost=records[0].unpack("QQ")[1])


@case
def ioctl_group_flag_enable() -> str:
    leader = event(bits=DISABLED)
    sibling = event(group=leader, bits=DISABLED)
    ioctl(leader, IOC_ENABLE)
    plain = [advances(leader), advances(sibling)]
    ioctl(leader, IOC_DISABLE)
    ioctl(leader, IOC_ENABLE, IOC_FLAG_GROUP)
    flagged = [advances(leader), advances(sibling)]
    ioctl(sibling, IOC_DISABLE, IOC_FLAG_GROUP)
    return show(plain=plain, flagged=flagged, disabled=[advances(leader), advances(sibling)])


@case
def ioctl_unknown() -> str:
    fd = event()
    return show(perf_magic=attempt(ioctl, fd, 0x247F), is_terminal=os.isatty(fd))


@case
def prctl_disable_enable() -> str:
    fd = event()
    libc("prctl", PR_TASK_PERF_EVENTS_DISABLE, 0, 0, 0, 0)
    disabled = advances(fd)
    libc("prctl", PR_TASK_PERF_EVENTS_ENABLE, 0, 0, 0, 0)
    return show(disabled=disabled, enabled=advances(fd))


# mmap


@case
def mmap_sizes() -> str:
    return show(**{f"p{n}": attempt(map_pages, event(), n) for n in (1, 2, 3, 4, 5, 8, 9)})


@case
def mmap_private_and_offset() -> str:
    return show(
        private=attempt(map_pages, event(), 2, flags=mmap.MAP_PRIVATE),
        offset=attempt(map_pages, event(), 2, offset=1),
    )


@case
def mmap_second_mapping() -> str:
    fd = tracker(COMM)
    first, second = Ring(fd), Ring(fd)
    rename("shared")
    return show(
        heads=[first.word(DATA_HEAD), second.word(DATA_HEAD)],
        other_size=attempt(map_pages, fd, 3),
    )


@case
def mmap_header_page() -> str:
    ring = Ring(event(bits=DISABLED))
    header = ctypes.string_at(ring.address, PAGE)
    version, compat, lock, index, offset, _, _, caps = struct.unpack_from("IIIIqQQQ", header)
    head, tail, data_offset, data_size = struct.unpack_from("4Q", header, DATA_HEAD)
    return show(
        versions=[version, compat],
        lock_even=lock % 2 == 0,
        index=index,
        offset=offset,
        low_capabilities=bin(caps & 7),
        size=struct.unpack_from("I", header, 72)[0],
        head_tail=[head, tail],
        data_pages=[data_offset / PAGE, data_size / PAGE],
    )


@case
def mmap_write_backward() -> str:
    ring = Ring(tracker(COMM | WRITE_BACKWARD), writable=False)
    rename("first")
    rename("second")
    head = ring.word(DATA_HEAD)
    return show(head=head - 2**64, names=[record.text(8) for record in ring.parse(head, 48)])


# poll and signals


@case
def poll_without_data() -> str:
    fd = event()
    unmapped = poll(fd)
    Ring(fd)
    return show(no_buffer=unmapped, empty_buffer=poll(fd))


@case
def poll_after_exit() -> str:
    child = Child()
    fd = event(pid=child.pid)
    Ring(fd)
    alive = poll(fd)
    child.finish()
    return show(alive=alive, exited=poll(fd), again=poll(fd))


@case
def poll_watermark() -> str:
    fd = tracker(COMM | WATERMARK, wakeup=100)
    Ring(fd)
    rename("mark", 4)
    below = poll(fd)
    rename("mark")
    return show(at_96_bytes=below, at_120_bytes=poll(fd), again=poll(fd))


@case
def signal_on_overflow() -> str:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
    fd = event(bits=DISABLED, period=MS)
    Ring(fd)
    fcntl.fcntl(fd, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGRTMIN)
    fcntl.fcntl(fd, fcntl.F_SETFL, os.O_ASYNC)
    ioctl(fd, IOC_REFRESH, 2)
    codes: list[str] = []

    def received_both() -> bool:
        if info := signal.sigtimedwait([signal.SIGRTMIN], 0):
            codes.append({1: "POLL_IN", 6: "POLL_HUP"}.get(info.si_code, str(info.si_code)))
        return len(codes) == 2

    spin_until(received_both)
    return show(codes=codes)


# exec and inheritance


@case
def exec_enables() -> str:
    counted = []
    for work in (spin, exec_shell):
        child = Child(work)
        fd = event(pid=child.pid, bits=DISABLED | ENABLE_ON_EXEC)
        child.finish()
        counted.append(count(fd) > 0)
    return show(without_exec=counted[0], with_exec=counted[1])


@case
def inherit_adds_children() -> str:
    own, inherited = event(), event(bits=INHERIT)
    Child(lambda: spin(60)).finish()
    return show(child_included=count(inherited) - count(own) > 30 * MS)


# Records, shown as type/size/misc


@case
def record_comm() -> str:
    ring = Ring(tracker(COMM))
    for name in ("seven77", "eight888", "a-name-that-is-too-long"):
        rename(name)
    records = ring.drain()
    return show(
        records=records,
        names=[record.text(8) for record in records],
        pid_tid=records[0].unpack("II") == (os.getpid(), os.getpid()),
    )


@case
def record_sample_id_all() -> str:
    os.sched_setaffinity(0, {CPU})
    fields = SAMPLE_TID | SAMPLE_TIME | SAMPLE_ID | SAMPLE_STREAM_ID | SAMPLE_CPU
    fields |= SAMPLE_IDENTIFIER | SAMPLE_IP | SAMPLE_PERIOD
    bits = COMM | SAMPLE_ID_ALL | USE_CLOCKID
    fd = tracker(bits, sample_type=fields, clockid=time.CLOCK_MONOTONIC)
    ring = Ring(fd)
    start = time.monotonic_ns()
    rename("id")
    (record,) = ring.drain()
    pid, tid, when, ident, stream, cpu, _, identifier = record.unpack("IIQQQIIQ", 16)
    return show(
        record=record,
        pid_tid=pid == tid == os.getpid(),
        time=start - MS <= when <= time.monotonic_ns() + MS,
        ids=ident == stream == identifier == event_id(fd),
        cpu=cpu == CPU,
    )


@case
def record_mmap() -> str:
    ring = Ring(tracker(MMAP | SAMPLE_ID_ALL, sample_type=SAMPLE_TID))
    map_file(mmap.PROT_READ)
    address, _ = map_file(mmap.PROT_READ | mmap.PROT_EXEC)
    records = ring.drain()
    return show(
        records=records,
        fields=records[0].unpack("QQQ", 8) == (address, 2 * PAGE, PAGE),
        name=records[0].text(32),
    )


@case
def record_mmap2() -> str:
    ring = Ring(tracker(MMAP | MMAP2 | SAMPLE_ID_ALL, sample_type=SAMPLE_TID))
    _, fd = map_file(mmap.PROT_READ | mmap.PROT_EXEC)
    (record,) = ring.drain()
    major, minor, inode, _, prot, flags = record.unpack("IIQQII", 32)
    stat = os.fstat(fd)
    same_file = (os.makedev(major, minor), inode) == (stat.st_dev, stat.st_ino)
    return show(record=record, file=same_file, prot=prot, flags=flags, name=record.text(64))


@case
def record_fork() -> str:
    ring = Ring(tracker(TASK | SAMPLE_ID_ALL, sample_type=SAMPLE_TID))
    child, me = Child().finish(), os.getpid()
    records = ring.drain()
    return show(
        records=records,
        pids=records[0].unpack("4I") == (child, me, child, me),
        trailer_is_parent=records[0].unpack("II", -8) == (me, me),
    )


@case
def record_exit() -> str:
    child = Child()
    ring = Ring(tracker(TASK | SAMPLE_ID_ALL, pid=child.pid, sample_type=SAMPLE_TID))
    pid, me = child.finish(), os.getpid()
    records = ring.drain()
    return show(records=records, pids=records[0].unpack("4I") == (pid, me, pid, me))


@case
def record_sample_layout() -> str:
    fields = SAMPLE_IDENTIFIER | SAMPLE_IP | SAMPLE_TID | SAMPLE_TIME | SAMPLE_ADDR | SAMPLE_PERIOD
    fd = event(config=SW_CPU_CLOCK, bits=DISABLED, period=MS, sample_type=fields)
    record = first_sample(fd)
    identifier, ip, pid, tid, when, address, period = record.unpack("QQIIQQQ")
    return show(
        record=record,
        id=identifier == event_id(fd),
        user_ip=0 < ip < 1 << 56,
        pid_tid=pid == tid == os.getpid(),
        time=when > 0,
        addr=address,
        period=period,
    )


@case
def record_lost_on_full_ring() -> str:
    fd = tracker(COMM)
    ring = Ring(fd, 1)
    total = PAGE // 8
    rename("fill", total)
    kept = len(ring.drain())
    rename("next")
    records = ring.drain()
    ident, lost = records[0].unpack("QQ")
    return show(
        filled=kept == (PAGE - 1) // 24,
        then=records,
        id=ident == event_id(fd),
        all_accounted=kept + lost == total,
    )


# The descriptor


@case
def fd_dup_outlives_close() -> str:
    fd = event()
    ident, copy = event_id(fd), os.dup(fd)
    os.close(fd)
    return show(closed=attempt(count, fd), same=event_id(copy) == ident, counts=advances(copy))


@case
def fd_shared_across_fork() -> str:
    fd = event()
    Child(lambda: os.close(fd)).finish()
    after_close = advances(fd)
    Child(lambda: ioctl(fd, IOC_DISABLE)).finish()
    return show(after_child_close=after_close, after_child_disable=advances(fd))


@case
def fd_close_sibling() -> str:
    leader = event(read_format=FORMAT_GROUP | FORMAT_ID)
    first, second = event(group=leader), event(group=leader)
    os.close(first)
    data = words(leader)
    return show(nr=data[0], ids=data[2::2] == [event_id(leader), event_id(second)])


@case
def fd_flags() -> str:
    fd = event()
    return show(
        cloexec_default=not os.get_inheritable(fd),
        cloexec_flag=not os.get_inheritable(event(flags=FLAG_FD_CLOEXEC)),
        read_write=fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR,
    )


@case
def fd_write() -> str:
    return attempt(os.write, event(), bytes(8))


def run(function: Callable[[], str]) -> str:
    """Run one case in a process of its own and return its outcome."""
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            signal.alarm(CASE_TIMEOUT_S)
            os.write(writer, function().encode())
        except Exception as error:
            os.write(writer, f"raised {error!r}".encode())
        finally:
            os._exit(0)
    os.close(writer)
    _, status = os.waitpid(pid, 0)
    ready, _, _ = select.select([reader], [], [], 0)
    outcome = os.read(reader, 4096).decode() if ready else ""
    os.close(reader)
    if os.WIFSIGNALED(status):
        return f"killed by signal {os.WTERMSIG(status)}"
    return outcome


def main() -> None:
    """Run the selected cases in order."""
    prefixes = tuple(sys.argv[1:]) or ("",)
    for function in CASES:
        if function.__name__.startswith(prefixes):
            print(f"{function.__name__}: {run(function)}", flush=True)


if __name__ == "__main__":
    main()
