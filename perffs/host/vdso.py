"""The host's vDSO, which is the same in every 64-bit process."""

import ctypes
import functools
import os

from perffs.host import procfs


@functools.cache
def function_offset(name: str) -> int | None:
    """None if it has no such function, or if our C library does not list the vDSO."""
    try:
        function = ctypes.CDLL("linux-vdso.so.1", os.RTLD_NOLOAD)[name]
    except (OSError, AttributeError):
        return None
    return (ctypes.cast(function, ctypes.c_void_p).value or 0) - procfs.vdso_address(os.getpid())
