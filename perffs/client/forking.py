"""Running Python code of this very process on a box, with no exec.

A fork of the caller does what the daemon's own launcher would: it becomes the guard, and its
grandchild gets the filter and the namespace, and then calls a function where a program would be
executed. See `run/launch/keeper.py`.
"""

import contextlib
import os
import socket
import sys
import warnings
from collections.abc import Callable

from perffs.client.box import Box
from perffs.client.link import BlockingLink, BorrowedDaemon, Lease
from perffs.client.programs import HostWarning, check_uid
from perffs.host import channel
from perffs.host.channel import finished
from perffs.run.launch import keeper

__tracebackhide__ = True


def run_forked(box: Box, function: Callable[[], None], title: str, uid: int | None) -> int:
    """Call the function in a fork that runs on the box, and give that process's wait status."""
    check_uid(uid)
    link = box._link
    control, daemons_control = socket.socketpair()
    setup, daemons_setup = socket.socketpair()
    with control, setup, daemons_control, daemons_setup:
        guard = _fork()
        if not guard:
            try:
                daemons_control.close()
                daemons_setup.close()
                keeper.guard(control, setup, keeper.Fork(box.daemon_pid, function))
            finally:
                os._exit(1)
        with contextlib.ExitStack() as ending:
            # The guard ends, with all its descendants, once the daemon's end of `control` closes.
            ending.callback(os.waitpid, guard, 0)
            theirs = [ending.enter_context(one) for one in (daemons_control, daemons_setup)]
            connection = ending.enter_context(link.connection())
            control.close()
            setup.close()
            mount = link.daemon.mount
            orders = {"title": title, "guard": guard, "uid": uid, "mount": mount}
            finished(link.tell(connection, "adopt", orders))
            channel.send_now(connection, None, [one.fileno() for one in theirs])
            for one in theirs:
                one.close()
            _, lacks = finished(link.hear(connection))
            for lack in lacks:
                warnings.warn(lack, HostWarning, stacklevel=2)
            return int(finished(link.hear(connection)))


def _fork() -> int:
    for stream in (sys.stdout, sys.stderr):
        stream.flush()  # or both processes would write what is waiting there
    with warnings.catch_warnings():
        # From 3.12, Python warns of a fork beside threads, which every xdist worker has.
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


def keep_closed_events(box: Box) -> None:
    finished(box._link.ask("keep_closed"))


def lend(box: Box) -> Lease:
    """What a new process needs in order to steer the box. It must inherit `door_fd`."""
    daemon = box._link.daemon
    return Lease(daemon.door.fileno(), daemon.pid, daemon.mount, daemon.why_unmounted, box._machine)


def borrow(lease: Lease) -> Box:
    return Box(BlockingLink(BorrowedDaemon(lease)), lease.title)
