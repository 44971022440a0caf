"""The program that `perffs doctor` runs: it opens, maps and reads an event as a perf tool would.

It fails with one line that names the step. The machine is `generic`, with `STEP` and `RATES`.
"""

import ctypes
import fcntl
import mmap
import os
import struct
import sys

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.host import syscalls

_CYCLES, _PERIOD = 1_000_000, 300_000
_SAMPLE_BYTES = 16  # a header and an address
STEP, RATES = "1ms", {"cycles": 1e9}


def _expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise ValueError(f"it gave {found}, not {wanted}")


def main() -> None:
    attr = Attr(sample_period=_PERIOD, sample_type=c.SAMPLE_IP, disabled=1, exclude_kernel=1)
    step = "reading the machine's files"
    try:
        os.stat("/sys/bus/event_source/devices/nest_mem")
        step = "opening an event"
        packed = ctypes.create_string_buffer(attr.pack(sys.byteorder))
        fd = syscalls.syscall("perf_event_open", packed, 0, -1, -1, 0)
        step = "mapping its ring"
        ring = mmap.mmap(fd, 2 * syscalls.PAGE)
        step = "reading its count"
        fcntl.ioctl(fd, c.IOC_ENABLE)
        _expect(struct.unpack("Q", os.read(fd, 8))[0], _CYCLES)
        step = "reading its ring"
        (head,) = struct.unpack_from("Q", ring, c.PAGE_DATA_HEAD)
        _expect(head // _SAMPLE_BYTES, _CYCLES // _PERIOD)
    except (OSError, ValueError) as error:
        sys.exit(f"{step} failed: {error}")
