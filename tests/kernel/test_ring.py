"""Head and tail, losses, overwriting, wake-ups, redirection and locked memory."""

import errno
import select
import struct

import pytest

from tests.support.machine import fails_with

TRACKER = "dummy pid=100 comm pages=1"
NAME_OF_32_BYTES, NAME_OF_24_BYTES = "eight888", "seven77"


def rename(box, times, name=NAME_OF_32_BYTES):
    box.write("tasks/100/comm", "\n".join([name] * times))


def inner(box, event):
    return event.file._event


def poll(box, event):
    return event.file.poll()


def head_and_lost(event):
    return event.status["head"], event.status["lost"]


def test_a_fresh_control_page(box):
    page = inner(box, box.open("dummy pid=100 pages=4")).ring.memory

    assert struct.unpack_from("=II", page) == (0, 0)
    assert struct.unpack_from("=Q", page, 40) == (2,)
    assert struct.unpack_from("=I", page, 72) == (96,)
    assert struct.unpack_from("=4Q", page, 1024) == (0, 0, 4096, 16384)


def test_the_control_page_has_a_snapshot_from_when_the_event_was_last_placed(box):
    event = box.open("cycles pid=100 pages=0")
    box.advance(9)
    box.write("tasks/100/cpu", 1)
    box.advance(9)

    lock, _, *snapshot = struct.unpack_from("=II3Q", inner(box, event).ring.memory, 8)

    assert (lock % 2, snapshot) == (0, [9, 9, 9])


def test_lost_is_written_only_if_it_fits_with_the_next_record(box):
    event = box.open(TRACKER)
    memory = inner(box, event).ring.memory

    rename(box, 130)
    assert head_and_lost(event) == (4064, 3)
    struct.pack_into("=Q", memory, 1032, 24)
    rename(box, 1)
    assert head_and_lost(event) == (4064, 4)
    struct.pack_into("=Q", memory, 1032, 32)
    rename(box, 1)

    assert head_and_lost(event) == (4120, 4)
    assert struct.unpack_from("=IHHQQ", memory, 4096 + 4064) == (2, 0, 24, event.id, 4)
    assert struct.unpack_from("=IHH", memory, 4096 + 4088) == (3, 0, 32)
    assert struct.unpack_from("=II8s", memory, 4096) == (100, 100, b"eight888")


def test_after_a_drop_a_smaller_record_may_fit(box):
    event = box.open(f"{TRACKER} mmap")
    rename(box, 126)

    box.write("tasks/100/ctl/mmap", "1000-2000 r-xp 0 0:0 1 /a/path/that/is/long/enough")
    rename(box, 1, NAME_OF_24_BYTES)

    assert [record["type"] for record in event.records()[-2:]] == ["LOST", "COMM"]


def test_an_events_lost_count_survives_reset_and_reports(box):
    event = box.open(f"{TRACKER} read_format=lost")
    rename(box, 130)
    event.drain()
    rename(box, 1)

    event.ctl("reset")

    assert struct.unpack("=QQ", event.bytes("read")) == (0, 3)


def test_without_data_pages_nothing_is_counted_as_lost(box):
    event = box.open("dummy pid=100 comm pages=0")

    rename(box, 3)

    assert head_and_lost(event) == (0, 0)


@pytest.mark.parametrize(
    ("options", "head", "lost", "kept"),
    [
        ("overwrite", 4800, 0, range(30, 200)),
        ("overwrite write_backward", 2**64 - 4800, 0, range(199, 29, -1)),
        ("write_backward", 2**64 - 4080, 30, range(169, -1, -1)),
    ],
)
def test_overwriting_and_direction(box, options, head, lost, kept):
    event = box.open(f"{TRACKER} {options}")

    box.write("tasks/100/comm", "\n".join(map(str, range(200))))

    assert head_and_lost(event) == (head, lost)
    assert [int(record["comm"]) for record in event.records()] == list(kept)
    assert len(event.drain()) == 24 * len(kept)
    assert event.records() == []


@pytest.mark.parametrize("options", ["", "overwrite", "overwrite write_backward"])
def test_a_paused_ring_counts_its_losses(box, options):
    event = box.open(f"{TRACKER} {options}")
    event.ctl("pause_output", 1)
    rename(box, 2)

    event.ctl("pause_output", 0)
    rename(box, 1)

    lost, comm = event.records()
    assert (lost["type"], lost["lost"], comm["type"]) == ("LOST", 2, "COMM")


@pytest.mark.parametrize(
    ("options", "wakes_on"),
    [
        ("", [65, 129, 193]),
        ("watermark wakeup_watermark=64", [3, 5, 7]),
        ("wakeup_events=1", [65, 129, 193]),
    ],
)
def test_bytes_wake_past_the_watermark(box, options, wakes_on):
    event = box.open(f"{TRACKER} {options}")

    woken = []
    for number in range(1, wakes_on[-1] + 1):
        rename(box, 1)
        event.drain()
        woken += [number] * (poll(box, event) == select.POLLIN)

    assert woken == wakes_on


def test_every_nth_sample_wakes(box):
    event = box.open("cycles pid=100 sample_period=1e6 wakeup_events=3")

    woken = [box.advance("1ms") or poll(box, event) for _ in range(9)]

    assert woken == [0, 0, select.POLLIN] * 3


def test_one_poll_consumes_the_wakeup_for_all_who_share_the_ring(box):
    owner = box.open(f"{TRACKER} watermark wakeup_watermark=8")
    other = box.open(f"dummy pid=100 output={owner}")
    rename(box, 1)

    assert [poll(box, other), poll(box, owner)] == [select.POLLIN, 0]


def test_hangup_waits_for_the_last_inherited_copy(box):
    event = box.open(f"{TRACKER} cpu=0 inherit watermark wakeup_watermark=8")
    assert poll(box, box.open("cycles pid=100")) == select.POLLHUP
    box.write("tasks/100/ctl/fork", 101)

    box.rmdir("tasks/100")
    assert poll(box, event) == select.POLLIN
    box.rmdir("tasks/101")

    assert poll(box, event) == select.POLLHUP
    assert [record["type"] for record in event.records()] == ["FORK", "EXIT", "EXIT"]


@pytest.mark.parametrize(
    ("source", "target", "code"),
    [
        ("pid=100", "nothing", errno.EBADF),
        ("pid=100", "source", errno.EINVAL),
        ("pid=100", "unmapped", errno.EINVAL),
        ("pid=100 pages=1", "mapped", errno.EINVAL),
        ("pid=100 pages=1", "-1", errno.EINVAL),
        ("pid=100 cpu=0", "mapped", errno.EINVAL),
        ("pid=100 clockid=monotonic", "mapped", errno.EINVAL),
        ("pid=100 write_backward", "mapped", errno.EINVAL),
        ("pid=101", "mapped", errno.EINVAL),
    ],
)
def test_set_output_refuses(box, source, target, code):
    box.spawn(101)
    box.open("dummy pid=100", "unmapped")
    box.open("dummy pid=100 pages=1", "mapped")

    with fails_with(code):
        box.open(f"dummy {source}", "source").ctl("set_output", target)


def test_tasks_share_a_cpus_ring_each_in_its_own_layout(box):
    box.spawn(101, cpu=0)
    owner = box.open("cycles pid=100 cpu=0 sample_period=4e6 sample_type=tid")
    other = box.open(f"cycles pid=101 cpu=0 sample_period=4e6 sample_type=time,cpu output={owner}")

    box.advance("8ms")

    assert owner.records() == [
        {"type": "SAMPLE", "misc": 2, "size": 16, "pid": 100, "tid": 100},
        {"type": "SAMPLE", "misc": 2, "size": 24, "time": 8_000_000, "cpu": 0},
    ]
    owner.close()
    assert (other.records(), other.status["ring_size"]) == ([], 0)


def test_lost_bears_the_id_of_whoever_writes_next(box):
    loser = box.open(TRACKER)
    other = box.open(f"dummy pid=100 task output={loser}")
    rename(box, 130)
    loser.drain()
    loser.ctl("disable")

    box.write("tasks/100/ctl/fork", 101)

    assert other.records("LOST")[0]["id"] == other.id
    assert (loser.status["lost"], other.status["lost"]) == (3, 0)


@pytest.mark.parametrize("options", ["pages=3", "pages=1 inherit"])
def test_a_refused_mapping_leaves_no_event(box, options):
    with fails_with(errno.EINVAL):
        box.open(f"cycles pid=100 {options}")

    assert box.open("cycles pid=100").id == 1


@pytest.mark.parametrize(
    ("options", "pages"),
    [("", 0), ("comm", 128), ("sample_period=9", 128), ("sample_period=9 inherit", 0)],
)
def test_an_event_that_can_produce_records_gets_a_ring(box, options, pages):
    assert box.open(f"cycles pid=100 {options}").status["ring_size"] == pages * 4096


def test_locked_memory_is_charged_to_the_user_and_then_to_the_process(boot):
    box = boot(cpus=2)
    box.spawn(100, uid=1000, memlock="64KiB")

    def attempt(pages):
        try:
            return box.open(f"dummy:u pid=100 uid=1000 pages={pages - 1}")
        except OSError as error:
            assert error.errno == errno.EPERM
            return None

    rings = [attempt(pages) for pages in (129, 129, 17, 9, 5, 2, 1)]

    assert [bool(ring) for ring in rings] == [True, True, False, True, True, True, False]
    assert box.open("dummy pid=100 pages=1024")
    rings[3].close()
    assert attempt(9)
    box.sysctl("perf_event_paranoid", -1)
    assert attempt(1025)


def test_a_ring_of_64_mib_holds_a_million_samples(box):
    request = "sample_period=20000 sample_type=ip,tid,time,period pages=16384"
    event = box.open(f"cycles pid=100 {request}")

    box.advance("20s")

    data = event.drain()
    assert len(data) == 40 * 1_000_000
    assert memoryview(data).cast("Q")[3::5].tolist() == list(range(20_000, 20 * 10**9 + 1, 20_000))


def test_injected_records_come_back_as_they_went_in(box):
    request = (
        "sample_type=identifier,ip,tid,time,cpu,callchain,raw,read read_format=31 sample_id_all"
    )
    source = box.open(f"cycles pid=100 sample_period=1e6 {request} comm mmap2 task namespaces")
    copy = box.open(f"dummy pid=100 {request} pages=8")
    box.advance("2ms")
    box.write("tasks/100/ctl/exec", "/opt/app")
    box.write("tasks/100/ctl/fork", 101)

    box.write(f"{copy.path}/inject", source.text("records"))

    kinds = {record["type"] for record in copy.records()}
    assert kinds == {"SAMPLE", "COMM", "MMAP2", "FORK", "NAMESPACES"}
    assert copy.drain() == source.drain()


def test_inject_fills_in_what_is_left_out(box):
    event = box.open("dummy pid=100 pages=1 sample_id_all sample_type=tid,time")
    box.advance(5)

    event.inject(type="LOST_SAMPLES", lost=9)
    event.inject(type=99, data="01ff")

    assert event.drain() == (
        struct.pack("=IHHQIIQ", 13, 0, 32, 9, 100, 100, 5)
        + struct.pack("=IHH8sIIQ", 99, 0, 32, b"\x01\xff", 100, 100, 5)
    )


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ({"type": "SAMPEL"}, "did you mean 'SAMPLE'"),
        ({"type": "SAMPLE", "ip": 1}, "'ip'"),
        ({"type": "COMM", "pid": -1}, "pid must be an unsigned 32-bit number"),
        ({"type": "COMM", "size": 8}, "size 24"),
        ({"type": "COMM", "comm": "x" * 70_000}, "past 65528 bytes"),
    ],
)
def test_inject_refuses_what_the_layout_cannot_hold(box, record, reason):
    with fails_with(errno.EINVAL, reason):
        box.open(TRACKER).inject(**record)
