"""Every cap, in one place. docs/limits.md states them for users."""

import errno

from perffs.errors import PerfError

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

FILE_BYTES = 64 * MIB
NESTING = 16
LINE_BYTES = 256 * KIB
NAME_BYTES = 255
NUMBER_CHARS = 64
DECIMALS = 24
RATE = 10**15
TIME_NS = 2**63 - 1

CPUS = 4096
PMUS = 1024
PID = 4_194_304
TASKS = 32_768
SLOTS = 65_536
EVENTS = 262_144
MAPPINGS = 65_530
STACKS = 262_144
STACK_DEPTH = 4096
SYMBOLS = 1_048_576
RATES = 4096
CGROUPS = 65_536
FAULTS = 1024
FRAMES = 4096
ACTIVITY_LINES = 4096

RING_BYTES = 1 * GIB
TOTAL_RING_BYTES = 8 * GIB

NEST_REGION_BYTES = 1 * MIB
PERFMON_BUFFERS = 4096
PERFMON_BUFFER_BYTES = 64 * MIB
TOTAL_PERFMON_BYTES = 1 * GIB
PERFMON_NOTIFY_BYTES = 64 * KIB
CAPTURED_FILE_BYTES = 256 * KIB
TOTAL_CAPTURED_BYTES = 8 * MIB

JOURNAL_STEPS = 50_000
JOURNAL_BYTES = 16 * MIB
LOG_LINES = 1000
REFUSALS = 1000
TIMELINE_CHANGES = 32_768
REPORTED_EVENTS = 20_000
REPORTS = 1000
CRASHES = 1000
CLOSED_EVENTS = 1000
MARKS = 2000
RIVALS = 64


def check(amount: int, cap: int, what: str, code: int = errno.E2BIG) -> None:
    """Refuse an amount past its cap, naming both."""
    if amount > cap:
        raise PerfError(code, f"{amount} {what} is past the limit of {cap}")
