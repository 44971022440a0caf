"""What the host's /proc says of real processes. One that has gone gives empty answers."""

import contextlib
import errno
import os
import resource
from collections import namedtuple
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from perffs.host import fd_limit, owner, portable, syscalls

_T = TypeVar("_T")
HIDDEN = "?"  # the link of a descriptor that the host does not let us see
_PF_FORKNOEXEC = 0x40
_AT_SYSINFO_EHDR = 33
_PIECE_BYTES = 1 << 15
_NS_PER_CLOCK_TICK = 10**9 // os.sysconf("SC_CLK_TCK")


def access(function: Callable[[str], _T], path: str) -> _T:
    """Apply a function such as os.stat to a path in /proc, relative or whole. Raises OSError."""
    path = path.removeprefix("/proc/")
    try:
        return function(f"/proc/{path}")
    except PermissionError:
        tid = path.partition("/")[0]
        if not tid.isdigit() or not (user := owner.other_user(int(tid))):
            raise
    with owner.acting_as(user):
        return function(f"/proc/{path}")


def opener(path: str, flags: int) -> int:
    """os.open by way of `access`. It suits the built-in open too."""
    return access(lambda whole: os.open(whole, flags), path)


def _contents(path: str) -> bytes:
    """A file object would first ask for the size, which /proc does not know."""
    fd, pieces = os.open(path, os.O_RDONLY), []
    try:
        while piece := os.read(fd, _PIECE_BYTES):
            pieces.append(piece)
    finally:
        os.close(fd)
    return b"".join(pieces)


def data(path: str) -> bytes:
    try:
        return access(_contents, path)
    except OSError:
        return b""


def text(path: str) -> str:
    return data(path).decode(errors="surrogateescape")


def text_as_its_user(tid: int, name: str) -> str:
    """For a file that shows zeros to others instead of refusing them, as stat does."""
    if user := owner.other_user(tid):
        with contextlib.suppress(PermissionError), owner.acting_as(user):
            if found := text(f"{tid}/{name}"):
                return found
    return text(f"{tid}/{name}")


def link(path: str) -> str:
    try:
        return access(os.readlink, path)
    except OSError:
        return ""


def lines(path: str) -> list[str]:
    """Only a newline ends one. `splitlines` would also cut at characters that a name can hold."""
    return [line for line in text(path).split("\n") if line]


def _table(path: str) -> dict[str, str]:
    rows = (line.partition(":") for line in lines(path))
    return {key: value.strip() for key, _, value in rows}


def status(tid: int) -> dict[str, str]:
    return _table(f"{tid}/status")


def has_signal(status: dict[str, str], number: int, *masks: str) -> bool:
    """Whether the signal is in any of these masks of a `status`, such as "SigBlk"."""
    return any(int(status.get(mask, "0"), 16) & syscalls.signal_bit(number) for mask in masks)


def fd_info(tid: int, fd: int) -> dict[str, str]:
    return _table(f"{tid}/fdinfo/{fd}")


def fd_link(tid: int, fd: int) -> str:
    """What a descriptor is. Unlike stat, this cannot wait on a mount that we serve ourselves."""
    try:
        return access(os.readlink, f"{tid}/fd/{fd}")
    except PermissionError:
        return _link_of_a_copy(tid, fd)
    except OSError:
        return ""


def copy_fd(tid: int, fd: int) -> int:
    pidfd = portable.pidfd_open(int(status(tid).get("Tgid", tid)))
    try:
        return syscalls.syscall("pidfd_getfd", pidfd, fd, 0)
    finally:
        os.close(pidfd)


def _link_of_a_copy(tid: int, fd: int) -> str:
    """A process that is not dumpable hides its fd directory, even from its tracer."""
    try:
        copy = copy_fd(tid, fd)
    except OSError as error:
        return "" if error.errno in (errno.EBADF, errno.ESRCH) else HIDDEN
    try:
        return os.readlink(f"/proc/self/fd/{copy}")
    finally:
        os.close(copy)


def fds(tid: int) -> list[int]:
    return _numbers(f"{tid}/fd")


def has_unused_fd(tid: int) -> bool:
    """Whether a number below its RLIMIT_NOFILE is free. True if the host will not tell us."""
    try:
        limit, _ = portable.prlimit(tid, resource.RLIMIT_NOFILE)
    except OSError:
        return True
    # The last number is nearly always free, which saves listing them all.
    if limit and not fd_link(tid, limit - 1):
        return True
    return sum(fd < limit for fd in fds(tid)) < limit


def epoll_inodes(tid: int, fd: int) -> list[int]:
    """Of the files in an epoll set."""
    entries = (line for line in lines(f"{tid}/fdinfo/{fd}") if line.startswith("tfd:"))
    return [int(line.partition(" ino:")[2].split()[0], 16) for line in entries]


# What an exec changes: the flag of a mere fork, and where the code and the stack start.
Image = namedtuple("Image", ["forked", "code", "stack", "dead"])


class Stat:
    """The fields of one thread's stat file that we use."""

    def __init__(self, line: str) -> None:
        head, _, rest = line.rpartition(")")
        self.comm = head.partition("(")[2]
        field = ["", "pid", "comm", *rest.split()]  # numbered as in proc(5)
        self.state = field[3]
        self.parent = int(field[4])
        self.forked_without_exec = bool(int(field[9]) & _PF_FORKNOEXEC)
        self.minor_faults = int(field[10])
        self.major_faults = int(field[12])
        self.user_ns = int(field[14]) * _NS_PER_CLOCK_TICK
        self.system_ns = int(field[15]) * _NS_PER_CLOCK_TICK
        self.start_time = int(field[22])
        self.start_code = int(field[26]) & ~1  # 1 stands for an address that we may not see
        self.start_stack = int(field[28])

    @property
    def dead(self) -> bool:
        return self.state in "XZ"

    @property
    def image(self) -> Image:
        return Image(self.forked_without_exec, self.start_code, self.start_stack, self.dead)


def stat(tid: int) -> Stat | None:
    line = text(f"{tid}/task/{tid}/stat")
    return Stat(line) if line else None


def state(tid: int) -> str:
    found = stat(tid)
    return found.state if found else "X"


def is_dead(tid: int) -> bool:
    return state(tid) in "XZ"


def image(tid: int) -> Image | None:
    found = stat(tid)
    return found.image if found else None


def auxiliary_vector(tid: int) -> dict[int, int]:
    words = memoryview(data(f"{tid}/auxv")).cast("Q")
    return dict(zip(words[::2], words[1::2], strict=False))


def vdso_address(tid: int) -> int:
    return auxiliary_vector(tid).get(_AT_SYSINFO_EHDR, 0)


def accessible_bytes(tid: int, address: int, size: int, permission: str) -> int:
    """How many of these bytes, from the first on, are mapped with "r" or with "w"."""
    reached = address
    for line in lines(f"{tid}/maps"):
        extent, permissions, _ = line.split(" ", 2)
        start, end = (int(bound, 16) for bound in extent.split("-"))
        if start <= reached < end and permission in permissions:
            reached = end
        if start > reached or reached >= address + size:
            break
    return min(size, reached - address)


def comm(tid: int) -> str:
    return text(f"{tid}/comm").removesuffix("\n")


def blocked_in(tid: int) -> list[int]:
    """A sleeping thread's system call and arguments, and last its stack pointer and address."""
    words = text(f"{tid}/syscall").split()
    return [int(word, 0) for word in words] if words[1:] else []


def _numbers(path: str) -> list[int]:
    try:
        return [int(name) for name in access(os.listdir, path) if name.isdigit()]
    except OSError:
        return []


def processes() -> list[int]:
    return _numbers("")


def threads(pid: int) -> list[int]:
    return _numbers(f"{pid}/task")


def is_thread_of(tid: int, pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}/task/{tid}")


def is_single_threaded(tid: int) -> bool:
    """A directory has a link from each directory in it, and two more."""
    try:
        return os.stat(f"/proc/{tid}/task").st_nlink == 3
    except OSError:
        return False


def parent(tid: int) -> int:
    found = stat(tid)
    return found.parent if found else 0


def is_descendant(tid: int, ancestor: int) -> bool:
    while tid > 1:
        if (tid := parent(tid)) == ancestor:
            return True
    return False


def descendants(ancestor: int) -> list[int]:
    """Processes, each after its parent."""
    children: dict[int, list[int]] = {}
    for pid in processes():
        children.setdefault(parent(pid), []).append(pid)
    found = children.pop(ancestor, [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def last_pid() -> int:
    return int(text("loadavg").split()[-1])


Mount = namedtuple("Mount", ["id", "device", "root", "path", "type", "source", "options"])


def _unescaped(field: str) -> str:
    """mountinfo writes a space, a tab, a newline and a backslash in octal."""
    if "\\" in field:
        for character in " \t\n\\":
            field = field.replace(f"\\{ord(character):03o}", character)
    return field


def mounts(tid: int, type_prefix: str = "") -> list[Mount]:
    """Each after those that it covers. `options` are the file system's own."""
    found = []
    for line in lines(f"{tid}/mountinfo"):
        of_mount, _, of_file_system = line.partition(" - ")
        if not of_file_system.startswith(type_prefix):
            continue
        id_, _, device, root, path, *_ = of_mount.split(" ")
        fields = [id_, device, root, path, *of_file_system.split(" ")[:3]]
        found.append(Mount(*map(_unescaped, fields)))
    return found


def mount_of(tid: int, fd: int) -> Mount | None:
    """None for a descriptor that is on no mount of the thread's, such as a pipe."""
    mount_id = fd_info(tid, fd).get("mnt_id")
    return next((mount for mount in mounts(tid) if mount.id == mount_id), None)


def cgroups(tid: int) -> list[tuple[list[str], str]]:
    """For each hierarchy, its controllers and the thread's cgroup. Version 2's has none listed."""
    rows = (line.split(":", 2) for line in lines(f"{tid}/cgroup"))
    return [(controllers.split(",") if controllers else [], path) for _, controllers, path in rows]


class ThreadFiles:
    """The files that are needed for every read of a counter, held open while there is room."""

    def __init__(self, tid: int) -> None:
        self._tid = tid
        self._held: dict[str, int] = {}

    def _hold(self, name: str, flags: int = os.O_RDONLY) -> int | None:
        fd = os.open(f"/proc/{self._tid}/{name}", flags)
        if not fd_limit.may_cache(fd):
            os.close(fd)
            return None
        self._held[name] = fd
        return fd

    def fd_link(self, fd: int) -> str:
        try:
            if directory := self._held.get("fd") or self._hold("fd"):
                return os.readlink(str(fd), dir_fd=directory)
        except PermissionError:
            pass
        except OSError:
            return ""
        return fd_link(self._tid, fd)

    @contextlib.contextmanager
    def link_reader(self, fd: int) -> Iterator[Callable[[], str]]:
        """A quicker `fd_link` for one number, which may raise OSError once the thread closes it.

        /proc looks the number up at each reading, even of a link that is held open.
        """
        name, reader = f"fd/{fd}", partial(self.fd_link, fd)
        with contextlib.suppress(OSError):  # the thread may be another user's
            if link := self._hold(name, portable.O_PATH | os.O_NOFOLLOW):
                os.readlink("", dir_fd=link)
                reader = partial(os.readlink, "", dir_fd=link)
        try:
            yield reader
        finally:
            if name in self._held:
                os.close(self._held.pop(name))

    def usage(self) -> tuple[int, int]:
        """CPU time, and turns on a CPU. Zeros once the thread has gone."""
        try:
            fd = self._held.get("schedstat") or self._hold("schedstat")
            line = os.pread(fd, 128, 0) if fd else data(f"{self._tid}/schedstat")
            cpu_time, _, turns = line.split()
            return int(cpu_time), int(turns)
        except (OSError, ValueError):  # a kernel may be built without schedstat
            found = stat(self._tid)
            return (found.user_ns + found.system_ns, 0) if found else (0, 0)

    def close(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])
