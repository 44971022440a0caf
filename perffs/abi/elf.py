"""Just enough ELF for perf to name addresses: a symbol table over a .text with no bytes."""

import struct
from collections.abc import Iterable
from typing import NamedTuple

from perffs.abi.arch import Arch
from perffs.text import encode

_ET_EXEC, _ET_DYN = 2, 3
_PROGBITS, _SYMTAB, _STRTAB, _NOTE = 1, 2, 3, 7
_ALLOC, _EXECINSTR = 2, 4
_GLOBAL_FUNC = 0x12
_PT_LOAD, _READ_EXECUTE = 1, 5
_NT_GNU_BUILD_ID = 3
_HEADERS_BYTES = 64 + 56
_SECTION_NAMES = (".text", ".symtab", ".strtab", ".note.gnu.build-id", ".shstrtab")


class Symbol(NamedTuple):
    name: str
    address: int
    size: int


def _string_table(names: Iterable[str]) -> tuple[bytes, list[int]]:
    table, offsets = bytearray(1), []
    for name in names:
        offsets.append(len(table))
        table += encode(name) + b"\0"
    return bytes(table) + bytes(-len(table) % 8), offsets


def build_id_note(build_id: bytes) -> bytes:
    return struct.pack("<III4s", 4, len(build_id), _NT_GNU_BUILD_ID, b"GNU") + build_id


def symbol_file(symbols: list[Symbol], arch: Arch, build_id: bytes = b"", base: int = 0) -> bytes:
    """A shared object whose addresses are its file offsets, or with `base`, a kernel image."""
    end = max((symbol.address + symbol.size for symbol in symbols), default=base)
    strings, offsets = _string_table(symbol.name for symbol in symbols)
    table = bytes(24) + b"".join(
        struct.pack("<IBBHQQ", offset, _GLOBAL_FUNC, 0, 1, symbol.address, symbol.size)
        for symbol, offset in zip(symbols, offsets, strict=True)
    )
    note = b""
    if build_id:
        note = build_id_note(build_id)
        note += bytes(-len(note) % 8)
    names, name_at = _string_table(_SECTION_NAMES)

    def section(index: int, kind: int, flags: int, *rest: int) -> bytes:
        """An Elf64_Shdr. The rest is addr, offset, size, link, info, addralign and entsize."""
        return struct.pack("<IIQQQQIIQQ", name_at[index], kind, flags, *rest)

    sections = bytes(64)
    sections += section(0, _PROGBITS, _ALLOC | _EXECINSTR, base, 0, end - base, 0, 0, 1, 0)
    at = _HEADERS_BYTES
    contents = ((_SYMTAB, table), (_STRTAB, strings), (_NOTE, note), (_STRTAB, names))
    for index, (kind, data) in enumerate(contents, 1):
        link, first_global, entry = (3, 1, 24) if kind == _SYMTAB else (0, 0, 0)
        sections += section(index, kind, 0, 0, at, len(data), link, first_global, 4, entry)
        at += len(data)
    # Elf64_Ehdr, then the one Elf64_Phdr.
    identity = (b"\x7fELF\2\1\1", _ET_EXEC if base else _ET_DYN, arch.elf_machine, 1)
    header = struct.pack("<16sHHIQQQIHHHHHH", *identity, base, 64, at, 0, 64, 56, 1, 64, 6, 5)
    span = end - base
    segment = struct.pack("<IIQQQQQQ", _PT_LOAD, _READ_EXECUTE, 0, base, base, span, span, 4096)
    return header + segment + table + strings + note + names + sections
