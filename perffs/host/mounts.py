"""Finding, preparing and clearing perffs mounts."""

import contextlib
import os
import re
import select
import signal
from collections.abc import Iterator
from typing import Literal

from perffs.errors import MOUNT_GONE, StartError
from perffs.host import portable, procfs
from perffs.host.procfs import Mount

FS_TYPE = "fuse.perffs"
Others = Literal["nothing", "read", "write"]  # what users other than the owner may do in a mount
_STOP_SECONDS = 5
_JANITOR = """
read -r _
grep -qF "$2" /proc/self/mountinfo && { fusermount3 -uz -- "$1" || umount -l -- "$1"; }
"""


def _started_at(pid: int) -> int | None:
    """With the pid, this names a process for good. None if it is gone or a zombie."""
    stat = procfs.stat(pid)
    return stat.start_time if stat and not stat.dead else None


class AlreadyMounted(StartError):
    def __init__(self, path: str) -> None:
        super().__init__(f"perffs is already mounted on {path}; stop it with perffs unmount")


def own_source(*, for_a_program: bool) -> str:
    """The source field of this daemon's mount, by which `unmount` finds the daemon to stop.

    A daemon that runs a program outlives its mount, so it goes by another name.
    """
    kind = "perffs-run" if for_a_program else "perffs"
    return f"{kind}:{os.getpid()}:{_started_at(os.getpid())}"


@contextlib.contextmanager
def janitor(path: str, source: str) -> Iterator[None]:
    """Keep a small process that clears this daemon's mount if the daemon is killed.

    libfuse's auto_unmount misses about one kill in twelve, and AppArmor may forbid it.
    """
    import subprocess

    with subprocess.Popen(
        ["/bin/sh", "-c", _JANITOR, "perffs-janitor", path, f" {FS_TYPE} {source} "],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    ):
        yield


def _daemon_of(mount: Mount) -> int | None:
    match = re.fullmatch(r"perffs:(\d+):(\d+)", mount.source)
    return int(match[1]) if match and _started_at(int(match[1])) == int(match[2]) else None


def absolute(directory: str | os.PathLike[str]) -> str:
    """Resolve the path without looking into the directory itself, whose daemon may be hung."""
    path = os.path.abspath(directory)
    path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    return os.path.realpath(path) if not mount_at(path) and os.path.islink(path) else path


def every_mount() -> list[Mount]:
    return procfs.mounts(os.getpid())


def mount_at(path: str) -> Mount | None:
    """The topmost mount on an absolute path."""
    return {mount.path: mount for mount in every_mount()}.get(path)


def refuse_if_mounted(path: str) -> None:
    if (mount := mount_at(path)) and mount.type == FS_TYPE:
        raise AlreadyMounted(path)


def _is_stale(mount: Mount) -> bool:
    if _daemon_of(mount):
        return False
    try:
        os.statvfs(mount.path)  # its daemon may be in another pid namespace
    except OSError as error:
        return error.errno in MOUNT_GONE
    return False


def _detach(path: str) -> None:
    import subprocess

    complaint = "fusermount3 is not installed"
    for command in (["fusermount3", "-uz", "--", path], ["umount", "-l", "--", path]):
        try:
            complaint = subprocess.run(command, capture_output=True, text=True, timeout=10).stderr
        except FileNotFoundError:
            continue
        if (mount := mount_at(path)) is None or mount.type != FS_TYPE:
            return
    raise StartError(f"cannot unmount {path}: {complaint.strip()}")


def prepare(directory: str | os.PathLike[str]) -> str:
    """Make the directory ready to mount on, and return its absolute path."""
    path = absolute(directory)
    if (mount := mount_at(path)) and mount.type == FS_TYPE:
        if not _is_stale(mount):
            raise AlreadyMounted(path)
        _detach(path)
    try:
        os.makedirs(path, exist_ok=True)
        if os.listdir(path):
            refuse_if_mounted(path)  # since we looked: those files would be another daemon's
            raise StartError(f"{path} is not empty, and a mount would hide its files")
    except FileExistsError:
        raise StartError(f"{path} is a file, not a directory") from None
    except OSError as error:
        raise StartError(f"cannot mount on {path}: {error.strerror}") from None
    return path


def unmount(directory: str | os.PathLike[str]) -> None:
    """Stop the daemon, and clear whatever it leaves."""
    path = absolute(directory)
    mount = mount_at(path)
    if mount is None or mount.type != FS_TYPE:
        raise StartError(f"perffs is not mounted on {path}")
    if pid := _daemon_of(mount):
        _stop(pid, path)
    if mount_at(path) == mount:
        _detach(path)


def _stop(pid: int, path: str) -> None:
    try:
        process = portable.pidfd_open(pid)
    except ProcessLookupError:
        return
    try:
        for number in (signal.SIGTERM, signal.SIGKILL):
            portable.pidfd_send_signal(process, number)
            portable.pidfd_send_signal(process, signal.SIGCONT)
            if select.select([process], [], [], _STOP_SECONDS)[0]:
                return
    except ProcessLookupError:
        return
    except PermissionError:
        raise StartError(f"the daemon of {path} belongs to another user") from None
    finally:
        os.close(process)
