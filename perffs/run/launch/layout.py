"""Which of the host's files the machine's replace, with a mount namespace or without one."""

import os

# Here the machine's directories stand beside the host's disks, network cards and the like.
MERGED = ("/sys/devices", "/sys/devices/system", "/sys/bus")
TRACEFS = "/sys/kernel/tracing"
DEBUGFS = "/sys/kernel/debug"
EMPTIED = (TRACEFS, f"{DEBUGFS}/tracing")
REPLACED = ("/sys/devices", "/sys/bus")
HOST_TRACEFS = "host-tracefs"  # a file of this name beside the mirror asks for the host's
_PMUS = "/sys/bus/event_source/devices"


def shows_host_tracefs(mirror: str) -> bool:
    return os.path.exists(f"{mirror}/{HOST_TRACEFS}")


def stand_in_for_debugfs(mirror: str) -> bool:
    """Older tools look for tracepoints in debugfs alone, so lead them on if it is not mounted.

    Returns whether the mirror now has a directory to show in its place.
    """
    has_tracepoints = shows_host_tracefs(mirror) or os.path.isdir(f"{mirror}{TRACEFS}/events")
    if not has_tracepoints or not os.path.isdir(DEBUGFS) or os.path.ismount(DEBUGFS):
        return False
    os.makedirs(mirror + DEBUGFS, exist_ok=True)
    os.symlink("../tracing", f"{mirror}{DEBUGFS}/tracing")
    return True


def host_directories() -> list[str]:
    """The entries of the merged directories, without the host's PMUs."""
    pmus = os.listdir(_PMUS) if os.path.isdir(_PMUS) else []
    hidden = {f"/sys/devices/{name}" for name in pmus}
    entries = (entry for path in filter(os.path.isdir, MERGED) for entry in os.scandir(path))
    return [entry.path for entry in entries if entry.is_dir() and entry.path not in hidden]
