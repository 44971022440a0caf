"""How a module of this package declares the calls that it serves."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.listener import Answer, Call
from perffs.run.trap.options import FilterOptions

__all__ = ["FilterOptions", "Handler", "Sleeps", "Trap"]

Handler = Callable[[Session, Call], Answer]


class Sleeps(Enum):
    """When the call could sleep on Linux, and so fail with EINTR. See `interrupted`."""

    NEVER = "like mmap"
    ON_ITS_FILE = "like read: that depends on the descriptor in its first argument"
    ON_ITS_PATH = "like open: only if that is a FIFO"
    UNTIL_READY = "like poll"


class Trap(NamedTuple):
    call: str  # its name in `HOST.calls`
    when: seccomp.Rule
    handler: Handler
    sleeps: Sleeps = Sleeps.NEVER
