"""A private mount namespace in which the machine's files lie at their real paths."""

import os

from perffs.host import portable, syscalls
from perffs.run.launch import layout

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 0x1000, 0x4000, 0x80000
# The files are laid out on a tmpfs here, which one of its own directories covers in the end.
_STAGE = "/sys/bus"


def _mount(source: str, target: str, flags: int, kind: bytes | None = None) -> None:
    options = b"mode=755" if kind else None
    syscalls.checked(
        syscalls.libc.mount(os.fsencode(source), os.fsencode(target), kind, flags, options)
    )


def _unshare() -> None:
    try:
        syscalls.syscall("unshare", _NEW_MOUNTS)
    except PermissionError:
        uid, gid = os.geteuid(), os.getegid()
        syscalls.syscall("unshare", _NEW_MOUNTS | _NEW_USERS)
        maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _mount("none", "/", _RECURSIVE | _SLAVE)


def _mount_tracefs() -> None:
    """Where the host has not, and lets us. With no options, this changes nothing outside."""
    if not os.path.ismount(layout.TRACEFS):
        syscalls.libc.mount(b"tracefs", layout.TRACEFS.encode(), b"tracefs", 0, None)


def is_allowed() -> bool:
    """Whether `Stage` would work. A failure halfway cannot be undone, so a child tries."""
    if not (child := os.fork()):
        try:
            Stage()
        except OSError:
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


class Stage:
    """Moves this process to a new namespace. Fill `directory` with sys/ and proc/, then `show`."""

    def __init__(self) -> None:
        _unshare()
        self._host = {path: os.open(path, portable.O_PATH) for path in layout.host_directories()}
        _mount("perffs", _STAGE, 0, b"tmpfs")
        self.directory = os.open(_STAGE, os.O_RDONLY)

    def show(self) -> None:
        for path, fd in self._host.items():
            if not os.path.lexists(_STAGE + path):
                os.mkdir(_STAGE + path)
                _mount(f"/proc/self/fd/{fd}", _STAGE + path, _BIND | _RECURSIVE)
            os.close(fd)
        for parent, _, names in os.walk(f"{_STAGE}/proc"):
            for name in names:
                self._cover(f"{parent}/{name}".removeprefix(_STAGE))
        self._cover("/sys/kernel/notes")
        if layout.shows_host_tracefs(_STAGE):
            _mount_tracefs()
        else:
            os.makedirs(_STAGE + layout.TRACEFS, exist_ok=True)  # empty, without --tracepoints
            for path in layout.EMPTIED:
                self._cover(path, layout.TRACEFS)
        if layout.stand_in_for_debugfs(_STAGE):
            self._cover(layout.DEBUGFS)
        self._cover("/sys/devices")
        self._cover(_STAGE)

    def _cover(self, path: str, source: str | None = None) -> None:
        if os.path.exists(path):
            _mount(_STAGE + (source or path), path, _BIND | _RECURSIVE)
            _mount("none", path, _BIND | _REMOUNT | _READ_ONLY)
