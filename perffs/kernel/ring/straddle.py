"""Making the next record cross the end of its ring, which readers get wrong and seldom meet."""

import errno
import struct

from perffs.abi.constants import RecordType
from perffs.abi.records import HEADER_BYTES
from perffs.errors import PerfError
from perffs.kernel.event import Event
from perffs.kernel.ring.output import sample_id
from perffs.world.task import Cpu

_FILLER_BYTES = 128  # so that one fits whatever buffer a reader has for a record


def straddle(event: Event, cpu: Cpu, *, may_skip: bool) -> None:
    """Leave room for just a header before the end.

    With `may_skip`, an empty ring's head and tail both move there. A program may keep a tail of
    its own, so it must be given records to read instead: LOST_SAMPLES that report no loss.
    """
    ring = event.ring
    if not ring or not ring.size:
        raise PerfError(errno.EINVAL, "the event has no data pages")
    distance = (-HEADER_BYTES - ring.written) % ring.size
    if may_skip and not ring.unread_span:
        ring.skip(distance)
        return
    trailer = sample_id(event, event.task or cpu.current, cpu, cpu.time.ns)
    shortest = event.layout.encode(RecordType.LOST_SAMPLES, 0, {}, trailer)
    if distance < len(shortest):
        return  # no filler is that short, and all but the shortest records will cross as it is
    if distance > ring.free():
        raise PerfError(errno.ENOSPC, "unread records lie before the end of the ring; read them")
    count = max(1, distance // _FILLER_BYTES)
    sizes = [_FILLER_BYTES] * (count - 1) + [distance - _FILLER_BYTES * (count - 1)]
    for size in sizes:
        filler = bytearray(shortest)
        filler[16:16] = bytes(size - len(shortest))  # between the count and the trailer
        struct.pack_into(event.layout.order + "H", filler, 6, size)
        ring.put(event, bytes(filler))
