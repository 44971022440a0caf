"""A line written to `open`: perf's event syntax, then attr fields and the call's arguments."""

import errno
import struct
import sys
from collections.abc import Mapping

from perffs.abi import attr as attrs
from perffs.abi import constants as c
from perffs.abi.attr import BIT_FIELDS, UNION_NAMES, WORDS, Attr
from perffs.abi.syntax import parse_event
from perffs.core.event import Caller, Event
from perffs.core.mapping import Mapper
from perffs.core.opening import Target
from perffs.errors import PerfError, invalid
from perffs.text import U32, parse_bits, parse_bool, parse_int, parse_pairs, parse_size, split_words
from perffs.tree.kernel import Kernel, Slot
from perffs.world.memory import AddressSpace
from perffs.world.task import DEFAULT_MEMLOCK, cgroup_path

DEFAULT_PAGES = 128
_CALL_ARGUMENTS = ("pid", "cpu", "group", "group_fd", "flags", "uid")
_ARGUMENTS = (*_CALL_ARGUMENTS, "pages", "overwrite", "output", "memlock")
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
    kernel, core = slot.kernel, slot.kernel.core
    if slot.event:
        raise PerfError(errno.EBUSY, f"{slot.name} already holds an event; rmdir closes it")
    words = split_words(request) or [""]
    pairs = parse_pairs(words[1:], _KEYS)
    for word in words[1:]:
        if word in _KEYS and word not in BIT_FIELDS and word != "overwrite":
            raise invalid(f"{word} needs a value, as in {word}=...")
    if "=" in words[0] and "/" not in words[0]:
        raise invalid("the first word must be an event, as in: cycles pid=4242")
    # `cgroup` is both a bit of the attr and, given a path, a target.
    is_path = "cgroup" in pairs and pairs["cgroup"] not in ("0", "1")
    cgroup = cgroup_path(pairs.pop("cgroup")) if is_path else None
    _check_flags(pairs.get("flags", "0"), has_cgroup=is_path)
    attr = _attr_of(kernel, parse_event(words[0], kernel.strings), pairs)
    pid, cpu = (parse_int(pairs.get(key, "-1"), key, *_INT_RANGE) for key in ("pid", "cpu"))
    caller = Caller(parse_int(pairs.get("uid", "0"), "uid", high=U32 - 1))
    core.check_attr(attr, caller)
    if cgroup is not None and pid != -1:
        raise invalid("an event is for a pid or for a cgroup, not for both")
    group = pairs.get("group", pairs.get("group_fd", "-1"))
    leader = None if group == "-1" else kernel.slot(group, "group").opened()
    with core.opening(attr, Target(pid, cpu, cgroup), leader, caller) as event:
        _give_ring(kernel, event, pairs, caller)
        slot.hold(event, request)
    slot.wake()


def _check_flags(text: str, *, has_cgroup: bool) -> None:
    flags = parse_bits(text, "flags", c.FLAG_BITS, "perf_flag_")
    if flags & ~c.FLAG_ALL:
        raise invalid(f"flags {flags:#x} has a bit outside {c.FLAG_ALL:#x}")
    if flags & (c.FLAG_FD_NO_GROUP | c.FLAG_FD_OUTPUT):
        raise invalid("fd_no_group and fd_output are spelled output=NAME here")
    if flags & c.FLAG_PID_CGROUP and not has_cgroup:
        raise invalid("pid_cgroup needs cgroup=/PATH, in place of the descriptor")


def _attr_of(kernel: Kernel, attr: Attr, pairs: Mapping[str, str]) -> Attr:
    """Set the fields, and pass the result through what perf_copy_attr would do to it."""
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
    release = kernel.core.shared.release
    data = attr.pack(sys.byteorder)
    if "size" not in pairs:
        return attrs.unpack(data, release).copy(size=release.attr_size)
    size = attrs.checked_size(attr.size, kernel.world.machine.page_size)
    if any(data[size:]):
        raise invalid(f"a field is set that lies beyond size={size}")
    return attrs.unpack(data[:size].ljust(size, b"\0"), release)


def _field_value(field: str, key: str, text: str) -> int:
    if field in _NAMED_BITS:
        return parse_bits(text, key, *_NAMED_BITS[field])
    if field == "clockid":
        name = text.lower().removeprefix("clock_")
        return c.CLOCK_IDS[name] if name in c.CLOCK_IDS else parse_int(text, key, *_INT_RANGE)
    if field in WORDS:
        return parse_int(text, key, high=(1 << 8 * struct.calcsize(WORDS[field])) - 1)
    width = BIT_FIELDS[field][1]
    if field == "freq" and text.isdigit() and int(text[:20]) > 1:
        raise invalid(f"freq is a bit; for a frequency write sample_freq={text}")
    return int(parse_bool(text, key)) if width == 1 else parse_int(text, key, high=(1 << width) - 1)


def _give_ring(kernel: Kernel, event: Event, pairs: Mapping[str, str], caller: Caller) -> None:
    rings = kernel.core.rings
    overwrite = parse_bool(pairs.get("overwrite", "0"), "overwrite")
    if "output" in pairs:
        if "pages" in pairs or overwrite:
            raise invalid("an event with output= writes to the other's ring, and maps none")
        rings.set_output(event, kernel.slot(pairs["output"], "output").opened())
        return
    mapper = _mapper(kernel, event, pairs, caller)
    makes_records = event.attr.sample_period or event.listens or event.attr.inherit_stat
    if "pages" in pairs or overwrite:
        pages = parse_int(pairs.get("pages", str(DEFAULT_PAGES)), "pages")
        rings.map(event, pages, mapper, writable=not overwrite)
    elif makes_records and rings.would_map(event, DEFAULT_PAGES, mapper):
        rings.map(event, DEFAULT_PAGES, mapper)


def _mapper(kernel: Kernel, event: Event, pairs: Mapping[str, str], caller: Caller) -> Mapper:
    """A user who measures a process of their own maps the ring from that process."""
    task = event.task
    if task and task.memory and task.uid == caller.uid:
        memory, memlock = task.memory, task.memlock
    else:
        memory = kernel.user_processes.setdefault(caller.uid, AddressSpace())
        memlock = DEFAULT_MEMLOCK
    if "memlock" in pairs:
        memlock = parse_size(pairs["memlock"], "memlock")
    return Mapper(caller.uid, memory, memlock)
