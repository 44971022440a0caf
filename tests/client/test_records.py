import json

import msgspec
import pytest

from perffs import records
from perffs.abi import constants as c
from perffs.abi.constants import RecordType
from perffs.abi.record_json import to_line
from perffs.abi.records import Layout

EVERY_FIELD = {
    "ips": [1, 2],
    "raw": "01020304",
    "regs_user": {"abi": 2, "regs": [7]},
    "stack_user": {"data": "ff" * 8, "dyn_size": 8},
    "values": {"values": [{"value": 3}]},
    "namespaces": [{"dev": 4, "inode": 5}],
    "build_id": "abcd",
}


def line_of(kind, misc=0, read_format=0x1F):
    layout = Layout(sum(c.SAMPLE_BITS.values()), read_format, True, (1, 0), "little")
    return to_line(layout, layout.encode(kind, misc, EVERY_FIELD, {}))


def leaves(value, path=()):
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
        value |= value.pop("fields", {})
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {leaf for key, item in items for leaf in leaves(item, (*path, key))}
    return set() if value is None else {(path, value.hex() if isinstance(value, bytes) else value)}


@pytest.mark.parametrize("kind", [*RecordType, 99])
@pytest.mark.parametrize(("misc", "read_format"), [(0, 0x1F), (c.MISC_MMAP_BUILD_ID, 0x17)])
def test_no_field_of_any_record_is_dropped(kind, misc, read_format):
    line = line_of(kind, misc, read_format)

    assert leaves(records.parse(line)) == leaves(json.loads(line))


def test_binary_fields_are_bytes():
    sample = records.parse(line_of(RecordType.SAMPLE))

    assert (sample.raw, sample.stack_user.data) == (b"\1\2\3\4", b"\xff" * 8)


def test_a_kind_without_a_class_keeps_its_fields():
    record = records.parse(line_of(RecordType.AUX_OUTPUT_HW_ID))

    assert (type(record), record.fields) == (records.Other, {"hw_id": 0})


def test_aux_has_a_class_and_is_still_an_other():
    record = records.parse(line_of(RecordType.AUX))

    assert (type(record), isinstance(record, records.Other)) == (records.Aux, True)
    assert record.fields == {"aux_offset": 0, "aux_size": 0, "flags": 0}
