"""Sizes, offsets and numbers, against a C program that includes linux/perf_event.h."""

import re
import sys
from pathlib import Path

import pytest

from perffs.abi import attr as attrs
from perffs.abi import constants as c
from perffs.abi.attr import BIT_FIELDS, OFFSETS, Attr
from perffs.abi.names import GENERIC
from perffs.abi.releases import RELEASES
from tests.support.commands import require, run

HEADER = Path("/usr/include/linux/perf_event.h")
EXTENSIONS = ("IOC_EMIT_SIDEBAND", "IOC_EMIT_SIDEBAND_32", "MISC_STATUS_ONLY")
PREFIXES = {
    "TYPE_": "PERF_",
    "SAMPLE_": "PERF_",
    "FORMAT_": "PERF_",
    "FLAG_FD": "PERF_",
    "FLAG_PID": "PERF_",
    "CONTEXT_KERNEL": "PERF_",
    "CONTEXT_USER": "PERF_",
    "IOC_FLAG": "PERF_",
    "IOC_": "PERF_EVENT_",
    "MISC_": "PERF_RECORD_",
}


@pytest.fixture
def c_values(tmp_path):
    """Evaluate C expressions, each of which may first set a field of a zeroed `attr`."""
    require("gcc")

    def evaluate(expressions):
        lines = "".join(
            f'memset(&attr, 0, sizeof attr); printf("%llu\\n", (unsigned long long)({text}));\n'
            for text in expressions
        )
        source = (
            "#include <stddef.h>\n#include <stdio.h>\n#include <string.h>\n"
            "#include <linux/perf_event.h>\n"
            "static struct perf_event_attr attr;\n"
            "static __u64 flags(void) { __u64 w; memcpy(&w, (char *)&attr + 40, 8); return w; }\n"
            f"int main(void) {{\n{lines}}}\n"
        )
        run("gcc", "-w", "-x", "c", "-", "-o", tmp_path / "values", input=source)
        return [int(line) for line in run(tmp_path / "values").stdout.split()]

    return evaluate


def in_header(name):
    """An older header lacks the newest fields."""
    return re.search(rf"\b(__)?{name}\b", HEADER.read_text())


def test_attr_offsets(c_values):
    names = [name for name in OFFSETS if name != "flags" and in_header(name)]
    fields = [name.replace("reserved", "__reserved") for name in names]

    offsets = c_values(f"offsetof(struct perf_event_attr, {field})" for field in fields)

    assert len(names) >= 20
    assert offsets == [OFFSETS[name] for name in names]


def test_attr_sizes(c_values):
    sizes = c_values(f"PERF_ATTR_SIZE_VER{version}" for version in (0, 5, 6, 7))

    assert sizes == [attrs.SIZE_VER0, *(RELEASES[r].attr_size for r in ("4.18", "5.10", "6.1"))]
    assert len(Attr().pack()) == RELEASES["6.12"].attr_size == OFFSETS["config3"] + 8


def test_attr_bit_fields(c_values):
    values = {name: (1 << width) - 1 for name, (_, width) in BIT_FIELDS.items() if width <= 2}

    words = c_values(f"(attr.{name} = {value}, flags())" for name, value in values.items())

    packed = [Attr(**{name: value}).pack(sys.byteorder) for name, value in values.items()]
    assert words == [int.from_bytes(data[40:48], sys.byteorder) for data in packed]


def test_control_page_offsets(c_values):
    ours = {
        "lock": c.PAGE_LOCK,
        "offset": c.PAGE_OFFSET,
        "time_enabled": c.PAGE_TIME_ENABLED,
        "time_running": c.PAGE_TIME_RUNNING,
        "capabilities": c.PAGE_CAPABILITIES,
        "size": c.PAGE_SIZE_FIELD,
        "__reserved": c.PAGE_HEADER_BYTES,
        "data_head": c.PAGE_DATA_HEAD,
        "data_tail": c.PAGE_DATA_TAIL,
        "data_offset": c.PAGE_DATA_OFFSET,
        "data_size": c.PAGE_DATA_SIZE,
    }

    offsets = c_values(f"offsetof(struct perf_event_mmap_page, {field})" for field in ours)

    assert offsets == list(ours.values())


def test_constants(c_values):
    ours = {f"PERF_RECORD_{kind.name}": kind.value for kind in c.RecordType}
    for name, value in vars(c).items():
        prefix = next((PREFIXES[start] for start in PREFIXES if name.startswith(start)), None)
        if prefix and isinstance(value, int) and name not in EXTENSIONS:
            ours[prefix + name] = value
    ours["_IOW('$', 12, void *)"] = c.IOC_EMIT_SIDEBAND
    ours["sizeof(struct perf_event_header)"] = 8

    assert len(ours) > 80
    assert dict(zip(ours, c_values(ours), strict=True)) == ours


def test_generic_event_numbers(c_values):
    names = {
        "cycles": "PERF_COUNT_HW_CPU_CYCLES",
        "branches": "PERF_COUNT_HW_BRANCH_INSTRUCTIONS",
        "stalled-cycles-backend": "PERF_COUNT_HW_STALLED_CYCLES_BACKEND",
        "ref-cycles": "PERF_COUNT_HW_REF_CPU_CYCLES",
        "cs": "PERF_COUNT_SW_CONTEXT_SWITCHES",
        "major-faults": "PERF_COUNT_SW_PAGE_FAULTS_MAJ",
        "dummy": "PERF_COUNT_SW_DUMMY",
        "iTLB-store-misses": "PERF_COUNT_HW_CACHE_ITLB | PERF_COUNT_HW_CACHE_OP_WRITE << 8"
        " | PERF_COUNT_HW_CACHE_RESULT_MISS << 16",
    }

    assert c_values(names.values()) == [GENERIC[name][1] for name in names]
