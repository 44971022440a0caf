"""The records of a ring, as the Python API gives them. Fields have their uapi names.

A field that the event's `sample_type` leaves out is None.
"""

import json
from typing import Any

import msgspec

_HEX_FIELDS = ("raw", "build_id", "data")


class _Fields(msgspec.Struct, frozen=True, kw_only=True, repr_omit_defaults=True):
    pass


class SampleId(_Fields, frozen=True, kw_only=True):
    """The trailer that `sample_id_all` adds."""

    pid: int | None = None
    tid: int | None = None
    time: int | None = None
    id: int | None = None
    stream_id: int | None = None
    cpu: int | None = None
    identifier: int | None = None


class ReadValue(_Fields, frozen=True, kw_only=True):
    value: int | None = None
    id: int | None = None
    lost: int | None = None


class ReadFormat(ReadValue, frozen=True, kw_only=True):
    """struct read_format. With PERF_FORMAT_GROUP, the counts are in `values`."""

    time_enabled: int | None = None
    time_running: int | None = None
    nr: int | None = None
    values: tuple[ReadValue, ...] = ()


class Registers(_Fields, frozen=True, kw_only=True):
    abi: int
    regs: tuple[int, ...]


class UserStack(_Fields, frozen=True, kw_only=True):
    size: int
    data: bytes
    dyn_size: int


class NamespaceLink(_Fields, frozen=True, kw_only=True):
    dev: int
    inode: int


class Record(_Fields, frozen=True, kw_only=True):
    """`type` is a name such as "SAMPLE", or a number where the uapi header has none."""

    type: str | int
    misc: int
    size: int
    sample_id: SampleId | None = None


class Sample(Record, frozen=True, kw_only=True):
    identifier: int | None = None
    ip: int | None = None
    pid: int | None = None
    tid: int | None = None
    time: int | None = None
    addr: int | None = None
    id: int | None = None
    stream_id: int | None = None
    cpu: int | None = None
    period: int | None = None
    values: ReadFormat | None = None
    nr: int | None = None
    ips: tuple[int, ...] | None = None
    raw: bytes | None = None
    regs_user: Registers | None = None
    stack_user: UserStack | None = None
    weight: int | None = None
    data_src: int | None = None
    transaction: int | None = None
    regs_intr: Registers | None = None
    phys_addr: int | None = None
    cgroup: int | None = None
    data_page_size: int | None = None
    code_page_size: int | None = None


class _OfTask(Record, frozen=True, kw_only=True):
    pid: int
    tid: int


class Mmap(_OfTask, frozen=True, kw_only=True):
    addr: int
    len: int
    pgoff: int
    filename: str


class Mmap2(Mmap, frozen=True, kw_only=True):
    """It has either a device and inode, or a build id."""

    prot: int
    flags: int
    maj: int | None = None
    min: int | None = None
    ino: int | None = None
    ino_generation: int | None = None
    build_id_size: int | None = None
    build_id: bytes | None = None


class Comm(_OfTask, frozen=True, kw_only=True):
    comm: str


class _Lifetime(_OfTask, frozen=True, kw_only=True):
    ppid: int
    ptid: int
    time: int


class Fork(_Lifetime, frozen=True, kw_only=True):
    pass


class Exit(_Lifetime, frozen=True, kw_only=True):
    pass


class Read(_OfTask, frozen=True, kw_only=True):
    values: ReadFormat


class Namespaces(_OfTask, frozen=True, kw_only=True):
    nr_namespaces: int
    namespaces: tuple[NamespaceLink, ...]


class Lost(Record, frozen=True, kw_only=True):
    id: int
    lost: int


class LostSamples(Record, frozen=True, kw_only=True):
    lost: int


class _Throttling(Record, frozen=True, kw_only=True):
    time: int
    id: int
    stream_id: int


class Throttle(_Throttling, frozen=True, kw_only=True):
    pass


class Unthrottle(_Throttling, frozen=True, kw_only=True):
    pass


class Switch(Record, frozen=True, kw_only=True):
    pass


class SwitchCpuWide(Switch, frozen=True, kw_only=True):
    next_prev_pid: int
    next_prev_tid: int


class Cgroup(Record, frozen=True, kw_only=True):
    id: int
    path: str


class Other(Record, frozen=True, kw_only=True):
    """A kind that only `inject` can produce, such as AUX."""

    fields: dict[str, Any]


_CLASSES: dict[str | int, type[Record]] = {
    "SAMPLE": Sample,
    "MMAP": Mmap,
    "MMAP2": Mmap2,
    "COMM": Comm,
    "FORK": Fork,
    "EXIT": Exit,
    "READ": Read,
    "NAMESPACES": Namespaces,
    "LOST": Lost,
    "LOST_SAMPLES": LostSamples,
    "THROTTLE": Throttle,
    "UNTHROTTLE": Unthrottle,
    "SWITCH": Switch,
    "SWITCH_CPU_WIDE": SwitchCpuWide,
    "CGROUP": Cgroup,
}


def _with_bytes(fields: dict[str, Any]) -> dict[str, Any]:
    for name in _HEX_FIELDS:
        if name in fields:
            fields[name] = bytes.fromhex(fields[name])
    return fields


def parse(line: str | bytes) -> Record:
    """One line of `records`, or of `perffs tail`."""
    fields = json.loads(line, object_hook=_with_bytes)
    kind = _CLASSES.get(fields["type"], Other)
    if kind is Other:
        fields["fields"] = {k: v for k, v in fields.items() if k not in Record.__struct_fields__}
    return msgspec.convert(fields, kind)
