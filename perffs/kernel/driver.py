"""What a PMU driver may use of the kernel, as linux/perf_event.h is for Linux's drivers."""

from perffs.kernel.event import ACTIVE, OFF, UNIT, Event
from perffs.kernel.platform import Platform
from perffs.kernel.pmu import Overflow, Pmu, not_mine

__all__ = ["ACTIVE", "OFF", "UNIT", "Event", "Overflow", "Platform", "Pmu", "not_mine"]
