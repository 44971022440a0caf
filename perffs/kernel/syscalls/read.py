"""read and readv on an event."""

import errno
import struct
from collections.abc import Callable

from perffs.abi import constants as c
from perffs.abi import readformat
from perffs.abi.readformat import Reading
from perffs.errors import PerfError
from perffs.kernel.caller import UserMemory, copy_from_user, copy_to_user
from perffs.kernel.core import Core
from perffs.kernel.event import Event
from perffs.text import U64

_UIO_MAXIOV = 1024
_IOVEC = struct.Struct("QQ")


def read_size(event: Event) -> int:
    return readformat.read_size(event.attr.read_format, len(event.leader.siblings) + 1)


def would_read(core: Core, event: Event, room: int | None) -> bool:
    """Whether `read` would give a reading. With no room given, whether `read_value` would."""
    if room is not None and (event.in_error or room < read_size(event)):
        return False
    return not core.faults.would_fire("read", event)


def read(core: Core, event: Event, room: int) -> bytes:
    """__perf_read, with a buffer of this size."""
    if event.in_error:
        return b""
    needed = read_size(event)
    if room < needed:
        reason = f"this read_format needs {needed} bytes, not {room}"
        raise PerfError(errno.ENOSPC, reason, rule="__perf_read")
    core.faults.check_event("read", event)
    read_format = event.attr.read_format
    if read_format & c.FORMAT_GROUP:
        # perf_read_group
        if core.release.has("read.echild"):
            _check_copies_match(event.leader)
        readings = [read_value(core, member) for member in event.group()]
        words = [len(readings)]
    else:
        # perf_read_one
        readings, words = [read_value(core, event)], []
    for member, field in readformat.word_sources(read_format, len(readings)):
        words.append(readings[member][field] & U64)
    return event.layout.pack_words(words)


def _check_copies_match(leader: Event) -> None:
    """Totals are added member by member, which needs every inherited group to be the same."""
    for copy in leader.children:
        same_size = len(copy.siblings) == len(leader.siblings)
        if copy.group_generation != leader.group_generation or not same_size:
            reason = f"the group has changed since {copy.task} inherited it"
            raise PerfError(errno.ECHILD, reason, rule="__perf_read_group_add")


def read_value(core: Core, event: Event) -> Reading:
    """perf_event_read_value."""
    event.read_at = core.world.now
    if event.pmu.self_counting:
        event.pmu.update(event, commit=True)
    reading = event.reading(copies=True)
    event.age_when_read = reading.time_enabled
    return reading


def read_into(core: Core, event: Event, memory: UserMemory, address: int, room: int) -> bytes:
    data = read(core, event, room)
    copy_to_user(memory, address, data, "the buffer")
    read_format = event.attr.read_format
    if not data:
        event.history.read_as_eof = True
    elif read_format & c.FORMAT_GROUP:
        for member in event.group():
            member.history.note_read(member, read_format)
    else:
        event.history.note_read(event, read_format)
    return data


def readv(
    memory: UserMemory, address: int, count: int, read_one: Callable[[int, int], bytes]
) -> bytes:
    """do_loop_readv_writev: one read for each vector, until one is left with room to spare."""
    if count > _UIO_MAXIOV:
        reason = f"readv takes at most {_UIO_MAXIOV} vectors"
        raise PerfError(errno.EINVAL, reason, rule="iovec_from_user")
    vectors = copy_from_user(memory, address, _IOVEC.size * count, "the vectors")
    delivered = b""
    for buffer, room in _IOVEC.iter_unpack(vectors):
        try:
            data = read_one(buffer, room) if room else b""
        except PerfError:
            if not delivered:
                raise
            break
        delivered += data
        if len(data) < room:
            break
    return delivered
