"""The running kernel's records, decoded and encoded again, must be the same bytes."""

import ctypes
import mmap
import os
import platform
import struct
import sys
import time

import pytest

from perffs.abi import constants as c
from perffs.abi import record_json, records
from perffs.abi.attr import Attr
from tests.support.commands import missing

SYS_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
PAGES = 64
UNSAFE_OR_EXCLUSIVE = c.SAMPLE_BRANCH_STACK | c.SAMPLE_AUX | c.SAMPLE_WEIGHT_STRUCT
EVERY_FIELD = sum(c.SAMPLE_BITS.values()) & ~UNSAFE_OR_EXCLUSIVE & ~c.SAMPLE_PHYS_ADDR


def linux_records(attr):
    libc = ctypes.CDLL(None, use_errno=True)
    number = SYS_PERF_EVENT_OPEN.get(platform.machine(), -1)
    fd = libc.syscall(number, attr.pack(sys.byteorder, 128), 0, -1, -1, ctypes.c_ulong(8))
    if fd < 0:
        missing(f"software perf events: {os.strerror(ctypes.get_errno())}")
    with os.fdopen(fd), mmap.mmap(fd, (1 + PAGES) * mmap.PAGESIZE) as ring:
        name = ctypes.create_string_buffer(16)
        libc.prctl(16, name)
        libc.prctl(15, name)
        mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC).close()
        os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)
        end = time.thread_time() + 0.05
        while time.thread_time() < end:
            sum(range(5000))
        (head,) = struct.unpack_from("=Q", ring, c.PAGE_DATA_HEAD)
        return list(records.split(ring[mmap.PAGESIZE :][:head], sys.byteorder))


@pytest.mark.parametrize("read_format", [0b10111, 0b11111])
def test_linuxs_records_survive_a_round_trip_through_json(read_format):
    bits = ("exclude_kernel", "exclude_callchain_kernel", "sample_id_all", "comm", "task")
    attr = Attr(
        type=c.TYPE_SOFTWARE,
        sample_period=2_000_000,
        sample_type=EVERY_FIELD,
        read_format=read_format,
        sample_regs_user=0b1011,
        sample_regs_intr=0b1,
        sample_stack_user=64,
        **dict.fromkeys((*bits, "mmap", "mmap2"), 1),
    )
    layout = records.layout_of(attr, sys.byteorder)

    real = linux_records(attr)

    lines = [record_json.to_line(layout, record).decode() for record in real]
    assert [record_json.from_line(layout, line, {}) for line in lines] == real
    decoded = {record["type"]: record for record in map(layout.decode, real)}
    assert decoded.keys() >= {"SAMPLE", "COMM", "MMAP2", "FORK"}
    sample = decoded["SAMPLE"]
    assert (sample["pid"], sample["period"], sample["raw"]) == (os.getpid(), 2_000_000, "00000000")
    assert sample["ips"][:2] == [c.CONTEXT_USER, sample["ip"]]
    assert sample["data_src"] & c.MEM_NA == c.MEM_NA
    assert decoded["MMAP2"]["filename"] == "//anon"
    assert decoded["FORK"]["ppid"] == decoded["FORK"]["sample_id"]["pid"] == os.getpid()
