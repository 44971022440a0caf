"""What the host's /proc says of real processes. One that has gone gives empty answers."""

import errno
import os
from collections import namedtuple

from perffs.host import syscalls

HIDDEN = "?"  # the link of a descriptor that the host does not let us see
_FORKED_WITHOUT_EXEC = 0x40
_NS_PER_CLOCK_TICK = 10**9 // os.sysconf("SC_CLK_TCK")


def text(path: str) -> str:
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as file:
            return file.read().decode(errors="surrogateescape")
    except OSError:
        return ""


def _table(path: str) -> dict[str, str]:
    lines = (line.partition(":") for line in text(path).split("\n") if line)
    return {key: value.strip() for key, _, value in lines}


def status(tid: int) -> dict[str, str]:
    return _table(f"{tid}/status")


def fd_info(tid: int, fd: int) -> dict[str, str]:
    return _table(f"{tid}/fdinfo/{fd}")


def fd_link(tid: int, fd: int) -> str:
    """What a descriptor is. Unlike stat, this cannot wait on a mount that we serve ourselves."""
    try:
        return os.readlink(f"/proc/{tid}/fd/{fd}")
    except PermissionError:
        return _link_of_a_copy(tid, fd)
    except OSError:
        return ""


def copy_fd(tid: int, fd: int) -> int:
    pidfd = os.pidfd_open(int(status(tid).get("Tgid", tid)))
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


def stat(tid: int) -> list[str]:
    """One thread's fields, from its state on: field N of proc(5) is at N - 3."""
    return text(f"{tid}/task/{tid}/stat").rpartition(")")[2].split()


def state(tid: int) -> str:
    return (stat(tid) or ["X"])[0]


Image = namedtuple("Image", ["forked", "code", "stack", "dead"])


def image(tid: int) -> Image | None:
    """What an exec changes: the flag of a mere fork, and where the code and the stack start."""
    if not (fields := stat(tid)):
        return None
    forked = bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
    code = int(fields[23]) & ~1  # 1 stands for an address that we may not see
    return Image(forked, code, int(fields[25]), fields[0] in "XZ")


def comm(tid: int) -> str:
    return text(f"{tid}/comm").removesuffix("\n")


def blocked_in(tid: int) -> list[int]:
    """A sleeping thread's system call and arguments, and last its stack pointer and address."""
    words = text(f"{tid}/syscall").split()
    return [int(word, 0) for word in words] if words[1:] else []


def _numbers(path: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(path) if name.isdigit()]
    except OSError:
        return []


def threads(pid: int) -> list[int]:
    return _numbers(f"/proc/{pid}/task")


def parent(tid: int) -> int:
    fields = stat(tid)
    return int(fields[1]) if fields else 0


def is_descendant(tid: int, ancestor: int) -> bool:
    while tid > 1:
        if (tid := parent(tid)) == ancestor:
            return True
    return False


def descendants(ancestor: int) -> list[int]:
    """Processes, each after its parent."""
    children: dict[int, list[int]] = {}
    for pid in _numbers("/proc"):
        children.setdefault(parent(pid), []).append(pid)
    found = children.pop(ancestor, [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def last_pid() -> int:
    return int(text("loadavg").split()[-1])


def cgroup_of_directory(tid: int, fd: int) -> str | None:
    """The cgroup that a descriptor names, if it is in a cgroup file system."""
    mount_id = fd_info(tid, fd).get("mnt_id")
    for line in text(f"{tid}/mountinfo").splitlines():
        fields = line.split()
        if fields[0] == mount_id and fields[fields.index("-") + 1] in ("cgroup", "cgroup2"):
            return fields[3] + "/" + fd_link(tid, fd).removeprefix(fields[4])
    return None


class ThreadFiles:
    """The two files that are needed for every read of a counter, held open from first use."""

    def __init__(self, tid: int) -> None:
        self._tid = tid
        self._held: dict[str, int] = {}

    def _open(self, name: str) -> int:
        self._held[name] = fd = os.open(f"/proc/{self._tid}/{name}", os.O_RDONLY)
        return fd

    def fd_link(self, fd: int) -> str:
        try:
            return os.readlink(str(fd), dir_fd=self._held.get("fd") or self._open("fd"))
        except PermissionError:
            return fd_link(self._tid, fd)
        except OSError:
            return ""

    def usage(self) -> tuple[int, int]:
        """CPU time, and turns on a CPU. Zeros once the thread has gone."""
        try:
            fd = self._held.get("schedstat") or self._open("schedstat")
            cpu_time, _, turns = os.pread(fd, 128, 0).split()
            return int(cpu_time), int(turns)
        except OSError:  # a kernel may be built without schedstat
            return sum(map(int, stat(self._tid)[11:13])) * _NS_PER_CLOCK_TICK, 0

    def close(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])
