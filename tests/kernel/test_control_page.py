"""The control page's count, and reading counters with rdpmc."""

import struct
from typing import NamedTuple

from perffs.abi import constants as c
from tests.kernel.programs import Program
from tests.support.machine import MS


class Page(NamedTuple):
    lock: int
    index: int
    offset: int
    enabled: int
    running: int
    capabilities: int
    width: int


def page_of(memory):
    return Page(*struct.unpack_from("=IIqQQQH", memory, c.PAGE_LOCK))


def test_disabling_a_hardware_event_leaves_its_count_in_the_page(box):
    program = Program(box)
    fd = program.open()
    memory = program.mmap(fd, 0)
    box.advance(3 * MS)

    program.ioctl(fd, c.IOC_DISABLE)

    assert page_of(memory)[1:5] == (0, 3 * MS, 3 * MS, 3 * MS)


def test_disabling_a_software_event_does_not(box):
    program = Program(box)
    fd = program.open(type=c.TYPE_SOFTWARE, config=1)
    memory = program.mmap(fd, 0)
    box.advance(3 * MS)

    program.ioctl(fd, c.IOC_DISABLE)

    assert page_of(memory).offset == 0
