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
    "Aux",
    "BranchEntry",
    "BranchStack",
    "Cgroup",
    "Comm",
    "Exit",
    "Fork",
    "ItraceStart",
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
    """A kind whose fields are in a dict, such as KSYMBOL, which only `inject` can produce."""

    fields: dict[str, Any]


# The first release gave these two as `Other`, so they still are.


class Aux(Other, frozen=True, kw_only=True):
    aux_offset: int
    aux_size: int
    flags: int


class ItraceStart(Other, frozen=True, kw_only=True):
    pid: int
    tid: int


_CLASSES = {
    RecordType(kind).name: globals()[record.__name__]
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
    kind: type[Record] = _CLASSES.get(fields["type"], Other)
    if issubclass(kind, Other):
        fields["fields"] = {k: v for k, v in fields.items() if k not in Record.__struct_fields__}
    return msgspec.convert(fields, kind)
