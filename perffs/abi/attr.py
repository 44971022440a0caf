"""struct perf_event_attr. The class is its one declaration; the tables are read off it."""

import struct
from typing import Annotated, Any, NamedTuple, get_args, get_type_hints

import msgspec

from perffs.abi.constants import STRUCT_ORDER, ByteOrder

SIZE_VER0 = 64
SIZE = 136


class Word(NamedTuple):
    """A whole member of the struct, by its code in the `struct` module."""

    code: str


class Bits(NamedTuple):
    """A bit field. Together they fill one 64-bit word, which we call `flags`."""

    width: int


U16 = Annotated[int, Word("H")]
U32 = Annotated[int, Word("I")]
S32 = Annotated[int, Word("i")]
U64 = Annotated[int, Word("Q")]
Bit = Annotated[int, Bits(1)]


class Attr(msgspec.Struct, gc=False, kw_only=True):
    """The members are in the header's order, and there is no padding between them."""

    type: U32 = 0
    size: U32 = SIZE
    config: U64 = 0
    sample_period: U64 = 0
    sample_type: U64 = 0
    read_format: U64 = 0

    disabled: Bit = 0
    inherit: Bit = 0
    pinned: Bit = 0
    exclusive: Bit = 0
    exclude_user: Bit = 0
    exclude_kernel: Bit = 0
    exclude_hv: Bit = 0
    exclude_idle: Bit = 0
    mmap: Bit = 0
    comm: Bit = 0
    freq: Bit = 0
    inherit_stat: Bit = 0
    enable_on_exec: Bit = 0
    task: Bit = 0
    watermark: Bit = 0
    precise_ip: Annotated[int, Bits(2)] = 0
    mmap_data: Bit = 0
    sample_id_all: Bit = 0
    exclude_host: Bit = 0
    exclude_guest: Bit = 0
    exclude_callchain_kernel: Bit = 0
    exclude_callchain_user: Bit = 0
    mmap2: Bit = 0
    comm_exec: Bit = 0
    use_clockid: Bit = 0
    context_switch: Bit = 0
    write_backward: Bit = 0
    namespaces: Bit = 0
    ksymbol: Bit = 0
    bpf_event: Bit = 0
    aux_output: Bit = 0
    cgroup: Bit = 0
    text_poke: Bit = 0
    build_id: Bit = 0
    inherit_thread: Bit = 0
    remove_on_exec: Bit = 0
    sigtrap: Bit = 0
    reserved_1: Annotated[int, Bits(26)] = 0

    wakeup_events: U32 = 0
    bp_type: U32 = 0
    config1: U64 = 0
    config2: U64 = 0
    branch_sample_type: U64 = 0
    sample_regs_user: U64 = 0
    sample_stack_user: U32 = 0
    clockid: S32 = 0
    sample_regs_intr: U64 = 0
    aux_watermark: U32 = 0
    sample_max_stack: U16 = 0
    reserved_2: U16 = 0
    aux_sample_size: U32 = 0
    reserved_3: U32 = 0
    sig_data: U64 = 0
    config3: U64 = 0

    @property
    def flags(self) -> int:
        return sum(getattr(self, name) << shift for name, (shift, _) in BIT_FIELDS.items())

    def excludes(self) -> list[str]:
        """The names of the exclude bits that are set."""
        return [name for name in _EXCLUDES if getattr(self, name)]

    def copy(self, **changes: int) -> "Attr":
        return msgspec.structs.replace(self, **changes)

    def pack(self, order: ByteOrder = "little", size: int = SIZE) -> bytes:
        values = {name: getattr(self, name) for name in WORDS} | {"size": size}
        if order == "big":
            # A big-endian compiler hands out bit fields from the top of the word.
            values["flags"] = sum(
                getattr(self, name) << (64 - shift - width)
                for name, (shift, width) in BIT_FIELDS.items()
            )
        return struct.pack(STRUCT_ORDER[order] + _FORMAT, *values.values())[:size]


def _members() -> tuple[dict[str, str], dict[str, tuple[int, int]]]:
    words: dict[str, str] = {}
    bit_fields: dict[str, tuple[int, int]] = {}
    shift = 0
    for name, hint in get_type_hints(Attr, include_extras=True).items():
        match get_args(hint):
            case (_, Word(code)):
                words[name] = code
            case (_, Bits(width)):
                words["flags"] = "Q"
                bit_fields[name] = (shift, width)
                shift += width
    return words, bit_fields


# WORDS: name -> struct code. BIT_FIELDS: name -> (first bit, width).
WORDS, BIT_FIELDS = _members()
_FORMAT = "".join(WORDS.values())
OFFSETS = {name: struct.calcsize("=" + _FORMAT[:at]) for at, name in enumerate(WORDS)}
# The other name of each member that is a union. `freq` and `watermark` say which is meant.
UNION_NAMES = {
    "sample_freq": "sample_period",
    "wakeup_watermark": "wakeup_events",
    "bp_addr": "config1",
    "bp_len": "config2",
}
_EXCLUDES = [f"exclude_{who}" for who in ("user", "kernel", "hv", "idle", "host", "guest")]


def field_at(offset: int) -> str:
    """For messages: the field that holds this byte."""
    names = [name for name, start in OFFSETS.items() if start <= offset < SIZE]
    return names[-1] if names else f"byte {offset}"


def unpack(data: bytes) -> Attr:
    """Decode a host-order attr of any size."""
    words = struct.unpack("=" + _FORMAT, data[:SIZE].ljust(SIZE, b"\0"))
    values: dict[str, Any] = dict(zip(WORDS, words, strict=True))
    flags = values.pop("flags")
    for name, (shift, width) in BIT_FIELDS.items():
        values[name] = (flags >> shift) & ((1 << width) - 1)
    values["size"] = len(data)
    return Attr(**values)
