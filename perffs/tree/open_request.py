"""A line written to `open`: perf's event syntax, then attr fields and the call's arguments."""

import errno
import mmap
import struct
import sys
from collections.abc import Mapping

from perffs.abi import attr as attrs
from perffs.abi import constants as c
from perffs.abi.attr import BIT_FIELDS, UNION_NAMES, WORDS, Attr
from perffs.abi.syntax import parse_event
from perffs.errors import PerfError, invalid
from perffs.kernel import EventFile
from perffs.text import (
    U32,
    parse_bits,
    parse_bool,
    parse_int,
    parse_pairs,
    parse_size,
    plain_number,
    split_words,
)
from perffs.tree.caller import CGROUP_FD, RingMapper, TreeCaller
from perffs.tree.tree import Slot, Tree
from perffs.world.task import cgroup_path

DEFAULT_PAGES = 128
_CALL_ARGUMENTS = ("pid", "cpu", "group", "group_fd", "flags", "uid")
_SWITCHES = ("overwrite", "snapshot")
_MAPPING_ARGUMENTS = ("pages", "aux_pages", *_SWITCHES)
_ARGUMENTS = (*_CALL_ARGUMENTS, *_MAPPING_ARGUMENTS, "output", "memlock")
_FIELDS = [name for name in (*WORDS, *BIT_FIELDS, *UNION_NAMES) if name != "flags"]
_KEYS = dict.fromkeys([*_ARGUMENTS, *_FIELDS])
_NAMED_BITS = {
    "branch_sample_type": (c.BRANCH_BITS, "perf_sample_branch_"),
    "sample_type": (c.SAMPLE_BITS, "perf_sample_"),
    "read_format": (
        c.FORMAT_BITS
        | dict.fromkeys(("enabled", "time_enabled"), c.FORMAT_TOTAL_TIME_ENABLED)
        | dict.fromkeys(("running", "time_running"), c.FORMAT_TOTAL_TIME_RUNNING),
        "perf_format_",
    ),
}
_INT_RANGE = (-(2**31), 2**31 - 1)


def open_event(slot: Slot, request: str) -> None:
    tree = slot.tree
    if slot.file:
        raise PerfError(errno.EBUSY, f"{slot.name} already holds an event; rmdir closes it")
    name, pairs = _split(request)
    # `cgroup` is both a bit of the attr and, given a path, a target.
    is_path = "cgroup" in pairs and pairs["cgroup"] not in ("0", "1")
    cgroup = cgroup_path(pairs.pop("cgroup")) if is_path else "/"
    flags = _flags(pairs.get("flags", "0"), has_cgroup=is_path)
    attr = _set_fields(parse_event(name, tree.strings), pairs)
    data = _attr_bytes(tree, attr, sized="size" in pairs)
    pid, cpu = (parse_int(pairs.get(key, "-1"), key, *_INT_RANGE) for key in ("pid", "cpu"))
    uid = parse_int(pairs.get("uid", "0"), "uid", high=U32 - 1)
    if is_path:
        if pid != -1:
            raise invalid("an event is for a pid or for a cgroup, not for both")
        pid = CGROUP_FD
    caller = TreeCaller(tree, data, uid=uid, cgroup=cgroup)
    group = pairs.get("group", pairs.get("group_fd", "-1"))
    group_fd = -1 if group == "-1" else caller.fd_of(group, "group")
    with tree.kernel.perf_event_open(caller, 0, pid, cpu, group_fd, flags) as file:
        _give_ring(tree, file, pairs, caller)
        slot.hold(file, request)
    slot.wake()


def _split(request: str) -> tuple[str, dict[str, str]]:
    """The event, and the words after it."""
    name, *words = split_words(request) or [""]
    pairs = parse_pairs(words, _KEYS)
    for word in words:
        if word in _KEYS and word not in BIT_FIELDS and word not in _SWITCHES:
            raise invalid(f"{word} needs a value, as in {word}=...")
    if "=" in name and "/" not in name:
        raise invalid("the first word must be an event, as in: cycles pid=4242")
    return name, pairs


def _flags(text: str, *, has_cgroup: bool) -> int:
    flags = parse_bits(text, "flags", c.FLAG_BITS, "perf_flag_")
    if flags & (c.FLAG_FD_NO_GROUP | c.FLAG_FD_OUTPUT):
        raise invalid("fd_no_group and fd_output are spelled output=NAME here")
    if flags & c.FLAG_PID_CGROUP and not has_cgroup:
        raise invalid("pid_cgroup needs cgroup=/PATH, in place of the descriptor")
    return flags | c.FLAG_PID_CGROUP if has_cgroup else flags


def _set_fields(attr: Attr, pairs: Mapping[str, str]) -> Attr:
    if "sample_freq" in pairs and "sample_period" in pairs:
        raise invalid("sample_freq and sample_period are one field; give one of them")
    # A union's other name means nothing without its bit.
    attr.freq |= "sample_freq" in pairs
    attr.watermark |= "wakeup_watermark" in pairs
    for key, text in pairs.items():
        if key not in _ARGUMENTS:
            field = UNION_NAMES.get(key, key)
            implied = attr.sample_type if field == "sample_type" else 0
            setattr(attr, field, implied | _field_value(field, key, text))
    attr.use_clockid |= "clockid" in pairs and "use_clockid" not in pairs
    return attr


def _attr_bytes(tree: Tree, attr: Attr, *, sized: bool) -> bytes:
    """As a program would pass it. Unless told a size, it has the kernel's own if that will do."""
    data = attr.pack(sys.byteorder)
    if sized:
        size = attr.size or attrs.SIZE_VER0
        if size >= attrs.SIZE_VER0 and any(data[size:]):
            raise invalid(f"a field is set that lies beyond size={size}")
    else:
        known = tree.kernel.release.attr_size
        size = attrs.SIZE if any(data[known:]) else known
    readable = min(size, tree.world.machine.page_size)
    return (data[:4] + struct.pack("I", size) + data[8:]).ljust(readable, b"\0")


def _field_value(field: str, key: str, text: str) -> int:
    if field in _NAMED_BITS:
        return parse_bits(text, key, *_NAMED_BITS[field])
    if field == "clockid":
        name = text.lower().removeprefix("clock_")
        return c.CLOCK_IDS[name] if name in c.CLOCK_IDS else parse_int(text, key, *_INT_RANGE)
    if field in WORDS:
        return parse_int(text, key, high=(1 << 8 * struct.calcsize(WORDS[field])) - 1)
    width = BIT_FIELDS[field][1]
    if field == "freq" and plain_number(text) > 1:
        raise invalid(f"freq is a bit; for a frequency write sample_freq={text}")
    return int(parse_bool(text, key)) if width == 1 else parse_int(text, key, high=(1 << width) - 1)


def _give_ring(tree: Tree, file: EventFile, pairs: Mapping[str, str], caller: TreeCaller) -> None:
    """An event that makes records gets a ring unasked, if Linux would allow it one."""
    overwrite = parse_bool(pairs.get("overwrite", "0"), "overwrite")
    snapshot = parse_bool(pairs.get("snapshot", "0"), "snapshot")
    asked_for_aux = "aux_pages" in pairs or snapshot
    asked = "pages" in pairs or overwrite or asked_for_aux
    if "output" in pairs:
        if asked:
            raise invalid("an event with output= writes to the other's ring, and maps none")
        file.redirect(caller, caller.fd_of(pairs["output"], "output"))
        return
    memlock = parse_size(pairs["memlock"], "memlock") if "memlock" in pairs else None
    if not (asked or file.makes_records or file.traces):
        return
    mapper = RingMapper(tree, caller.uid, file.task, memlock)
    pages = parse_int(pairs["pages"], "pages") if "pages" in pairs else DEFAULT_PAGES
    length = (1 + pages) * tree.world.machine.page_size
    if not (asked or file.would_mmap(mapper, length)):
        return
    ring = file.mmap(mapper, length, _protection(overwrite))
    aux_pages = parse_int(pairs.get("aux_pages", str(DEFAULT_PAGES)), "aux_pages", high=U32)
    if aux_pages and (asked_for_aux or file.traces):
        aux_size = aux_pages * tree.world.machine.page_size
        struct.pack_into("QQ", ring, c.PAGE_AUX_OFFSET, length, aux_size)
        file.mmap(mapper, aux_size, _protection(snapshot), offset=length)


def _protection(overwrites: bool) -> int:
    """A buffer whose reader cannot write the tail overwrites itself."""
    return mmap.PROT_READ | (0 if overwrites else mmap.PROT_WRITE)
