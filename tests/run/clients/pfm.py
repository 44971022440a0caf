"""Prints the PMUs that libpfm4 finds, and then those of the arguments that it can encode."""

import ctypes
import struct
import sys

USER_MODE, PERF_EVENT, MOST_PMUS = 8, 1, 1000

pfm = ctypes.CDLL("libpfm.so.4")
assert pfm.pfm_initialize() == 0


def present_name(number):
    info = ctypes.create_string_buffer(56)
    if pfm.pfm_get_pmu_info(number, info) == 0 and struct.unpack_from("I", info, 52)[0] & 1:
        return ctypes.c_char_p.from_buffer(info).value.decode()
    return None


def encodes(name):
    attr = ctypes.create_string_buffer(256)
    request = ctypes.create_string_buffer(struct.pack("QQQ", ctypes.addressof(attr), 0, 40), 40)
    return pfm.pfm_get_os_event_encoding(name.encode(), USER_MODE, PERF_EVENT, request) == 0


print(*filter(None, map(present_name, range(MOST_PMUS))))
print(*filter(encodes, sys.argv[1:]))
