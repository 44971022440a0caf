"""How a module of this package declares the calls that it serves."""

from collections.abc import Callable
from typing import NamedTuple

from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.listener import Answer, Call

Handler = Callable[[Session, Call], Answer]


class FilterOptions(NamedTuple):
    """What the rules of one program's filter depend on."""

    first_fd: int  # events get descriptors from this number up

    def if_event(self, argument: int) -> seccomp.Rule:
        """A filter cannot tell what a descriptor is, so it goes by the number."""
        return seccomp.if_at_least(argument, self.first_fd)


class Trap(NamedTuple):
    call: str  # its name in `HOST.calls`
    when: seccomp.Rule
    handler: Handler
