"""Waiting for a program to do something.

A ring's reader moves its tail in shared memory and makes no call, so the daemon can only look.
"""

import math
from collections.abc import Callable
from typing import TypeVar

import trio

from perffs.daemon.pacer import Pacer
from perffs.kernel import EventFile
from perffs.tree.tree import Slot, Tree

T = TypeVar("T")
_LOOK_SECONDS = 0.002


async def until(
    pacer: Pacer,
    found: Callable[[], T | None],
    seconds: float | None,
    abandoned: Callable[[], bool],
) -> T | None:
    """None if the time is up first."""
    deadline = trio.current_time() + (math.inf if seconds is None else seconds)
    while (result := found()) is None and trio.current_time() < deadline and not abandoned():
        await trio.sleep(_LOOK_SECONDS)
        pacer.sync()
    return result


def _is_called(file: EventFile, name: str) -> bool:
    """`cycles` also names cycles:u and cpu_core/cycles/."""
    return name in (file.perf_name, file.source, *file.perf_name.replace(":", "/").split("/"))


def program_event(
    tree: Tree, name: str | None, pid: int | None, mapped: bool, enabled: bool, skip: int
) -> str | None:
    """The slot of a program's open event that is as described, after `skip` older ones."""

    def fits(slot: Slot, file: EventFile) -> bool:
        concerns_pid = slot.name.startswith(f"@{pid}.") or (file.task and file.task.tid == pid)
        return bool(
            slot.name.startswith("@")
            and (name is None or _is_called(file, name))
            and (pid is None or concerns_pid)
            and (file.has_ring or not mapped)
            and (not enabled or file.enabled_since is not None)
        )

    names = [slot.name for slot in tree.slots.values() if slot.file and fits(slot, slot.file)]
    return names[skip] if skip < len(names) else None


def drained(slot: Slot) -> bool | None:
    """An event that has been closed or unmapped has nothing left to read either."""
    ring = slot.ring()
    return True if ring is None or not ring.unread_at_most else None
