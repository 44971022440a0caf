"""A small counter library that knows nothing of perffs."""

import ctypes
import fcntl
import os
import platform
import struct
from pathlib import Path

PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}[platform.machine()]
CONFIGS = {"cycles": 0, "instructions": 1}
TIMES, DISABLED, EXCLUDE_KERNEL = 3, 1, 1 << 5
ENABLE, DISABLE = 0x2400, 0x2401
libc = ctypes.CDLL(None, use_errno=True)


def pmus():
    return sorted(path.name for path in Path("/sys/bus/event_source/devices").iterdir())


class Counter:
    """Counts in this thread during a `with` block. `value` is None if it never had a counter."""

    def __init__(self, name):
        fields = (0, 64, CONFIGS[name], 0, 0, TIMES, DISABLED | EXCLUDE_KERNEL)
        attr = struct.pack("IIQQQQQ16x", *fields)
        self.fd = libc.syscall(PERF_EVENT_OPEN, attr, 0, -1, -1, 0)
        if self.fd < 0:
            raise OSError(ctypes.get_errno(), f"cannot count {name}")

    def __enter__(self):
        fcntl.ioctl(self.fd, ENABLE)
        return self

    def __exit__(self, *_):
        fcntl.ioctl(self.fd, DISABLE)
        self.raw, enabled, running = struct.unpack("QQQ", os.read(self.fd, 24))
        os.close(self.fd)
        self.value = self.raw * enabled // running if running else None


def never_called():
    return "so that coverage has a line to miss"
