"""What an executable or a library will ask of the CPU, judged from its file."""

import bisect
import ctypes
import itertools
import mmap
import os
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from perffs.host import fuse_files, procfs, syscalls
from perffs.host.fuse_files import Version

CPUID = b"\x0f\xa2"

_ELF_X86_64 = re.compile(rb"\x7fELF\x02\x01.{12}\x3e\x00", re.DOTALL)
_PROGRAM_HEADERS = struct.Struct("32xQ16xH")  # in the ELF header: their offset and their number
_PROGRAM_HEADER = struct.Struct("IIQQ8xQ16x")
_SECTION_HEADERS = struct.Struct("40xQ12xHH")  # likewise, and the index of the one with the names
_SECTION_HEADER = struct.Struct("I12xQQQ24x")  # where its name is, its address, offset and size
_PT_LOAD, _PT_INTERP = 1, 3
_PF_X, _PF_R = 1, 4
# The variables by which libpfm4 and perf can be told the model. Each names its own.
_LIBPFM, _PERF = b"LIBPFM_FORCE_PMU\0", b"PERF_CPUID\0"
_PAPI = b"PAPI_CSV_EVENT_FILE\0"
_GET_CPU = (b"getcpu\0", b"dlsym\0")
_C_LIBRARY = re.compile(r"lib[cm](-[\d.]+)?\.so")

_memmem = syscalls.libc["memmem"]
_memmem.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_size_t)
_memmem.restype = ctypes.c_void_p


class Segment(NamedTuple):
    offset: int
    address: int
    size: int


class Binary(NamedTuple):
    may_ask: bool = False  # its code has the bytes of a cpuid, though maybe not as an instruction
    may_get_cpu: bool = False  # it names getcpu, or can look up any function
    has_glibc_loader: bool = False
    has_libpfm: bool = False
    is_perf_tool: bool = False  # perf, PAPI or libpfm
    code: tuple[Segment, ...] = ()


UNKNOWN = Binary(may_ask=True, may_get_cpu=True)


class Binaries:
    """Each file is examined once, so that starting a process costs a stat for each."""

    def __init__(self) -> None:
        self._known: dict[Version, Binary] = {}
        self._sites: dict[Version | None, list[int]] = {}

    def at(self, tid: int, path: str) -> Binary:
        """`path` leads through the thread's directory in /proc."""
        try:
            if not (version := fuse_files.version_of(path)):
                return UNKNOWN
            if version not in self._known:
                is_safe = fuse_files.is_safe_to_read(tid, version)
                self._known[version] = _examine(path) if is_safe else UNKNOWN
        except (OSError, ValueError, struct.error):
            return UNKNOWN
        return self._known[version]

    def cpuid_sites(self, path: str, binary: Binary) -> list[int]:
        """The file offsets of its cpuid instructions."""
        if (version := fuse_files.version_of(path)) not in self._sites:
            with open(path, "rb", opener=procfs.opener) as file:
                self._sites[version] = list(_cpuid_sites(file, binary.code))
        return self._sites[version]


def _examine(path: str) -> Binary:
    if _C_LIBRARY.match(os.path.basename(procfs.link(path) or path)):
        return Binary()  # it asks only to choose its own routines, which run on the host
    with (
        open(path, "rb", opener=procfs.opener) as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as image,  # ctypes wants it writable
    ):
        if not _ELF_X86_64.match(image):
            return UNKNOWN
        start, count = _PROGRAM_HEADERS.unpack_from(image)
        table = image[start : start + count * _PROGRAM_HEADER.size]
        code, constants, loader = [], [], b""
        for kind, flags, offset, address, size in _PROGRAM_HEADER.iter_unpack(table):
            if kind == _PT_LOAD and flags & _PF_X:
                code.append(Segment(offset, address, size))
            elif kind == _PT_LOAD and flags == _PF_R:
                constants.append(Segment(offset, address, size))
            elif kind == _PT_INTERP:
                loader = image[offset : offset + size]
        may_ask = _has(image, code, CPUID)
        strings = constants or code  # older linkers put them with the code
        has_libpfm = may_ask and _has(image, strings, _LIBPFM)
        return Binary(
            may_ask=may_ask,
            may_get_cpu=_has(image, strings, *_GET_CPU),
            has_glibc_loader=b"ld-linux" in loader,
            has_libpfm=has_libpfm,
            is_perf_tool=has_libpfm or (may_ask and _has(image, strings, _PERF, _PAPI)),
            code=tuple(code),
        )


def _has(image: mmap.mmap, segments: list[Segment], *wanted: bytes) -> bool:
    """The program waits meanwhile, and memmem is three times as fast as `find`."""
    start = ctypes.addressof(ctypes.c_char.from_buffer(image))
    for segment, text in itertools.product(segments, wanted):
        size = min(segment.size, len(image) - segment.offset)  # the headers may lie
        if size > 0 and _memmem(start + segment.offset, size, text, len(text)):
            return True
    return False


def _cpuid_sites(file: BinaryIO, code: tuple[Segment, ...]) -> Iterator[int]:
    """The same two bytes occur inside other instructions, so decode each function that has them."""
    from iced_x86 import Decoder, Mnemonic

    functions = sorted(_functions(file))
    for segment in code:
        file.seek(segment.offset)
        text = file.read(segment.size)
        found = (segment.address + match.start() for match in re.finditer(CPUID, text))
        places = {bisect.bisect_right(functions, at, key=lambda one: one[0]) - 1 for at in found}
        for start, size in (functions[place] for place in sorted(places - {-1})):
            if (at := start - segment.address) < 0:
                continue
            for instruction in Decoder(64, text[at : at + size], ip=segment.offset + at):
                if instruction.mnemonic == Mnemonic.CPUID and instruction.len == len(CPUID):
                    yield instruction.ip


def _section(file: BinaryIO, name: bytes) -> Segment | None:
    """Importing pyelftools for this would hold up each start of perf by 45 ms."""
    with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
        start, count, of_names = _SECTION_HEADERS.unpack_from(image)
        table = image[start : start + count * _SECTION_HEADER.size]
        if len(table) < count * _SECTION_HEADER.size or of_names >= count:
            return None  # a program runs without its sections
        headers = list(_SECTION_HEADER.iter_unpack(table))
        _, _, names_at, _ = headers[of_names]
        for name_at, address, offset, size in headers:
            at = names_at + name_at
            if image[at : at + len(name) + 1] == name + b"\0" and offset + size <= len(image):
                return Segment(offset, address, size)
    return None


def _functions(file: BinaryIO) -> Iterator[tuple[int, int]]:
    """Each one's address and size, from .eh_frame, which even a stripped file has.

    pyelftools would parse the unwinding rules too, which takes seconds for perf.
    """
    if not (section := _section(file, b".eh_frame")):
        return
    file.seek(section.offset)
    data, at = file.read(section.size), 0
    head = struct.Struct("IIiI")  # length, the way back to a CIE, a relative address, a size
    while at + head.size <= len(data):
        length, cie, start, size = head.unpack_from(data, at)
        if cie:
            yield section.address + at + 8 + start, size
        at += 4 + length
