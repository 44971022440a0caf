"""Each record of a ring, declared once.

The classes are what the Python API returns, and their annotations give the layout in the ring.
Fields stand in the order of their bytes, under their uapi names. A field with no `Wire` has no
bytes of its own: it is in the header, or counts the items of another field.
"""

import functools
from typing import Annotated, NamedTuple, get_args, get_type_hints

import msgspec

from perffs.abi import constants as c
from perffs.abi import record_forms as forms
from perffs.abi.constants import RecordType
from perffs.abi.data_source import split_weight
from perffs.abi.record_forms import U16, U32, U64, Form

PADDING = "res"  # the reserved half of the word that holds `cpu`


class Wire(NamedTuple):
    """How a field is encoded, and when it is there."""

    form: Form
    sample_type: int = 0  # only if the attr has one of these bits
    build_id: bool | None = None  # only with, or only without, PERF_RECORD_MISC_MMAP_BUILD_ID
    counted_by: str | None = None  # the field that gives its length
    padded: bool = False  # followed by PADDING


class Item(NamedTuple):
    """A field that one particular record has."""

    name: str
    form: Form
    count_name: str | None = None


Half = Annotated[int, Wire(U16)]
Int = Annotated[int, Wire(U32)]
Long = Annotated[int, Wire(U64)]
Text = Annotated[str, Wire(forms.String())]

# The fields that a sample and a trailer both have.
_Identifier = Annotated[int | None, Wire(U64, c.SAMPLE_IDENTIFIER)]
_TaskId = Annotated[int | None, Wire(U32, c.SAMPLE_TID)]
_Time = Annotated[int | None, Wire(U64, c.SAMPLE_TIME)]
_Id = Annotated[int | None, Wire(U64, c.SAMPLE_ID)]
_StreamId = Annotated[int | None, Wire(U64, c.SAMPLE_STREAM_ID)]
_Cpu = Annotated[int | None, Wire(U32, c.SAMPLE_CPU, padded=True)]


class _Fields(msgspec.Struct, frozen=True, kw_only=True, repr_omit_defaults=True):
    pass


class SampleId(_Fields, frozen=True, kw_only=True):
    """The trailer that `sample_id_all` adds, as __perf_event__output_id_sample writes it."""

    pid: _TaskId = None
    tid: _TaskId = None
    time: _Time = None
    id: _Id = None
    stream_id: _StreamId = None
    cpu: _Cpu = None
    identifier: _Identifier = None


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


class BranchEntry(_Fields, frozen=True, kw_only=True):
    from_: int = msgspec.field(name="from")
    to: int
    mispred: int = 0
    predicted: int = 0
    in_tx: int = 0
    abort: int = 0
    cycles: int = 0
    type: int = 0
    spec: int = 0
    new_type: int = 0
    priv: int = 0


class BranchStack(_Fields, frozen=True, kw_only=True):
    """The latest branch comes first."""

    nr: int
    hw_idx: int | None = None
    entries: tuple[BranchEntry, ...]


class WeightStruct(NamedTuple):
    var1_dw: int
    var2_w: int
    var3_w: int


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
    """The fields are in the order of perf_output_sample, which is not that of their bits."""

    identifier: _Identifier = None
    ip: Annotated[int | None, Wire(U64, c.SAMPLE_IP)] = None
    pid: _TaskId = None
    tid: _TaskId = None
    time: _Time = None
    addr: Annotated[int | None, Wire(U64, c.SAMPLE_ADDR)] = None
    id: _Id = None
    stream_id: _StreamId = None
    cpu: _Cpu = None
    period: Annotated[int | None, Wire(U64, c.SAMPLE_PERIOD)] = None
    values: Annotated[ReadFormat | None, Wire(forms.ReadValues(), c.SAMPLE_READ)] = None
    nr: int | None = None
    ips: Annotated[
        tuple[int, ...] | None, Wire(forms.Callchain(), c.SAMPLE_CALLCHAIN, counted_by="nr")
    ] = None
    raw: Annotated[bytes | None, Wire(forms.RawData(), c.SAMPLE_RAW)] = None
    branch_stack: Annotated[
        BranchStack | None, Wire(forms.BranchEntries(), c.SAMPLE_BRANCH_STACK)
    ] = None
    regs_user: Annotated[
        Registers | None, Wire(forms.RegisterDump(user=True), c.SAMPLE_REGS_USER)
    ] = None
    stack_user: Annotated[UserStack | None, Wire(forms.StackDump(), c.SAMPLE_STACK_USER)] = None
    weight: Annotated[int | None, Wire(U64, c.SAMPLE_WEIGHT | c.SAMPLE_WEIGHT_STRUCT)] = None
    data_src: Annotated[int | None, Wire(U64, c.SAMPLE_DATA_SRC)] = None
    transaction: Annotated[int | None, Wire(U64, c.SAMPLE_TRANSACTION)] = None
    regs_intr: Annotated[
        Registers | None, Wire(forms.RegisterDump(user=False), c.SAMPLE_REGS_INTR)
    ] = None
    phys_addr: Annotated[int | None, Wire(U64, c.SAMPLE_PHYS_ADDR)] = None
    cgroup: Annotated[int | None, Wire(U64, c.SAMPLE_CGROUP)] = None
    data_page_size: Annotated[int | None, Wire(U64, c.SAMPLE_DATA_PAGE_SIZE)] = None
    code_page_size: Annotated[int | None, Wire(U64, c.SAMPLE_CODE_PAGE_SIZE)] = None
    aux: Annotated[bytes | None, Wire(forms.AuxData(), c.SAMPLE_AUX)] = None

    @property
    def weight_struct(self) -> WeightStruct | None:
        """`weight`, as PERF_SAMPLE_WEIGHT_STRUCT divides it."""
        return None if self.weight is None else WeightStruct(*split_weight(self.weight))


class _OfTask(Record, frozen=True, kw_only=True):
    pid: Int
    tid: Int


class Mmap(_OfTask, frozen=True, kw_only=True):
    addr: Long
    len: Long
    pgoff: Long
    filename: Text


class Mmap2(Mmap, frozen=True, kw_only=True):
    """It has either a device and inode, or a build id. In the ring, `filename` comes last."""

    maj: Annotated[int | None, Wire(U32, build_id=False)] = None
    min: Annotated[int | None, Wire(U32, build_id=False)] = None
    ino: Annotated[int | None, Wire(U64, build_id=False)] = None
    ino_generation: Annotated[int | None, Wire(U64, build_id=False)] = None
    build_id_size: int | None = None
    build_id: Annotated[
        bytes | None, Wire(forms.BuildId(), build_id=True, counted_by="build_id_size")
    ] = None
    prot: Int
    flags: Int


class Comm(_OfTask, frozen=True, kw_only=True):
    comm: Text


class _Lifetime(Record, frozen=True, kw_only=True):
    pid: Int
    ppid: Int
    tid: Int
    ptid: Int
    time: Long


class Fork(_Lifetime, frozen=True, kw_only=True):
    pass


class Exit(_Lifetime, frozen=True, kw_only=True):
    pass


class Read(_OfTask, frozen=True, kw_only=True):
    values: Annotated[ReadFormat, Wire(forms.ReadValues())]


class Namespaces(_OfTask, frozen=True, kw_only=True):
    nr_namespaces: int
    namespaces: Annotated[
        tuple[NamespaceLink, ...], Wire(forms.NamespaceLinks(), counted_by="nr_namespaces")
    ]


class Lost(Record, frozen=True, kw_only=True):
    id: Long
    lost: Long


class LostSamples(Record, frozen=True, kw_only=True):
    lost: Long


class _Throttling(Record, frozen=True, kw_only=True):
    time: Long
    id: Long
    stream_id: Long


class Throttle(_Throttling, frozen=True, kw_only=True):
    pass


class Unthrottle(_Throttling, frozen=True, kw_only=True):
    pass


class Switch(Record, frozen=True, kw_only=True):
    pass


class SwitchCpuWide(Switch, frozen=True, kw_only=True):
    next_prev_pid: Int
    next_prev_tid: Int


class Cgroup(Record, frozen=True, kw_only=True):
    id: Long
    path: Text


# The Python API gives the rest as `perffs.records.Other`.


class Aux(Record, frozen=True, kw_only=True):
    aux_offset: Long
    aux_size: Long
    flags: Long


class ItraceStart(_OfTask, frozen=True, kw_only=True):
    pass


class Ksymbol(Record, frozen=True, kw_only=True):
    addr: Long
    len: Int
    ksym_type: Half
    flags: Half
    name: Text


class BpfEvent(Record, frozen=True, kw_only=True):
    bpf_type: Half
    flags: Half
    id: Int
    tag: Long


class AuxOutputHwId(Record, frozen=True, kw_only=True):
    hw_id: Long


class Unknown(Record, frozen=True, kw_only=True):
    """A type that has no name here."""

    data: Annotated[bytes, Wire(forms.Remainder())]


def _class_name(kind: RecordType) -> str:
    return kind.name.title().replace("_", "")


# A class is named after its type: SWITCH_CPU_WIDE has SwitchCpuWide.
BY_KIND: dict[int, type[Record]] = {kind: globals()[_class_name(kind)] for kind in RecordType}


@functools.cache
def _wires(record: type[_Fields]) -> dict[str, Wire]:
    hints = get_type_hints(record, include_extras=True)
    return {
        name: note
        for name, hint in hints.items()
        for note in get_args(hint)
        if isinstance(note, Wire)
    }


def _items(wires: dict[str, Wire]) -> tuple[Item, ...]:
    items = []
    for name, wire in wires.items():
        items.append(Item(name, wire.form, wire.counted_by))
        if wire.padded:
            items.append(Item(PADDING, U32))
    # A string ends its record, even if a subclass has declared more fields after it.
    return tuple(sorted(items, key=lambda item: isinstance(item.form, forms.String)))


def selected(record: type[Sample | SampleId], sample_type: int) -> tuple[Item, ...]:
    """The fields of a sample, or of a trailer, for an attr's `sample_type`."""
    wires = _wires(record)
    return _items({name: wire for name, wire in wires.items() if wire.sample_type & sample_type})


@functools.lru_cache(maxsize=64)
def body(kind: int, build_id: bool) -> tuple[Item, ...]:
    """The fields of any record but a sample."""
    wires = _wires(BY_KIND.get(kind, Unknown))
    return _items({name: w for name, w in wires.items() if w.build_id in (None, build_id)})


@functools.cache
def binary_fields() -> frozenset[str]:
    """The names of the fields that hold bytes, which JSON shows as hex."""
    records = (*BY_KIND.values(), Unknown, UserStack)
    hints = (pair for record in records for pair in get_type_hints(record).items())
    return frozenset(name for name, hint in hints if bytes in (hint, *get_args(hint)))
