"""A scenario with one task: a likeness of a process that is running on this host."""

import contextlib
import os
from pathlib import Path
from typing import Any

from perffs.abi.constants import NAMESPACES
from perffs.config.importing import scenario_text
from perffs.errors import StartError
from perffs.host import procfs
from perffs.text import readable


def _comm(pid: int, tid: int) -> str:
    return readable(procfs.text(f"{pid}/task/{tid}/comm").removesuffix("\n").replace("\n", " "))


def _maps(pid: int) -> list[str]:
    try:
        text = Path(f"/proc/{pid}/maps").read_text("utf-8", errors="replace")
    except OSError as error:
        raise StartError(f"cannot read the mappings of process {pid}: {error.strerror}") from None
    # The gate page is in every process's list, but is no mapping, and perf never announces it.
    return [line.rstrip() for line in text.split("\n") if line and "[vsyscall]" not in line]


def _namespaces(pid: int) -> dict[str, int]:
    inodes = {}
    for name in NAMESPACES:
        with contextlib.suppress(OSError):  # the host's kernel may lack this kind
            inodes[name] = os.stat(f"/proc/{pid}/ns/{name}").st_ino
    return inodes


def _cgroup(pid: int) -> str:
    """Its place in the unified hierarchy. One outside our cgroup namespace has no path here."""
    for line in procfs.text(f"{pid}/cgroup").splitlines():
        if line.startswith("0::") and ".." not in line.split("/"):
            return readable(line.removeprefix("0::"))
    return "/"


def scenario_of(tid: int) -> str:
    """The text of a scenario. The id of any thread stands for its process."""
    if not (status := procfs.status(tid)):
        raise StartError(f"there is no process {tid}")
    pid = int(status["Tgid"])
    if status["State"].startswith("Z") and len(procfs.threads(pid)) == 1:
        raise StartError(f"process {pid} has exited, and so has no mappings left")
    task: dict[str, Any] = {
        "pid": pid,
        "ppid": int(status["PPid"]),
        "comm": _comm(pid, pid),
        "uid": int(status["Uid"].split()[0]),
        "cgroup": _cgroup(pid),
    }
    maps = _maps(pid)
    task |= {"maps": maps} if maps else {"kernel_thread": True}
    task["namespaces"] = _namespaces(pid)
    if others := sorted(set(procfs.threads(pid)) - {pid}):
        task["threads"] = [{"tid": other, "comm": _comm(pid, other)} for other in others]
    note = f"Written by perffs import, from process {pid}. Its rates and stacks are the defaults."
    return scenario_text([note], {"task": [task]})
