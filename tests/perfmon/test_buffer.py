"""The buffer's layout, allocation and lifetime."""

import errno
import struct

import pytest

from tests.perfmon.support import Context, buffers, create, sessions
from tests.support.machine import fails_with


def state(tree):
    """(references, mapped, queued on) of each buffer."""
    return [(one["references"], one["mapped"], one["queued"]) for one in buffers(tree)]


def has_mapping(tree, pid):
    return "[perfmon]" in tree.text(f"tasks/{pid}/maps")


@pytest.mark.parametrize(
    ("entries", "mask", "size"),
    [(255, 0x30, 16384), (256, 0x30, 32768), (341, 0, 32768), (1000, 0x30, 65536)],
)
def test_the_size_is_rounded_up_to_pages(ia64, entries, mask, size):
    context = create(ia64, 100, f"entries={entries} pmds={mask}")

    assert len(context.buffer) == buffers(ia64)[0]["size"] == size
    assert context.status["entries"] == entries


def test_a_new_buffer_is_a_header_and_zeros(ia64):
    buffer = create(ia64, 100, "entries=10 pmds=0x20030").buffer

    assert struct.unpack_from("<IIQQ4Q", buffer) == (0x10000, 0, 72, 0, 0x20030, 0, 0, 0)
    assert not any(buffer[56:])


def test_an_entry_has_the_kernels_layout(ia64):
    ia64.write("tasks/100/cpu", 2)
    context = create(ia64, 100, "entries=2 pmds=0x130").sample(1000)
    context.write("pmd", "5 55", "8 88")
    ia64.advance(1000)

    pid, cpu, loaded, stamp, ip, *rest = struct.unpack_from("<II8Q", context.buffer, 56)
    assert (pid, cpu, loaded, stamp) == (100, 2, 2**64 - 1000, 1000)
    assert 0x401000 <= ip < 0x1401000
    assert rest == [0x10, 0, 0, 55, 88]


def test_the_creator_has_a_read_only_mapping_at_the_address_it_is_told(ia64):
    address = create(ia64, 100, "entries=1").status["address"]

    assert f"{address:x}-{address + 16384:x} r--p" in ia64.text("tasks/100/maps")


def test_the_buffer_cannot_be_written(ia64):
    with fails_with(errno.EACCES):
        create(ia64, 100, "entries=1").write("buffer", "x")


@pytest.mark.parametrize("request_", [f"entries={2**60}", f"entries={2**58} pmds=0x30"])
def test_a_size_past_64_bits_is_invalid(ia64, request_):
    with fails_with(errno.EINVAL, "64 bits"):
        create(ia64, 100, request_)


def test_memlock_admits_a_buffer_of_its_own_size_and_no_more(ia64):
    ia64.spawn(300, memlock=16384)

    with fails_with(errno.EAGAIN, "RLIMIT_MEMLOCK"):
        create(ia64, 300, "entries=256 pmds=0x30")
    assert len(create(ia64, 300, "entries=255 pmds=0x30").buffer) == 16384


def test_memlock_is_for_each_buffer_and_not_their_sum(ia64):
    ia64.spawn(300, memlock=16384, threads=[301])

    addresses = [create(ia64, tid, "entries=1").status["address"] for tid in (300, 301)]

    assert addresses[1] - addresses[0] == 16384


@pytest.mark.parametrize("step", ["pfm_buffer", "pfm_desc", "pfm_vma", "pfm_area", "pfm_remap"])
def test_a_failed_step_is_undone(ia64, step):
    maps = ia64.text("tasks/100/maps")
    ia64.write("faults", f"call={step} times=1")

    with fails_with(errno.ENOMEM, step):
        create(ia64, 100, "entries=1")

    assert (buffers(ia64), ia64.listdir("perfmon/contexts")) == ([], [])
    assert (sessions(ia64)["per_task"], ia64.text("tasks/100/maps")) == (0, maps)
    assert create(ia64, 100, "entries=1").buffer


def test_memlock_is_checked_before_memory_is_sought(ia64):
    ia64.write("faults", "call=pfm_buffer")

    with fails_with(errno.EAGAIN):
        create(ia64, 100, "entries=1e6")


def test_a_full_address_space_has_no_room(ia64):
    ia64.write("tasks/100/ctl/mmap", "2000000000000000-4000000000000000 ---p 0 00:00 0")

    with fails_with(errno.ENOMEM, "no free range"):
        create(ia64, 100, "entries=1")


def test_a_buffer_has_a_cap_whatever_memlock_says(ia64):
    ia64.spawn(300, memlock=2**62)

    with fails_with(errno.ENOMEM, "limit"):
        create(ia64, 300, "entries=1e12")


def test_destroy_frees_a_buffer_that_nobody_shares(ia64):
    create(ia64, 100, "entries=1").ctl("destroy")

    assert (buffers(ia64), has_mapping(ia64, 100)) == ([], False)


def test_a_fork_never_copies_the_mapping(ia64):
    create(ia64, 100, "entries=1").fork(101)

    assert (has_mapping(ia64, 100), has_mapping(ia64, 101)) == (True, False)
    assert state(ia64) == [(1, 1, 0)]


def test_an_heir_writes_samples_but_has_no_buffer_file(ia64):
    parent = create(ia64, 100, "entries=8 flags=inherit_all").sample(1000)
    child = parent.fork(101, options="cpu=2")
    ia64.advance(1000)

    assert [(one["pid"], one["cpu"]) for one in parent.samples] == [(100, 0), (101, 2)]
    assert "buffer" not in ia64.listdir(child.path)
    assert state(ia64) == [(2, 1, 0)]


def test_a_destroyed_parents_buffer_is_freed_when_the_child_is_reaped(ia64):
    parent = create(ia64, 100, "entries=1 flags=inherit_once")
    parent.fork(101)
    parent.ctl("destroy")
    assert state(ia64) == [(1, 0, 0)]

    ia64.write("tasks/101/ctl/exit", 1)
    assert state(ia64) == [(1, 0, 0)]

    ia64.rmdir("tasks/101")
    assert state(ia64) == []


def test_a_reaped_creators_buffer_lasts_until_the_last_thread_is_reaped(ia64):
    Context(ia64, 100).fork(101, "clone")
    before = create(ia64, 101, "entries=1").buffer
    ia64.rmdir("tasks/101")
    assert state(ia64) == [(0, 1, 0)]
    assert ia64.bytes("perfmon/mapped/1") == before

    ia64.write("tasks/100/ctl/exit", 1)
    assert state(ia64) == [(0, 0, 100)]
    assert ia64.listdir("perfmon/mapped") == []

    ia64.rmdir("tasks/100")
    assert state(ia64) == []


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("ctl/exit", "1"),
        ("ctl/exec", "/bin/next"),
        ("ctl/exec", "1"),
        ("ctl/mmap", "2000000000000000-2000000000004000 rw-p 0 00:00 0"),
    ],
)
def test_losing_the_mapping_leaves_the_buffer_to_the_context(ia64, file, text):
    create(ia64, 100, "entries=1")
    ia64.write(f"tasks/100/{file}", text)
    assert (state(ia64), has_mapping(ia64, 100)) == ([(1, 0, 0)], False)

    ia64.rmdir("tasks/100")
    assert (state(ia64), ia64.text("log")) == ([], "")


def test_a_failed_unmap_is_logged_and_reported_as_success(ia64):
    context = create(ia64, 100, "entries=1")
    address = context.status["address"]
    ia64.write("faults", "call=pfm_unmap")

    context.ctl("destroy")

    message = f"perfmon: pid 100 unable to unmap sampling buffer @{address:#x} size=16384\n"
    assert ia64.text("log").endswith(message)
    assert (state(ia64), has_mapping(ia64, 100)) == ([(0, 1, 0)], True)


def test_unmapping_without_a_buffer_is_logged_and_fails(ia64):
    with fails_with(errno.EPERM, "returns -1"):
        create(ia64, 100).ctl("unmap")

    assert "perfmon: invalid context mm=" in ia64.text("log")


def test_closing_a_mapping_that_has_no_descriptor_only_logs(ia64):
    create(ia64, 100, "entries=1")
    ia64.write("tasks/200/maps", ia64.text("tasks/100/maps"))

    ia64.rmdir("tasks/200")

    assert ia64.text("log").endswith("perfmon: psb is null in [200]\n")
    assert state(ia64) == [(1, 1, 0)]
