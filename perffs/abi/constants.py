"""Numbers from linux/perf_event.h, without their PERF_ prefix."""

from enum import IntEnum
from typing import Literal

ByteOrder = Literal["little", "big"]
STRUCT_ORDER: dict[ByteOrder, str] = {"little": "<", "big": ">"}

TYPE_HARDWARE = 0
TYPE_SOFTWARE = 1
TYPE_TRACEPOINT = 2
TYPE_HW_CACHE = 3
TYPE_RAW = 4
TYPE_BREAKPOINT = 5
TYPE_MAX = 6
PMU_TYPE_SHIFT = 32
HW_EVENT_MASK = 0xFFFFFFFF

SAMPLE_IP = 1 << 0
SAMPLE_TID = 1 << 1
SAMPLE_TIME = 1 << 2
SAMPLE_ADDR = 1 << 3
SAMPLE_READ = 1 << 4
SAMPLE_CALLCHAIN = 1 << 5
SAMPLE_ID = 1 << 6
SAMPLE_CPU = 1 << 7
SAMPLE_PERIOD = 1 << 8
SAMPLE_STREAM_ID = 1 << 9
SAMPLE_RAW = 1 << 10
SAMPLE_BRANCH_STACK = 1 << 11
SAMPLE_REGS_USER = 1 << 12
SAMPLE_STACK_USER = 1 << 13
SAMPLE_WEIGHT = 1 << 14
SAMPLE_DATA_SRC = 1 << 15
SAMPLE_IDENTIFIER = 1 << 16
SAMPLE_TRANSACTION = 1 << 17
SAMPLE_REGS_INTR = 1 << 18
SAMPLE_PHYS_ADDR = 1 << 19
SAMPLE_AUX = 1 << 20
SAMPLE_CGROUP = 1 << 21
SAMPLE_DATA_PAGE_SIZE = 1 << 22
SAMPLE_CODE_PAGE_SIZE = 1 << 23
SAMPLE_WEIGHT_STRUCT = 1 << 24

FORMAT_TOTAL_TIME_ENABLED = 1 << 0
FORMAT_TOTAL_TIME_RUNNING = 1 << 1
FORMAT_ID = 1 << 2
FORMAT_GROUP = 1 << 3
FORMAT_LOST = 1 << 4

FLAG_FD_NO_GROUP = 1 << 0
FLAG_FD_OUTPUT = 1 << 1
FLAG_PID_CGROUP = 1 << 2
FLAG_FD_CLOEXEC = 1 << 3
FLAG_ALL = 0xF

# A perffs extension: the flags of the emit-sideband request, which Linux never merged.
EMIT_FORK = 1
EMIT_NAMESPACES = 2
EMIT_COMM = 4
EMIT_MMAP = 8


def _named(prefix: str) -> dict[str, int]:
    return {
        name.removeprefix(prefix).lower(): value
        for name, value in globals().items()
        if name.startswith(prefix)
    }


SAMPLE_BITS = _named("SAMPLE_")
FORMAT_BITS = _named("FORMAT_")
FLAG_BITS = _named("FLAG_")
EMIT_BITS = _named("EMIT_")

# The fields that differ from one instant to the next, so that no sample can be made in advance.
INSTANT_FIELDS = SAMPLE_READ | SAMPLE_AUX

# The fields that describe a sampled load or store.
ACCESS_FIELDS = (
    SAMPLE_ADDR
    | SAMPLE_WEIGHT
    | SAMPLE_WEIGHT_STRUCT
    | SAMPLE_DATA_SRC
    | SAMPLE_PHYS_ADDR
    | SAMPLE_DATA_PAGE_SIZE
)

_BRANCH_KINDS = (
    "user kernel hv any any_call any_return ind_call abort_tx in_tx no_tx cond call_stack ind_jump"
    " call no_flags no_cycles type_save hw_index priv_save counters"
)
BRANCH_BITS = {name: 1 << bit for bit, name in enumerate(_BRANCH_KINDS.split())}
BRANCH_PRIVILEGE_LEVELS = 0b111

IOC_ENABLE = 0x2400
IOC_DISABLE = 0x2401
IOC_REFRESH = 0x2402
IOC_RESET = 0x2403
IOC_PERIOD = 0x40082404
IOC_SET_OUTPUT = 0x2405
IOC_SET_FILTER = 0x40082406
IOC_ID = 0x80082407
IOC_SET_BPF = 0x40042408
IOC_PAUSE_OUTPUT = 0x40042409
IOC_QUERY_BPF = 0xC008240A
IOC_MODIFY_ATTRIBUTES = 0x4008240B
IOC_EMIT_SIDEBAND = 0x4008240C  # a perffs extension
IOC_EMIT_SIDEBAND_32 = 0x4004240C
IOCTL_NAMES = {request: name.removesuffix("_32") for name, request in _named("IOC_").items()}
IOC_FLAG_GROUP = 1


class RecordType(IntEnum):
    MMAP = 1
    LOST = 2
    COMM = 3
    EXIT = 4
    THROTTLE = 5
    UNTHROTTLE = 6
    FORK = 7
    READ = 8
    SAMPLE = 9
    MMAP2 = 10
    AUX = 11
    ITRACE_START = 12
    LOST_SAMPLES = 13
    SWITCH = 14
    SWITCH_CPU_WIDE = 15
    NAMESPACES = 16
    KSYMBOL = 17
    BPF_EVENT = 18
    CGROUP = 19
    AUX_OUTPUT_HW_ID = 21


MISC_KERNEL = 1
MISC_USER = 2
MISC_GUEST_KERNEL = 4
MISC_GUEST_USER = 5
MISC_STATUS_ONLY = 1 << 11  # a perffs extension
MISC_MMAP_DATA = MISC_COMM_EXEC = MISC_SWITCH_OUT = 1 << 13
MISC_EXACT_IP = MISC_SWITCH_OUT_PREEMPT = MISC_MMAP_BUILD_ID = 1 << 14

AUX_FLAG_TRUNCATED = 1
AUX_FLAG_OVERWRITE = 2

CONTEXT_KERNEL = 2**64 - 128
CONTEXT_USER = 2**64 - 512

# PERF_MEM_NA: every part of data_src says "not available".
MEM_NA = 0x1E05080021
REGS_ABI_64 = 2

NAMESPACES = ("net", "uts", "ipc", "pid", "user", "mnt", "cgroup")

CLOCK_IDS = {"realtime": 0, "monotonic": 1, "monotonic_raw": 4, "boottime": 7, "tai": 11}
CLOCK_PERF = -1  # the default clock, which has no id

# Byte offsets in struct perf_event_mmap_page.
PAGE_LOCK = 8
PAGE_INDEX = 12
PAGE_OFFSET = 16
PAGE_TIME_ENABLED = 24
PAGE_TIME_RUNNING = 32
PAGE_CAPABILITIES = 40
PAGE_PMC_WIDTH = 48  # followed by time_shift and time_mult
PAGE_SIZE_FIELD = 72
PAGE_DATA_HEAD = 1024
PAGE_DATA_TAIL = 1032
PAGE_DATA_OFFSET = 1040
PAGE_DATA_SIZE = 1048
PAGE_AUX_HEAD = 1056
PAGE_AUX_TAIL = 1064
PAGE_AUX_OFFSET = 1072
PAGE_AUX_SIZE = 1080
PAGE_HEADER_BYTES = 96
CAP_BIT0_IS_DEPRECATED = 2
CAP_USER_RDPMC = 4
CAP_USER_TIME = 8
