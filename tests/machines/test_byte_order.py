"""--byte-order, which lets a parser on any host meet the records of a big-endian one."""

import re
import struct

import pytest

from tests.support.commands import require, run

REQUEST = "cycles pid=4242 sample_period=20000000"


@pytest.mark.parametrize(("order", "prefix"), [("big", ">"), ("little", "<")])
def test_ring_and_read_are_in_the_chosen_order(mount, order, prefix):
    box = mount("--byte-order", order)
    event = box.open(f"{REQUEST} sample_type=tid,time,period read_format=total_time_enabled")

    box.advance("10ms")

    assert event.records()[0]["period"] == 20_000_000
    assert event.bytes("read") == struct.pack(f"{prefix}QQ", 20_000_000, 10**7)
    assert event.drain() == struct.pack(f"{prefix}IHHIIQQ", 9, 2, 32, 4242, 4242, 10**7, 20_000_000)


def test_real_perf_reads_the_same_profile_from_either_order(mount, tmp_path):
    require("perf")
    printed = {}
    for order in ("big", "little"):
        box = mount("--byte-order", order)
        event = box.open(
            f"{REQUEST} sample_type=ip,tid,time,cpu,period,callchain"
            " exclude_guest mmap2 comm task sample_id_all"
        )
        box.advance("500ms")
        box.write("tasks/4242/comm", "renamed")
        box.advance("500ms")
        box.write("tasks/4242/ctl/fork", 5000)
        data = box.path / event.path / "perf.data"
        magic = data.read_bytes()[:8]
        reading = ["-f", "-i", data]
        script = ["perf", "script", *reading, "--symfs", box.path / "symfs"]
        shown = run(*script, "--show-task-events", "--show-mmap-events", env={"HOME": tmp_path})
        attr = run("perf", "evlist", "-v", *reading).stdout
        # perf does not swap the prot and flags of an MMAP2.
        printed[magic] = (re.sub(rf"{box.path}|\]: [-rwx]{{3}}[ps]", "", shown.stdout), attr)

    profile, attr = printed[b"2ELIFREP"]
    assert (profile, attr) == printed[b"PERFILE2"]
    assert profile.count(" 20000000 cycles") == 100
    assert "exclude_guest: 1" in attr
    assert "PERF_RECORD_FORK(5000:5000):(4242:4242)" in profile
    assert "dot" in profile
