"""The records that describe tasks, as they change and on request."""

import errno

import pytest

from tests.support.machine import fails_with

SCENARIO = """
[[task]]
pid = 7
cpu = 0

[[task]]
pid = 100
comm = "demo"
cpu = 1
uid = 1000
threads = [101]
build_ids = { "/opt/demo/app" = "0123456789abcdef0123456789abcdef01234567" }
maps = '''
00400000-00401000 r--p 00000000 08:02 11 /opt/demo/app
00401000-00402000 r-xp 00001000 08:02 11 /opt/demo/app
01000000-01021000 rw-p 00000000 00:00 0 [heap]
7f0000000000-7f0000100000 r-xp 00026000 08:02 12 /usr/lib/libc.so.6
7f0000200000-7f0000201000 rwxp 00000000 00:00 0
7ffc00000000-7ffc00021000 rw-p 00000000 00:00 0 [stack]
7ffc00100000-7ffc00102000 r-xp 00000000 00:00 0 [vdso]
ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0 [vsyscall]
'''

[[task]]
pid = 50
comm = "kworker"
kernel_thread = true
"""


@pytest.fixture
def box(boot):
    return boot(SCENARIO)


def tracker(box, bits, target="pid=7"):
    return box.open(f"dummy {target} sample_id_all sample_type=tid,time {bits}")


def emit(event, pid, flags, options=""):
    """Returns the errno, or 0."""
    try:
        event.ctl("emit_sideband", f"pid={pid} flags={flags} {options}")
    except OSError as error:
        return error.errno
    return 0


def column(event, field):
    return [record.get(field) for record in event.records()]


def ids(record):
    return [record[field] for field in ("pid", "ppid", "tid", "ptid")]


@pytest.mark.parametrize(
    ("bits", "pid", "flags", "code", "sizes"),
    [
        ("comm namespaces mmap mmap2", 100, 15, 0, [48, 152, 40, 104, 112, 96, 96]),
        (
            "comm namespaces mmap mmap2 mmap_data",
            *(100, 15, 0),
            [48, 152, 40, 104, 104, 96, 112, 96, 96, 96],
        ),
        ("mmap", 100, 8, 0, [72, 80, 64, 64]),
        ("mmap_data", 100, 8, 0, [72, 64, 64]),
        ("mmap2", 100, "mmap", 0, [104, 112, 96, 96]),
        ("comm mmap", 100, 15, errno.EINVAL, [48]),
        ("task", 101, 1, 0, [48]),
        ("mmap", 101, 8, 0, [72, 80, 64, 64]),
        ("comm disabled", 100, 4, errno.ENOENT, []),
        ("comm disabled", 100, 8, errno.EINVAL, []),
        ("mmap disabled", 50, 8, 0, []),
        ("comm", 999, 16, errno.EINVAL, []),
        ("comm", 999, 0, errno.ESRCH, []),
        ("comm", 0xFFFFFFFF, 4, errno.ESRCH, []),
        ("comm", 100, 0, errno.EACCES, []),
        ("comm pages=0", 100, 4, errno.ENOSPC, []),
    ],
)
def test_the_worked_examples(box, bits, pid, flags, code, sizes):
    event = tracker(box, bits)

    assert emit(event, pid, flags) == code
    assert column(event, "size") == sizes
    assert len(event.drain()) == sum(sizes)
    assert event.status["lost"] == 0


def test_kinds_come_in_a_fixed_order_marked_as_status(box):
    event = tracker(box, "comm namespaces mmap2 mmap_data")
    box.advance(9)

    emit(event, 100, "mmap,comm,namespaces,fork")

    assert column(event, "type")[:4] == ["FORK", "NAMESPACES", "COMM", "MMAP2"]
    assert column(event, "misc") == [0x800] * 3 + [0x2802, 0x802] * 2 + [0x802, 0x2802, 0x802]
    assert column(event, "sample_id") == [{"pid": 7, "tid": 7, "time": 9}] * 10
    fork, namespaces, comm, *_ = event.records()
    assert (ids(fork), fork["time"]) == ([100, 1, 100, 1], 9)
    assert (namespaces["nr_namespaces"], comm["comm"]) == (7, "demo")


def test_a_thread_is_its_own_processs_child(box):
    event = tracker(box, "mmap")

    emit(event, 101, "fork,mmap")

    assert ids(event.records()[0]) == [100, 100, 101, 100]
    assert (set(column(event, "pid")), set(column(event, "tid"))) == ({100}, {101})


def test_names_and_offsets_are_the_kernels(box):
    box.write("tasks/100/ctl/mmap", "7f1000000000-7f1000001000 rw-s 00000000 00:01 9")
    box.write("tasks/100/ctl/mmap", "7f2000000000-7f2000001000 ---p 0 0:0 0 [anon:guard]")
    box.write("tasks/100/ctl/mmap", "7f3000000000-7f3000001000 r--p 0 8:2 5 /" + "x" * 4087)
    event = tracker(box, "mmap2 mmap_data")

    emit(event, 100, "mmap")

    assert [(r["filename"], r["pgoff"], r["prot"], r["flags"]) for r in event.records()] == [
        ("/opt/demo/app", 0, 1, 2),
        ("/opt/demo/app", 0x1000, 5, 2),
        ("[heap]", 0x1000000, 3, 2),
        ("/usr/lib/libc.so.6", 0x26000, 5, 2),
        ("//anon", 0x7F0000200000, 7, 2),
        ("/dev/zero (deleted)", 0, 3, 1),
        ("//anon", 0x7F2000000000, 0, 2),
        ("//toolong", 0, 1, 2),
        ("[stack]", 0x7FFFFFFDE000, 3, 2),
        ("[vdso]", 0, 5, 2),
    ]


def test_only_a_file_with_a_build_id_gets_that_form(box):
    event = tracker(box, "mmap2 mmap_data build_id")

    emit(event, 100, "mmap")

    data, text, _, libc, *_ = event.records()
    assert (data["misc"], text["misc"], libc["misc"]) == (0x6802, 0x4802, 0x802)
    assert (text["size"], text["build_id_size"], text["build_id"][:4]) == (104, 20, "0123")
    assert (libc["maj"], libc["min"], libc["ino"]) == (8, 2, 12)


def test_a_full_ring_loses_one_record_and_a_retry_starts_over(box):
    lines = [f"{n}0000-{n}1000 r-xp 0 8:2 11 /opt/demo/app" for n in range(10, 60)]
    box.write("tasks/100/maps", "\n".join(lines))
    event = tracker(box, "mmap mmap2 pages=1")

    assert emit(event, 100, 8) == errno.ENOSPC
    first = column(event, "addr")
    assert (len(event.drain()), len(first), event.status["lost"]) == (4056, 39, 1)
    assert emit(event, 100, 8) == errno.ENOSPC

    lost = event.records()[0]
    assert (lost["type"], lost["size"], lost["misc"], lost["lost"]) == ("LOST", 40, 0, 1)
    assert column(event, "addr")[1:] == first[:38]
    assert len(event.drain()) == 3992


def test_an_overwrite_ring_never_fills_and_a_paused_one_always_does(box):
    event = tracker(box, "mmap2 pages=1 overwrite")

    assert [emit(event, 100, 8) for _ in range(20)] == [0] * 20
    event.ctl("pause_output", 1)
    assert (emit(event, 100, 8), event.status["lost"]) == (errno.ENOSPC, 1)


@pytest.mark.parametrize(
    ("target", "options", "code", "caller"),
    [
        ("pid=7", "caller=7", 0, 7),
        ("pid=7", "caller=100", errno.ENOENT, None),
        ("pid=7", "cpu=3", errno.ENOENT, None),
        ("pid=7 cpu=0", "", 0, 7),
        ("pid=7 cpu=1", "", errno.ENOENT, None),
        ("pid=100", "caller=101", errno.ENOENT, None),
        ("pid=101", "", 0, 101),
        ("cpu=1", "", 0, 100),
        ("cpu=1", "caller=101", 0, 101),
        ("cpu=1", "caller=7", errno.ENOENT, None),
        ("cpu=1", "caller=7 cpu=1", 0, 7),
        ("cpu=1", "cpu=0", errno.ENOENT, None),
        ("cpu=3", "", 0, 0),
        ("cpu=1 cgroup=/", "", 0, 100),
        ("cpu=1 cgroup=/elsewhere", "", errno.ENOENT, None),
        ("pid=7", "uid=1000", 0, 7),
        ("pid=7", "uid=1001", errno.EACCES, None),
        ("pid=7", "caller=999", errno.ESRCH, None),
    ],
)
def test_the_event_must_be_active_where_the_caller_runs(box, target, options, code, caller):
    event = tracker(box, "comm", target)

    assert emit(event, 100, "comm", options) == code
    assert [trailer["tid"] for trailer in column(event, "sample_id")] == [caller] * (not code)


def test_a_multiplexed_out_event_gets_ordinary_records_but_cannot_emit(box):
    box.group(4, "cycles pid=7")
    event = box.open("cycles pid=7 comm")

    box.write("tasks/7/comm", "renamed")

    assert emit(event, 100, "comm") == errno.ENOENT
    assert column(event, "comm") == ["renamed"]


def test_only_the_addressed_event_writes_and_pid_0_is_the_caller(box):
    owner, bystander = tracker(box, "comm"), tracker(box, "comm")
    redirected = tracker(box, f"comm output={owner}")

    emit(redirected, 0, "comm")

    assert (column(owner, "tid"), bystander.records()) == ([7], [])


def test_a_zombie_is_found_but_has_no_mappings(box):
    event = tracker(box, "comm mmap")
    box.write("tasks/101/ctl/exit", 1)

    assert emit(event, 101, "comm,mmap") == 0
    assert column(event, "type") == ["COMM"]


def test_a_real_fork_brings_namespaces_and_has_the_parent_in_its_trailer(box):
    event = tracker(box, "task namespaces", "pid=101")

    box.write("tasks/101/ctl/fork", 200)

    fork, namespaces = event.records()
    assert (fork["misc"], ids(fork), fork["sample_id"]["tid"]) == (0, [200, 100, 200, 101], 101)
    assert (namespaces["type"], namespaces["pid"]) == ("NAMESPACES", 200)


def test_unsharing_changes_one_namespace(box):
    event = tracker(box, "namespaces")
    emit(event, 7, "namespaces")

    box.write("tasks/7/ctl/unshare", "uts")

    before, after = column(event, "namespaces")
    assert [old != new for old, new in zip(before, after, strict=True)] == [0, 1, 0, 0, 0, 0, 0]


def test_a_cpu_event_hears_of_a_tasks_whole_life(box):
    event = tracker(box, "task comm mmap", "cpu=3")

    box.spawn(300, comm="a-name-that-is-too-long", cpu=3, maps=["1000-2000 r-xp 0 8:2 1 /bin/x"])
    box.write("tasks/300/maps", "1000-2000 r-xp 0 8:2 1 /bin/x\n3000-4000 r-xp 0 8:2 2 /lib/y")
    box.write("tasks/7/comm", "elsewhere")
    box.rmdir("tasks/300")

    assert [(r["type"], r.get("comm") or r.get("filename")) for r in event.records()] == [
        ("FORK", None),
        ("COMM", "a-name-that-is-"),
        ("MMAP", "/bin/x"),
        ("MMAP", "/lib/y"),
        ("EXIT", None),
    ]


def test_switches_are_recorded_out_and_then_in(box):
    event = tracker(box, "context_switch", "cpu=1")

    box.advance("4ms")

    out, back = event.records("SWITCH_CPU_WIDE")
    assert (out["misc"], out["sample_id"]["tid"], out["next_prev_tid"]) == (0x6000, 100, 101)
    assert (back["misc"], back["sample_id"]["tid"], back["next_prev_tid"]) == (0, 101, 100)


def test_a_request_needs_a_pid_and_flags(box):
    with fails_with(errno.EINVAL, "needs a pid and flags"):
        tracker(box, "comm").ctl("emit_sideband", "pid=100")


def test_exit_names_the_parent_process_twice_even_if_a_thread_forked(box):
    box.write("tasks/101/ctl/fork", 200)
    event = tracker(box, "task", "pid=200")

    box.rmdir("tasks/200")

    assert ids(event.records()[0]) == [200, 100, 200, 100]
