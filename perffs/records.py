"""The records of a ring, as the Python API gives them. Fields have their uapi names.

A field that the event's `sample_type` leaves out is None.
"""

import json
from typing import Any

import msgspec

from perffs.abi import record_types
from perffs.abi.constants import RecordType
from perffs.abi.record_types import (
    BranchEntry,
    BranchStack,
    Cgroup,
    Comm,
    Exit,
    Fork,
    Lost,
    LostSamples,
    Mmap,
    Mmap2,
    NamespaceLink,
    Namespaces,
    Read,
    ReadFormat,
    ReadValue,
    Record,
    Registers,
    Sample,
    SampleId,
    Switch,
    SwitchCpuWide,
    Throttle,
    Unthrottle,
    UserStack,
    WeightStruct,
)

__all__ = [
    "BranchEntry",
    "BranchStack",
    "Cgroup",
    "Comm",
    "Exit",
    "Fork",
    "Lost",
    "LostSamples",
    "Mmap",
    "Mmap2",
    "NamespaceLink",
    "Namespaces",
    "Other",
    "Read",
    "ReadFormat",
    "ReadValue",
    "Record",
    "Registers",
    "Sample",
    "SampleId",
    "Switch",
    "SwitchCpuWide",
    "Throttle",
    "Unthrottle",
    "UserStack",
    "WeightStruct",
    "parse",
]


class Other(Record, frozen=True, kw_only=True):
    """A kind that only `inject` can produce, such as AUX."""

    fields: dict[str, Any]


_CLASSES = {
    RecordType(kind).name: record
    for kind, record in record_types.BY_KIND.items()
    if record.__name__ in __all__
}


def _with_bytes(fields: dict[str, Any]) -> dict[str, Any]:
    for name in record_types.binary_fields():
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
