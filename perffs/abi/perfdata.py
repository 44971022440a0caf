"""perf.data in file mode, with no feature sections."""

import struct
from collections.abc import Sequence

from perffs.abi.attr import Attr
from perffs.abi.constants import STRUCT_ORDER, ByteOrder

_MAGIC = int.from_bytes(b"PERFILE2", "little")
_HEADER_BYTES = 104
_ATTR_BYTES = 128  # perf 6.1 rejects a larger attr; later versions take this one
_ENTRY_BYTES = _ATTR_BYTES + 16
_FINISHED_ROUND = 68


def header(events: Sequence[tuple[int, Attr]], data_size: int, order: ByteOrder) -> bytes:
    """All that comes before the records, for events given as (id, attr)."""
    prefix = STRUCT_ORDER[order]
    attrs_at = _HEADER_BYTES + 8 * len(events)
    attrs_size = _ENTRY_BYTES * len(events)
    sections = (attrs_at, attrs_size, attrs_at + attrs_size, data_size)
    parts = [struct.pack(prefix + "7Q48x", _MAGIC, _HEADER_BYTES, _ENTRY_BYTES, *sections)]
    parts += [struct.pack(prefix + "Q", event_id) for event_id, _ in events]
    parts += [
        attr.pack(order, _ATTR_BYTES) + struct.pack(prefix + "QQ", _HEADER_BYTES + 8 * index, 8)
        for index, (_, attr) in enumerate(events)
    ]
    return b"".join(parts)


def filler(order: ByteOrder) -> bytes:
    """A record that says nothing, since perf takes a file with none for an unfinished one."""
    return struct.pack(STRUCT_ORDER[order] + "IHH", _FINISHED_ROUND, 0, 8)
