"""What the daemon and the engine say to each other. The engine's C header is made from this.

Each thread under the engine shares one `Slot` of memory with the daemon. The daemon writes a
`Request` there: what to count, and `Alarm`s at the counts where an event will overflow. The
engine publishes the thread's counts whenever it leaves the program's code, which is before every
system call, and appends a `Record` when an alarm rings. A record is only an observation. Whether
it becomes a sample is the kernel's decision, so one record too many does no harm.

An alarm with a period sets itself again, and the thread runs on: that is how samples come in
batches. After any other alarm the thread waits in `Call.SYNC`, since the kernel has something to
decide there: a signal, a new period, or a rotation of the counters.

A call is `ioctl(-1, code, argument)`. The codes lie in perf's range, which the filter traps.
"""

import ctypes
import struct
from enum import IntEnum

from perffs.abi.branches import BranchKind

VERSION = 2

ALARMS = 24  # at least one for each kind
COUNTERS = 16  # that rdpmc can read without a call
LEAVES = 32
MOST_BRANCHES = 32
REGISTERS = 24  # in the order of x86's perf_regs
MOST_FRAMES = 1024
MOST_STACK_BYTES = 1 << 16
BUFFER_WORDS = 1 << 16
ANY_SUBLEAF = 0xFFFFFFFF
FARTHEST = 1 << 60  # no thread lives to count so far; the engine needs room above it
TRAP_MARK = 0x66726570

_SI_TKILL = -6 & 0xFFFFFFFF
_Word = ctypes.c_uint64


class Call(IntEnum):
    PROGRAM = 0x24F0  # before the engine runs: returns a descriptor of its executable
    HELLO = 0x24F1  # a thread starts; given VERSION, returns a descriptor of its slot
    SYNC = 0x24F2  # the daemon empties the buffer; returns 1 if it may have sent a signal
    RDPMC = 0x24F3  # given an index that the request does not list, returns the counter's value
    UNDECODED = 0x24F4  # Valgrind does not know the instruction at the given address
    GIVE_UP = 0x24F5  # Valgrind cannot go on, and has said why on the standard error


class Kind(IntEnum):
    """What the engine can count."""

    # Exact. An instruction adds at most one to each.
    INSTRUCTIONS = 0
    BRANCHES = 1
    CONDITIONAL = 2
    TAKEN = 3
    CONDITIONAL_TAKEN = 4
    NOT_TAKEN = 5
    CALLS = 6
    RETURNS = 7
    INDIRECT = 8  # jumps and calls
    LOADS = 9
    STORES = 10
    # Modelled by the branch predictor.
    BRANCH_MISSES = 11
    CONDITIONAL_MISSES = 12
    # Modelled by the caches.
    L1_MISSES = 13
    L1_LOAD_MISSES = 14
    L1_STORE_MISSES = 15
    LL_MISSES = 16
    LL_LOAD_MISSES = 17
    LL_STORE_MISSES = 18
    # One for each instruction, plus the penalties of the misses.
    CYCLES = 19


KINDS = len(Kind)


class Level(IntEnum):
    """Where an access found its data."""

    NONE = 0  # there was no access
    L1 = 1  # also while the caches are not modelled
    LL = 2
    MEMORY = 3


class Alarm(ctypes.Structure):
    _fields_ = (
        ("kind", _Word),
        ("at", _Word),  # a count of the thread's
        ("period", _Word),  # 0: the thread waits in SYNC
    )


class Counter(ctypes.Structure):
    """For this index, rdpmc gives `(offset + the thread's count of kind) & mask`."""

    _fields_ = (("index", _Word), ("kind", _Word), ("offset", _Word), ("mask", _Word))


class Request(ctypes.Structure):
    """A set of kinds has the bit `1 << kind` for each."""

    _fields_ = (
        ("counted", _Word),  # a set of kinds; once counted in a process, a kind stays so
        ("frames", _Word),  # how many callers a record is to have, at most
        ("stack_bytes", _Word),
        ("branch_filter", _Word),  # the set of `BranchKind`s that are remembered
        ("call_stack", _Word),  # if set, a return forgets the latest remembered branch
        ("alarm_count", _Word),
        ("alarms", Alarm * ALARMS),
        ("counter_count", _Word),
        ("counters", Counter * COUNTERS),
    )


class Cache(ctypes.Structure):
    _fields_ = (("sets", _Word), ("ways", _Word), ("miss_cycles", _Word))


class Leaf(ctypes.Structure):
    """Of cpuid's eax, ebx, ecx and edx, the bits in `masks` are replaced."""

    _fields_ = (("leaf", _Word), ("subleaf", _Word), ("values", _Word * 4), ("masks", _Word * 4))


class Leaves(ctypes.Structure):
    _fields_ = (("count", _Word), ("rows", Leaf * LEAVES))


class Processor(ctypes.Structure):
    """The simulated CPU. A process keeps the caches of the one that it starts on."""

    _fields_ = (
        ("line_bits", _Word),
        ("l1", Cache),  # its number of sets is a power of two
        ("ll", Cache),
        ("branch_miss_cycles", _Word),
        ("cpuid", Leaves),
        # What libpfm's own code is told, and the variable that this replaces, as NAME=VALUE.
        # identity/patches.py says why.
        ("cpuid_for_libpfm", Leaves),
        ("libpfm_variable", ctypes.c_char * 64),
    )


class Branch(ctypes.Structure):
    _fields_ = (
        ("source", _Word),
        ("target", _Word),
        ("kind", _Word),
        ("mispredicted", _Word),
        ("cycles", _Word),  # one for each instruction since the branch before it
    )


class Touch(ctypes.Structure):
    """Of an instruction's loads, or of its stores: the latest that missed, or else the first."""

    _fields_ = (("address", _Word), ("level", _Word))


class Record(ctypes.Structure):
    """The thread just after the instruction that rang an alarm.

    It is followed by its callers, its branches (the latest first) and its stack.
    """

    _fields_ = (
        ("words", _Word),  # its length, with what follows it
        ("ip", _Word),  # of that instruction; the one among the registers is the next one's
        ("frame_count", _Word),
        ("branch_count", _Word),
        ("stack_bytes", _Word),
        ("load", Touch),
        ("store", Touch),
        ("store_first", _Word),  # for an event that takes either, the store is the one to report
        ("counts", _Word * KINDS),
        ("registers", _Word * REGISTERS),
    )


class Range(ctypes.Structure):
    _fields_ = (("start", _Word), ("end", _Word))


class Slot(ctypes.Structure):
    _fields_ = (
        # The daemon's. `generation` is odd while the request is being changed; the engine then
        # waits in SYNC rather than enter the program's code.
        ("generation", _Word),
        ("request", Request),
        ("processor", Processor),
        # The engine's. `sequence` is odd while `counts` and `ip` are being changed.
        ("running", _Word),  # it is in the program's code, so the counts are behind
        ("sequence", _Word),
        ("counts", _Word * KINDS),
        ("ip", _Word),
        ("image", Range),  # the engine's own code and data
        ("arena", Range),  # where Valgrind allocates for itself
        ("heap", _Word),  # an address in the program's heap
        ("stack", _Word),  # and one in its first stack
        # Records are appended, and published before the counts that pass them. The daemon
        # starts the buffer afresh during a SYNC.
        ("used", _Word),
        ("buffer", _Word * BUFFER_WORDS),
    )


class WrappedTrap(ctypes.Structure):
    """The siginfo in which an event's SIGTRAP travels. The engine unwraps it for the handler.

    Valgrind would take the true one for a fault of its own, so this one looks like tgkill's.
    """

    _fields_ = (
        ("number_and_mark", _Word),  # the mark is in place of the errno
        ("code", _Word),
        ("sender", _Word),
        ("fields", _Word * 3),  # those of the true siginfo, from si_addr on
    )


def wrap_perf_trap(info: bytes) -> bytes:
    number, _, *fields = struct.unpack_from("5Q", info)
    wrapped = WrappedTrap(number | TRAP_MARK << 32, _SI_TKILL, 1, tuple(fields))
    return bytes(wrapped).ljust(len(info), b"\0")


_NUMBERS = (
    "TRAP_MARK",
    "VERSION",
    "MOST_BRANCHES",
    "REGISTERS",
    "MOST_FRAMES",
    "MOST_STACK_BYTES",
    "BUFFER_WORDS",
    "ANY_SUBLEAF",
    "KINDS",
)
_C_TYPES: dict[type, str] = {_Word: "ULong", ctypes.c_char: "HChar"}
_ENUMS = {Call: "CALL_", Kind: "", Level: "LEVEL_", BranchKind: "BRANCH_"}
_STRUCTURES = (
    Alarm,
    Counter,
    Request,
    Cache,
    Leaf,
    Leaves,
    Processor,
    Branch,
    Touch,
    Record,
    Range,
    Slot,
    WrappedTrap,
)


def c_header() -> str:
    """The same declarations for the engine, as protocol.h."""
    lines = ["#pragma once", '#include "pub_tool_basics.h"']
    lines += [f"#define {name} {globals()[name]}" for name in _NUMBERS]
    for enum, prefix in _ENUMS.items():
        members = ", ".join(f"{prefix}{member.name} = {member.value}" for member in enum)
        lines.append(f"typedef enum {{ {members} }} {enum.__name__};")
    for structure in _STRUCTURES:
        name, size = structure.__name__, ctypes.sizeof(structure)
        fields = " ".join(_c_field(field[0], field[1]) for field in structure._fields_)
        lines.append(f"typedef struct {{ {fields} }} {name};")
        lines.append(f'_Static_assert(sizeof({name}) == {size}, "as in protocol.py");')
    return "\n".join(lines) + "\n"


def _c_field(name: str, type_: type) -> str:
    if issubclass(type_, ctypes.Array):
        return _c_field(f"{name}[{type_._length_}]", type_._type_)  # type: ignore[arg-type]
    return f"{_C_TYPES.get(type_, type_.__name__)} {name};"
