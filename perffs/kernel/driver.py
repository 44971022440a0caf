"""What a PMU driver may use of the kernel, as linux/perf_event.h is for Linux's drivers."""

from perffs.kernel.arithmetic import NEVER
from perffs.kernel.event import ACTIVE, OFF, UNIT, Event
from perffs.kernel.hosted import BpfOutput
from perffs.kernel.platform import Platform
from perffs.kernel.pmu import Overflow, Pmu, not_mine
from perffs.kernel.ring.aux_area import AuxHandle, AuxWindow

__all__ = [
    "ACTIVE",
    "NEVER",
    "OFF",
    "UNIT",
    "AuxHandle",
    "AuxWindow",
    "BpfOutput",
    "Event",
    "Overflow",
    "Platform",
    "Pmu",
    "not_mine",
]
