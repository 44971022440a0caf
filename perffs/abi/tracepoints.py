"""The scheduler's tracepoints: their raw data, and the `format` files that describe it."""

import itertools
import struct
from collections.abc import Mapping
from typing import NamedTuple

from perffs.abi.constants import STRUCT_ORDER, ByteOrder
from perffs.text import encode

SYSTEM = "sched"
Values = Mapping[str, int | str]

# A C type, and its code for `struct`. A __data_loc is the length and the offset of a string.
_COMM, _STRING = "char[16]", "__data_loc char[]"
_CODES = {
    "unsigned char": "B",
    "unsigned short": "H",
    "int": "i",
    "pid_t": "i",
    "long": "q",
    "u64": "Q",
    _COMM: "16s",
    _STRING: "I",
}
_COMMON = {
    "common_type": "unsigned short",
    "common_flags": "unsigned char",
    "common_preempt_count": "unsigned char",
    "common_pid": "int",
}


class Field(NamedTuple):
    name: str
    c_type: str
    offset: int

    @property
    def code(self) -> str:
        return _CODES[self.c_type]

    @property
    def size(self) -> int:
        return struct.calcsize(self.code)

    @property
    def is_text(self) -> bool:
        return self.c_type in (_COMM, _STRING)

    @property
    def is_signed(self) -> bool:
        return self.code in "iq"

    def __str__(self) -> str:
        declared = f"char {self.name}[16]" if self.c_type == _COMM else f"{self.c_type} {self.name}"
        signed = int(self.is_signed)
        return f"\tfield:{declared};\toffset:{self.offset};\tsize:{self.size};\tsigned:{signed};\n"


def _laid_out(c_types: Mapping[str, str]) -> list[Field]:
    """As a C compiler would."""
    fields, end = [], 0
    for name, c_type in c_types.items():
        alignment = 1 if c_type == _COMM else struct.calcsize(_CODES[c_type])
        fields.append(Field(name, c_type, end + -end % alignment))
        end = fields[-1].offset + fields[-1].size
    return fields


# trace_define_generic_fields: a filter can also name the CPU and the running task, which the raw
# data lacks. A tracepoint's own field of the same name comes first.
_CPU_NAMES, _COMM_NAMES = ("CPU", "cpu", "common_cpu"), ("COMM", "comm")
GENERIC_FIELDS = [Field(name, "int", 0) for name in _CPU_NAMES]
GENERIC_FIELDS += [Field(name, _COMM, 0) for name in _COMM_NAMES]


def with_generic(cpu: int, comm: str, values: Values) -> Values:
    return {**dict.fromkeys(_CPU_NAMES, cpu), **dict.fromkeys(_COMM_NAMES, comm), **values}


_ids = itertools.count(300)  # Linux's differ from one build to the next


class Tracepoint:
    def __init__(self, name: str, print_format: str, /, **c_types: str) -> None:
        self.name = name
        self.full_name = f"{SYSTEM}:{name}"
        self.id = next(_ids)
        self.fields = _laid_out(_COMMON | c_types)
        self._print_format = print_format
        last = self.fields[-1]
        alignment = 8 if any(field.code in "qQ" for field in self.fields) else 4
        self._size = last.offset + last.size + -(last.offset + last.size) % alignment

    def format(self) -> str:
        """trace_event_format: its file in tracefs."""
        lines = [str(field) for field in self.fields]
        common, own = "".join(lines[: len(_COMMON)]), "".join(lines[len(_COMMON) :])
        head = f"name: {self.name}\nID: {self.id}\nformat:\n"
        return f"{head}{common}\n{own}\nprint fmt: {self._print_format}\n"

    def with_common(self, pid: int, values: Values) -> Values:
        """`pid` is the running task's."""
        return dict.fromkeys(_COMMON, 0) | {"common_type": self.id, "common_pid": pid, **values}

    def pack(self, order: ByteOrder, values: Values) -> bytes:
        entry = bytearray(self._size)
        for field in self.fields:
            given = values[field.name]
            value = encode(given) if isinstance(given, str) else given
            if field.c_type == _STRING:
                assert isinstance(value, bytes)
                string = value + b"\0"
                value = len(string) << 16 | len(entry)
                entry += string
            struct.pack_into(STRUCT_ORDER[order] + field.code, entry, field.offset, value)
        return bytes(entry)


def _printing(text: str, *names: str) -> str:
    return ", ".join([f'"{text}"', *(f"REC->{name}" for name in names)])


def _wakeup(name: str) -> Tracepoint:
    text = "comm=%s pid=%d prio=%d target_cpu=%03d"
    printing = _printing(text, "comm", "pid", "prio", "target_cpu")
    return Tracepoint(name, printing, comm=_COMM, pid="pid_t", prio="int", target_cpu="int")


# The values of prev_state. A task that is still runnable has 0.
STATES = {letter: 1 << bit for bit, letter in enumerate("SDTtXZPI")}
_STATE_NAMES = ", ".join(f'{{ {bit:#x}, "{letter}" }}' for letter, bit in STATES.items())

SWITCH = Tracepoint(
    "sched_switch",
    '"prev_comm=%s prev_pid=%d prev_prio=%d prev_state=%s%s ==>'
    ' next_comm=%s next_pid=%d next_prio=%d", REC->prev_comm, REC->prev_pid, REC->prev_prio,'
    f' (REC->prev_state & 0xff) ? __print_flags(REC->prev_state & 0xff, "|", {_STATE_NAMES}) : "R",'
    ' REC->prev_state & 0x100 ? "+" : "", REC->next_comm, REC->next_pid, REC->next_prio',
    prev_comm=_COMM,
    prev_pid="pid_t",
    prev_prio="int",
    prev_state="long",
    next_comm=_COMM,
    next_pid="pid_t",
    next_prio="int",
)
WAKING = _wakeup("sched_waking")
WAKEUP = _wakeup("sched_wakeup")
WAKEUP_NEW = _wakeup("sched_wakeup_new")
MIGRATE_TASK = Tracepoint(
    "sched_migrate_task",
    _printing(
        "comm=%s pid=%d prio=%d orig_cpu=%d dest_cpu=%d",
        *("comm", "pid", "prio", "orig_cpu", "dest_cpu"),
    ),
    comm=_COMM,
    pid="pid_t",
    prio="int",
    orig_cpu="int",
    dest_cpu="int",
)
STAT_RUNTIME = Tracepoint(
    "sched_stat_runtime",
    '"comm=%s pid=%d runtime=%Lu [ns]", REC->comm, REC->pid, (unsigned long long)REC->runtime',
    comm=_COMM,
    pid="pid_t",
    runtime="u64",
)
PROCESS_FORK = Tracepoint(
    "sched_process_fork",
    _printing(
        "comm=%s pid=%d child_comm=%s child_pid=%d",
        *("parent_comm", "parent_pid", "child_comm", "child_pid"),
    ),
    parent_comm=_COMM,
    parent_pid="pid_t",
    child_comm=_COMM,
    child_pid="pid_t",
)
PROCESS_EXEC = Tracepoint(
    "sched_process_exec",
    '"filename=%s pid=%d old_pid=%d", __get_str(filename), REC->pid, REC->old_pid',
    filename=_STRING,
    pid="pid_t",
    old_pid="pid_t",
)
PROCESS_EXIT = Tracepoint(
    "sched_process_exit",
    _printing("comm=%s pid=%d prio=%d", "comm", "pid", "prio"),
    comm=_COMM,
    pid="pid_t",
    prio="int",
)

BY_ID = {one.id: one for one in list(globals().values()) if isinstance(one, Tracepoint)}

# perf needs ftrace's own directory to be there. Its internal events have a format and no id.
BPRINT = Tracepoint("bprint", _printing("%ps", "ip"), ip="u64")

HEADER_EVENT = """\
# compressed entry header
\ttype_len    :    5 bits
\ttime_delta  :   27 bits
\tarray       :   32 bits

\tpadding     : type == 29
\ttime_extend : type == 30
\ttime_stamp : type == 31
\tdata max type_len  == 28
"""


def header_page(page_size: int) -> str:
    """These two describe ftrace's own buffer, which perf never sees, and yet insists on."""
    parts = (
        ("u64 timestamp", 0, 8, 0),
        ("local_t commit", 8, 8, 1),
        ("int overwrite", 8, 1, 1),
        ("char data", 16, page_size - 16, 0),
    )
    return "".join("\tfield: {};\toffset:{};\tsize:{};\tsigned:{};\n".format(*p) for p in parts)
