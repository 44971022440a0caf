"""The simulated perf_event core.

This is all that the rest of perffs may import; `lint-imports` forbids the modules below, apart
from `perffs.kernel.driver`, which is for PMU drivers.

`Kernel` has the calls that take no descriptor, and `EventFile` those that take one. The kernel
learns about whoever makes a call from a `Caller`. It is synchronous, does no I/O, and never calls
itself through a callback: each call runs to its end and leaves the state whole.
"""

from perffs.kernel.caller import Buffer, Caller, Capability, NotFound, OutOfReach, UserMemory
from perffs.kernel.faults import COMPARISONS, EVENT_POINTS, Condition, Fault, Faults
from perffs.kernel.file import EventFile
from perffs.kernel.hindsight import Past, ShortRead
from perffs.kernel.hosted import BpfOutput, Hits, needs_host
from perffs.kernel.kernel import Kernel
from perffs.kernel.platform import SYSCTL_RANGES
from perffs.kernel.ring.reader import Piece, RingReader
from perffs.kernel.ring.wakeups import Band, Fasync, Owner, Signaller
from perffs.kernel.sched.rivals import Rival
from perffs.kernel.syscalls.forecast import Forecast
from perffs.kernel.time.measured import NextOverflow, Outlook
from perffs.kernel.views import CpuStatus, EventStatus, EventView, TaskStatus

__all__ = [
    "COMPARISONS",
    "EVENT_POINTS",
    "SYSCTL_RANGES",
    "Band",
    "BpfOutput",
    "Buffer",
    "Caller",
    "Capability",
    "Condition",
    "CpuStatus",
    "EventFile",
    "EventStatus",
    "EventView",
    "Fasync",
    "Fault",
    "Faults",
    "Forecast",
    "Hits",
    "Kernel",
    "NextOverflow",
    "NotFound",
    "OutOfReach",
    "Outlook",
    "Owner",
    "Past",
    "Piece",
    "RingReader",
    "Rival",
    "ShortRead",
    "Signaller",
    "TaskStatus",
    "UserMemory",
    "needs_host",
]
