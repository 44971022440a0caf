"""What a real thread may do in the simulated kernel, judging by what it may do on the host."""

import os

from perffs.host import procfs
from perffs.kernel import Capability

_ALL = 2**64 - 1


def _user_namespace(tid: int) -> str:
    return procfs.link(f"{tid}/ns/user")


def capabilities(tid: int) -> int:
    """The mask of those that it holds on the simulated machine."""
    theirs, ours = procfs.status(tid), procfs.status(os.getpid())
    if not theirs:
        return 0
    held, our_own = int(theirs["CapEff"], 16), int(ours["CapEff"], 16)
    if _user_namespace(tid) not in ("", _user_namespace(os.getpid())):
        # What a user namespace grants means nothing to perf. But without CAP_SYS_ADMIN it is we
        # who put the program in one, and it must not lose by that what it was started with.
        held = 0 if our_own & 1 << Capability.SYS_ADMIN else our_own
    is_root = theirs["Uid"].split()[1] == "0"
    if is_root and held & our_own == our_own:
        # It has given nothing up. What our container withholds, the simulated machine does not.
        held |= _ALL & ~int(ours["CapBnd"], 16)
    return held
