"""The system calls with raw arguments, which the tree's files cannot spell."""

import errno
import fcntl
import mmap
import os
import select
import signal
import struct
import sys
import termios

import pytest

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from tests.kernel.programs import (
    CGROUP_FD,
    DATA,
    HIDDEN_PID,
    OTHER_HIERARCHY_FD,
    PAGE,
    UNMAPPED,
    Program,
)
from tests.support.machine import MS, fails_with

SOFTWARE, DUMMY = 1, 9
F_SETOWN_EX, F_GETOWN_EX = 15, 16
NOT_OPEN = 99


@pytest.fixture
def program(box):
    return Program(box)


# perf_event_open

# Each makes the call wrong in one more way, which perf_event_open notices before those above it.
MISTAKES = [
    (errno.EINVAL, "pinned and exclusive", {"pinned": 1, "group_fd": 3}),
    (errno.EOVERFLOW, "max_stack", {"sample_type": c.SAMPLE_CALLCHAIN, "sample_max_stack": 999}),
    (errno.ENOENT, "no PMU has type", {"type": 4000}),
    (errno.EINVAL, "no CPU 9999", {"cpu": 9999}),
    (errno.ESRCH, "no task", {"pid": 31337}),
    (errno.EBADF, "group_fd", {"group_fd": NOT_OPEN}),
    (errno.EINVAL, "bit 63", {"sample_period": 1 << 63}),
    (errno.EACCES, "measure the kernel", {"exclude_kernel": 0}),
    (errno.EINVAL, "reserved", {"reserved_2": 1}),
    (errno.E2BIG, "attr.size", {"size": 8}),
    (errno.EINVAL, "flags", {"flags": 0x100}),
]


def test_open_notices_mistakes_in_the_order_that_linux_does(box):
    box.spawn(200, uid=1000)
    program = Program(box, 200, uid=1000)
    arguments = {"exclude_kernel": 1, "exclude_callchain_kernel": 1}
    program.open(**arguments)

    for code, reason, mistake in MISTAKES:
        arguments |= mistake
        with fails_with(code, reason):
            program.open(**arguments)


def test_open_takes_its_number_after_the_attr_and_before_the_group(program):
    program.table_is_full = True

    with fails_with(errno.EINVAL, "bit 63"):
        program.open(sample_period=1 << 63)
    with fails_with(errno.EMFILE, "RLIMIT_NOFILE"):
        program.open(group_fd=NOT_OPEN)


def test_a_refusal_names_the_kernel_function_that_has_the_rule(program):
    with fails_with(errno.ENOENT) as caught:
        program.open(type=4000)

    assert caught.value.rule == "perf_init_event"


def test_an_attr_that_cannot_be_read(program):
    with fails_with(errno.EFAULT):
        program.open_at(UNMAPPED)


@pytest.mark.parametrize("size", [0, 64, 112, 136, 144, PAGE])
def test_an_attr_may_have_any_size_if_the_unknown_part_is_zero(program, size):
    fd = program.open(size=size)

    assert program.files[fd].attr.size == (size or 64)


@pytest.mark.parametrize(("size", "tail"), [(63, b""), (PAGE + 1, b""), (144, b"\1")])
def test_a_size_that_will_not_do_is_answered_with_the_kernels_own(program, size, tail):
    with fails_with(errno.E2BIG):
        program.open(size=size, tail=tail)

    assert program.get("I", 4) == (136,)


def test_a_cgroup_is_named_by_a_descriptor_and_needs_a_cpu(program):
    with fails_with(errno.EINVAL):
        program.open(pid=CGROUP_FD, flags=c.FLAG_PID_CGROUP)
    with fails_with(errno.EBADF):
        program.open(pid=NOT_OPEN, cpu=0, flags=c.FLAG_PID_CGROUP)
    with fails_with(errno.ENOENT):
        program.open(pid=OTHER_HIERARCHY_FD, cpu=0, flags=c.FLAG_PID_CGROUP)

    fd = program.open(pid=CGROUP_FD, cpu=0, flags=c.FLAG_PID_CGROUP)

    assert (program.files[fd].cgroup, program.files[fd].task) == ("/web", None)


def test_software_cannot_sample_xmm_registers(program):
    with fails_with(errno.EOPNOTSUPP):
        program.open(type=SOFTWARE, sample_type=c.SAMPLE_REGS_INTR, sample_regs_intr=3 << 32)


def test_a_generic_event_may_name_a_type_that_no_pmu_has(box, program):
    fd = program.open(config=4000 << 32)
    box.advance(5)

    assert program.count(fd) == 5
    with fails_with(errno.ENOENT):
        program.open(config=SOFTWARE << 32)


def test_a_task_out_of_the_callers_reach(program):
    with fails_with(errno.EACCES, "someone else's"):
        program.open(pid=HIDDEN_PID)


def test_fd_output_without_a_group_only_shares_the_ring(program):
    first = program.open(sample_period=MS)
    program.mmap(first, 1)

    second = program.open(group_fd=first, flags=c.FLAG_FD_OUTPUT | c.FLAG_FD_NO_GROUP)

    assert program.files[second].ring() == program.files[first].ring()
    assert not program.files[second].has_siblings


def test_an_open_that_gets_no_descriptor_changes_nothing(box, program):
    address = program.put(Attr(pinned=1).pack())
    with (
        pytest.raises(MemoryError),
        box.kernel.perf_event_open(program, address, 0, -1, -1, 0) as f,
    ):
        f.mmap(program, 2 * PAGE)
        raise MemoryError

    assert (box.stats()["events"], box.stats()["ring_bytes"]) == (0, 0)
    assert box.open("cycles pid=100").id == 1


# read and write


def test_a_read_needs_room_and_a_buffer(box, program):
    file = program.files[program.open(read_format=c.FORMAT_ID)]
    box.advance(5)

    with fails_with(errno.ENOSPC):
        file.read_into(program.memory, DATA, 15)
    with fails_with(errno.EFAULT):
        file.read_into(program.memory, UNMAPPED, 16)

    assert len(file.read_into(program.memory, DATA, 100)) == 16
    assert program.get("QQ") == (5, file.id)


@pytest.mark.parametrize(
    ("rooms", "total"), [((8, 8), 16), ((0, 8), 8), ((16, 8), 8), ((8, 4, 8), 8)]
)
def test_readv_reads_for_each_vector_until_one_is_not_filled(program, rooms, total):
    file = program.files[program.open()]
    vectors = program.put(b"".join(struct.pack("QQ", DATA + 512, room) for room in rooms))

    assert len(file.readv(program.memory, vectors, len(rooms))) == total


def test_an_event_cannot_be_written_to(program):
    with fails_with(errno.EINVAL):
        program.files[program.open()].write()


# ioctl and prctl


@pytest.mark.parametrize(
    ("request_", "argument", "code"),
    [
        (0x24FF, 0, errno.ENOTTY),
        (c.IOC_ID, UNMAPPED, errno.EFAULT),
        (c.IOC_PERIOD, UNMAPPED, errno.EFAULT),
        (c.IOC_PERIOD, DATA, errno.EINVAL),
        (c.IOC_SET_OUTPUT, NOT_OPEN, errno.EBADF),
        (c.IOC_SET_OUTPUT, 0xFFFFFFFF, errno.EBADF),
        (c.IOC_SET_FILTER, UNMAPPED, errno.EFAULT),
        (c.IOC_SET_FILTER, DATA, errno.EINVAL),
        (c.IOC_SET_BPF, NOT_OPEN, errno.EBADF),
        (c.IOC_SET_BPF, 0, errno.EINVAL),
        (c.IOC_MODIFY_ATTRIBUTES, DATA, errno.EOPNOTSUPP),
    ],
)
def test_refused_ioctls(program, request_, argument, code):
    fd = program.open()

    with fails_with(code):
        program.ioctl(fd, request_, argument)


@pytest.mark.parametrize(
    ("request_", "argument"),
    [(c.IOC_SET_BPF, 0), (c.IOC_QUERY_BPF, DATA), (c.IOC_MODIFY_ATTRIBUTES, DATA)],
)
def test_a_fault_reaches_the_ioctls_that_the_tree_lacks(box, program, request_, argument):
    fd = program.open()
    box.write("faults", f"call=ioctl errno=EBUSY if={c.IOCTL_NAMES[request_]}")

    with fails_with(errno.EBUSY):
        program.ioctl(fd, request_, argument)


def test_a_fault_of_ioctls_spares_prctl(box, program):
    fd = program.open(disabled=1)
    box.write("faults", "call=ioctl")

    box.kernel.prctl(program, enable=True)
    box.advance(7)

    assert program.count(fd) == 7


def test_a_modified_attr_is_checked_as_an_opened_one_is(program):
    fd = program.open()
    attr = program.put(Attr(inherit_thread=1).pack(sys.byteorder))

    with fails_with(errno.EINVAL, "inherit_thread"):
        program.ioctl(fd, c.IOC_MODIFY_ATTRIBUTES, attr)


def test_the_id_is_written_to_the_caller(program):
    fd = program.open()

    program.ioctl(fd, c.IOC_ID, DATA)

    assert program.get("Q") == (program.files[fd].id,)


def test_prctl_reaches_the_events_that_the_caller_opened_on_any_task(box, program):
    box.spawn(200, cpu=1)
    on_another, opened_by_another = program.open(pid=200), Program(box, 200)
    on_us = opened_by_another.open(pid=100)

    box.kernel.prctl(program, enable=False)
    box.advance(7)

    assert (program.count(on_another), opened_by_another.count(on_us)) == (0, 7)


# mmap


@pytest.mark.parametrize(
    "arguments", [{"flags": mmap.MAP_PRIVATE}, {"offset": PAGE}, {"pages": 3}, {"pages": -1}]
)
def test_refused_mappings(program, arguments):
    with fails_with(errno.EINVAL):
        program.mmap(program.open(), **{"pages": 1, **arguments})


def test_a_ring_lasts_until_its_last_mapping_goes(program):
    fd = program.open()
    file = program.files[fd]
    assert program.mmap(fd, 2) is program.mmap(fd, 2)
    with fails_with(errno.EINVAL, "has 2 data pages"):
        program.mmap(fd, 4)

    file.munmap()
    assert file.poll() == 0
    file.munmap()
    assert file.poll() == select.POLLHUP


# Wake-ups and signals


@pytest.fixture
def sampling(program):
    """An event that wakes its reader every millisecond."""
    fd = program.open(sample_period=MS, wakeup_events=1)
    program.mmap(fd, 1)
    return fd


@pytest.mark.parametrize(("asleep", "left"), [(True, 0), (False, select.POLLIN)])
def test_a_waiter_that_sleeps_in_poll_consumes_the_wakeup(box, program, sampling, asleep, left):
    file, heard = program.files[sampling], []
    file.add_waiter(lambda revents: heard.append(revents) or asleep)

    box.advance(MS)

    assert (heard, file.poll()) == ([select.POLLIN], left)


def test_records_that_are_published_together_appear_at_once(box, program, sampling):
    memory, heard = program.mmap(sampling, 1), []
    program.files[sampling].add_waiter(heard.append)

    with box.kernel.publishing_together([program.files[sampling]]):
        box.advance(MS)
        box.advance(MS)
        assert (struct.unpack_from("Q", memory, c.PAGE_DATA_HEAD), heard) == ((0,), [])

    assert (struct.unpack_from("Q", memory, c.PAGE_DATA_HEAD), heard) == ((16,), [select.POLLIN])


def test_each_overflow_signals_and_the_last_of_a_refresh_hangs_up(box, program, sampling):
    program.fcntl(sampling, fcntl.F_SETOWN, 100)
    program.fcntl(sampling, fcntl.F_SETFL, os.O_ASYNC)
    program.ioctl(sampling, c.IOC_REFRESH, 3)

    box.advance(10 * MS)

    assert program.signals == [(sampling, "POLL_IN")] * 2 + [(sampling, "POLL_HUP")]


def test_no_signal_goes_out_without_an_owner(box, program, sampling):
    program.fcntl(sampling, fcntl.F_SETFL, os.O_ASYNC)

    box.advance(10 * MS)

    assert program.signals == []


@pytest.mark.parametrize("period", [0, 1], ids=["counting", "sampling"])
def test_an_event_signals_when_a_sideband_record_wakes_its_ring(box, program, period):
    eager = {"comm": 1, "watermark": 1, "wakeup_events": 1}
    fd = program.open(type=SOFTWARE, config=DUMMY, sample_period=period, **eager)
    program.mmap(fd, 1)
    program.fcntl(fd, fcntl.F_SETOWN, 100)
    program.ioctl(fd, termios.FIOASYNC, program.put(struct.pack("i", 1)))

    box.write("tasks/100/comm", "renamed")

    assert program.signals == [(fd, "POLL_IN")]


def test_the_flags_and_the_owner_belong_to_the_file(program):
    fd = program.open()

    program.fcntl(fd, fcntl.F_SETFL, os.O_NONBLOCK | os.O_WRONLY)
    program.fcntl(fd, fcntl.F_SETSIG, signal.SIGUSR1)
    program.fcntl(fd, fcntl.F_SETOWN, -100)
    program.fcntl(fd, F_GETOWN_EX, DATA)

    assert program.fcntl(fd, fcntl.F_GETFL) == os.O_RDWR | os.O_NONBLOCK
    assert program.fcntl(fd, fcntl.F_GETSIG) == signal.SIGUSR1
    assert (program.fcntl(fd, fcntl.F_GETOWN), program.get("ii")) == (-100, (2, 100))
    assert program.fcntl(fd, fcntl.F_GETFD) is None


def test_refused_owners_and_signals(program):
    fd = program.open()

    with fails_with(errno.ESRCH):
        program.fcntl(fd, fcntl.F_SETOWN, 31337)
    with fails_with(errno.EINVAL):
        program.fcntl(fd, F_SETOWN_EX, program.put(struct.pack("ii", 3, 100)))
    with fails_with(errno.EINVAL):
        program.fcntl(fd, fcntl.F_SETSIG, 65)
