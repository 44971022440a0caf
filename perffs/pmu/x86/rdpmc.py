"""The numbers by which x86's rdpmc names the counters, and the register of topdown metrics."""

from collections.abc import Sequence

_FIXED, METRICS = 1 << 30, 1 << 29
_METRICS_WHOLE = 0xFF

# What the sysfs file can say: never, while a process has an event mapped, always.
SETTINGS = ("0", "1", "2")

# The config of slots, and of the metric that each byte of PERF_METRICS holds.
SLOTS = 0x400
METRIC_CODES = range(0x8000, 0x8800, 0x100)


def index_of(counter: str) -> int | None:
    """x86_assign_hw_event's event_base_rdpmc. A pair is read through its first counter."""
    if counter == "bts":
        return None
    if counter == "metrics":
        return METRICS
    if counter.startswith("fixed"):
        return _FIXED | int(counter.removeprefix("fixed"))
    return int(counter.partition("+")[0])


def is_counter(index: int, general: int, fixed: int) -> bool:
    return index < general or _FIXED <= index < _FIXED + fixed


def pack_metrics(rates: Sequence[int], slots: int) -> int:
    """PERF_METRICS: each metric's share of the slots, as a byte."""
    shares = (min(round(_METRICS_WHOLE * rate / slots), 0xFF) if slots else 0 for rate in rates)
    return int.from_bytes(bytes(shares), "little")
