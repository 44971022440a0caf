"""struct perf_event_attr."""

import errno
import struct
from typing import Any

import msgspec

from perffs.abi.constants import STRUCT_ORDER, ByteOrder, Release
from perffs.errors import PerfError

SIZE_VER0 = 64
SIZE = 136

# In struct order, with no padding. `flags` is the bit-field word.
WORDS = {
    "type": "I",
    "size": "I",
    "config": "Q",
    "sample_period": "Q",
    "sample_type": "Q",
    "read_format": "Q",
    "flags": "Q",
    "wakeup_events": "I",
    "bp_type": "I",
    "config1": "Q",
    "config2": "Q",
    "branch_sample_type": "Q",
    "sample_regs_user": "Q",
    "sample_stack_user": "I",
    "clockid": "i",
    "sample_regs_intr": "Q",
    "aux_watermark": "I",
    "sample_max_stack": "H",
    "reserved_2": "H",
    "aux_sample_size": "I",
    "reserved_3": "I",
    "sig_data": "Q",
    "config3": "Q",
}
_FORMAT = "".join(WORDS.values())
OFFSETS = {name: struct.calcsize("=" + _FORMAT[:at]) for at, name in enumerate(WORDS)}
UNION_NAMES = {
    "sample_freq": "sample_period",
    "wakeup_watermark": "wakeup_events",
    "bp_addr": "config1",
    "bp_len": "config2",
}


class Attr(msgspec.Struct, gc=False):
    type: int = 0
    size: int = SIZE
    config: int = 0
    sample_period: int = 0  # sample_freq when `freq` is set
    sample_type: int = 0
    read_format: int = 0
    wakeup_events: int = 0  # wakeup_watermark when `watermark` is set
    bp_type: int = 0
    config1: int = 0
    config2: int = 0
    branch_sample_type: int = 0
    sample_regs_user: int = 0
    sample_stack_user: int = 0
    clockid: int = 0
    sample_regs_intr: int = 0
    aux_watermark: int = 0
    sample_max_stack: int = 0
    reserved_2: int = 0
    aux_sample_size: int = 0
    reserved_3: int = 0
    sig_data: int = 0
    config3: int = 0
    # The bit fields, from bit 0 up.
    disabled: int = 0
    inherit: int = 0
    pinned: int = 0
    exclusive: int = 0
    exclude_user: int = 0
    exclude_kernel: int = 0
    exclude_hv: int = 0
    exclude_idle: int = 0
    mmap: int = 0
    comm: int = 0
    freq: int = 0
    inherit_stat: int = 0
    enable_on_exec: int = 0
    task: int = 0
    watermark: int = 0
    precise_ip: int = 0
    mmap_data: int = 0
    sample_id_all: int = 0
    exclude_host: int = 0
    exclude_guest: int = 0
    exclude_callchain_kernel: int = 0
    exclude_callchain_user: int = 0
    mmap2: int = 0
    comm_exec: int = 0
    use_clockid: int = 0
    context_switch: int = 0
    write_backward: int = 0
    namespaces: int = 0
    ksymbol: int = 0
    bpf_event: int = 0
    aux_output: int = 0
    cgroup: int = 0
    text_poke: int = 0
    build_id: int = 0
    inherit_thread: int = 0
    remove_on_exec: int = 0
    sigtrap: int = 0
    reserved_1: int = 0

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


def _bit_fields() -> dict[str, tuple[int, int]]:
    names = Attr.__struct_fields__
    fields, shift = {}, 0
    for name in names[names.index("disabled") :]:
        width = {"precise_ip": 2, "reserved_1": 64 - shift}.get(name, 1)
        fields[name] = (shift, width)
        shift += width
    return fields


BIT_FIELDS = _bit_fields()  # name -> (first bit, width)
_EXCLUDES = [f"exclude_{who}" for who in ("user", "kernel", "hv", "idle", "host", "guest")]


def checked_size(size: int, page_size: int) -> int:
    """How many bytes perf_copy_attr reads for this attr.size."""
    size = size or SIZE_VER0
    if not SIZE_VER0 <= size <= page_size:
        raise PerfError(errno.E2BIG, f"attr.size must be from {SIZE_VER0} to {page_size}: {size}")
    return size


def unpack(data: bytes, release: Release) -> Attr:
    """Decode a host-order attr of any size. What the release does not know must be zero."""
    if tail := data[release.attr_size :].lstrip(b"\0"):
        at = len(data) - len(tail)
        names = [name for name, offset in OFFSETS.items() if offset <= at < SIZE]
        what = names[-1] if names else f"byte {at}"
        raise PerfError(
            errno.E2BIG,
            f"{what} is set, but the attr of Linux {release.name} has {release.attr_size} bytes",
        )
    words = struct.unpack("=" + _FORMAT, data[:SIZE].ljust(SIZE, b"\0"))
    values: dict[str, Any] = dict(zip(WORDS, words, strict=True))
    flags = values.pop("flags")
    for name, (shift, width) in BIT_FIELDS.items():
        values[name] = flags >> shift & (1 << width) - 1
    values["size"] = len(data)
    return Attr(**values)
