"""A reader on another CPU sees what lies on each side of a barrier in order, and nothing else."""

import mmap
import struct

from perffs.abi import constants as c
from tests.kernel.programs import PAGE, Program
from tests.support.machine import MS


class Watched(mmap.mmap):
    """Keeps what it held at each barrier."""

    def barrier(self):
        self.views.append(self[:])


class Reader(Program):
    def allocate_ring(self, size):
        memory = Watched(-1, size)
        memory.views = []
        return memory


def field(view, offset, layout="Q"):
    return struct.unpack_from(layout, view, offset)[0]


def test_a_record_is_whole_before_the_head_announces_it(box):
    reader = Reader(box)
    memory = reader.mmap(reader.open(sample_period=MS), 1)

    box.advance(MS)

    assert field(memory, c.PAGE_DATA_HEAD) == 8
    states = [
        (field(view, c.PAGE_DATA_HEAD), view[PAGE:] == memory[PAGE:]) for view in memory.views
    ]
    assert (0, True) in states and (8, False) not in states


def test_the_totals_change_only_between_two_barriers_under_the_lock(box):
    reader = Reader(box)
    fd = reader.open()
    memory = reader.mmap(fd, 0)
    box.advance(MS)
    memory.views.clear()

    reader.ioctl(fd, 0x2403)  # PERF_EVENT_IOC_RESET, which updates the page

    before, after = memory.views[0], memory.views[-1]
    assert (field(before, c.PAGE_TIME_ENABLED), field(after, c.PAGE_TIME_ENABLED)) == (0, MS)
    assert [field(view, c.PAGE_LOCK, "I") % 2 for view in (before, after, memory)] == [1, 1, 0]
