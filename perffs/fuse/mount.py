"""Holding the mount for as long as it is served."""

import contextlib
import fcntl
import os
import signal
import sys
from collections.abc import Callable, Iterator

import pyfuse3
import trio

from perffs.errors import StartError
from perffs.fuse.operations import Operations
from perffs.host import mounts, portable
from perffs.machine.daemon import Daemon

# A client that is killed with a request queued leaves the daemon blocked in a read of /dev/fuse.
# A signal is the only way out, so one comes this often.
_UNSTICK_SECONDS = 0.25
_MOST_REQUESTS = 1000
_DRAIN_SECONDS = 2


@contextlib.contextmanager
def _stderr_into(fd: int) -> Iterator[None]:
    """libfuse says why it failed only on stderr."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        os.dup2(fd, 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _mount(operations: Operations, path: str, source: str, *, others: mounts.Others) -> None:
    options = {f"fsname={source}", "subtype=perffs"}
    if others != "nothing":
        options.add("allow_other")
    if others == "read":
        options.add("default_permissions")  # the kernel then holds them to the modes
    with os.fdopen(portable.memfd_create("libfuse"), "r", errors="replace") as said:
        with contextlib.suppress(RuntimeError), _stderr_into(said.fileno()):
            return pyfuse3.init(operations, path, options)
        said.seek(0)
        complaint = said.read().strip().rpartition("\n")[2]
    raise StartError(f"cannot mount on {path}: {complaint}")


@contextlib.contextmanager
def _alone_on(path: str) -> Iterator[None]:
    """Daemons that start together all find the directory free, and would stack their mounts."""
    try:
        directory = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise StartError(f"cannot mount on {path}: {error.strerror}") from None
    try:
        fcntl.flock(directory, fcntl.LOCK_EX)
        mounts.refuse_if_mounted(path)
        yield
    finally:
        os.close(directory)


async def _answer_requests(operations: Operations) -> None:
    """When cancelled, goes on for a moment, so that those who follow a ring can drain it."""
    answering = trio.CancelScope(shield=True)

    async def answer() -> None:
        with answering:
            await pyfuse3.main(max_tasks=_MOST_REQUESTS)
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(answer)
        try:
            await trio.sleep_forever()
        finally:
            operations.hang_up()
            with trio.move_on_after(_DRAIN_SECONDS, shield=True):
                while operations.has_followers:
                    await trio.sleep(0.01)
            answering.cancel()


async def serve(
    daemon: Daemon, path: str, source: str, ready: Callable[[], None], *, others: mounts.Others
) -> None:
    """Returns when someone else unmounts it. Unmounts when cancelled. Once for each process."""
    with mounts.janitor(path, source):
        operations = Operations(daemon, path, ready, anyone_writes=others == "write")
        with _alone_on(path):
            _mount(operations, path, source, others=others)
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, _UNSTICK_SECONDS, _UNSTICK_SECONDS)
        daemon.after_change.append(operations.sizes.revoke)
        try:
            await _answer_requests(operations)
        finally:
            daemon.after_change.remove(operations.sizes.revoke)
            signal.setitimer(signal.ITIMER_REAL, 0)
            # After a lazy unmount, the path may have become someone else's.
            topmost = mounts.mount_at(path)
            pyfuse3.close(unmount=topmost is not None and topmost.source == source)
