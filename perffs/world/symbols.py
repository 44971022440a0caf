"""Addresses for the functions that stacks name, and the files that let perf name them again."""

import hashlib
from collections.abc import Iterable

from perffs import limits
from perffs.abi.arch import Arch
from perffs.abi.elf import Symbol
from perffs.text import encode
from perffs.world.memory import Mapping

KERNEL_TEXT_BYTES = 1 << 28
_KERNEL_FUNCTION_BYTES = 0x100
_INTO_KERNEL_FUNCTION = 0x10

# Kernel stacks for a task whose own stacks have no kernel frames; root first.
SYSCALL_STACK = ("syscall_entry", "do_syscall")
IDLE_STACK = ("cpu_startup_entry", "do_idle")
SIE_EXIT = "sie_exit"  # where an s390 host resumes after running a guest
_FUNCTION_BYTES = 16
_SMALL_FUNCTION_BYTES = 2
_ROOMY = 1 << 20


def function_start(address: int, *, in_kernel: bool) -> int:
    """Where the function begins, for an address that `Symbols` has given out."""
    if in_kernel:
        return address - _INTO_KERNEL_FUNCTION
    # The middle of a small function is odd, and that of any other is even.
    return address - (_SMALL_FUNCTION_BYTES if address % 2 else _FUNCTION_BYTES) // 2


class Symbols:
    """Tables only grow, so a sample that is already in a ring keeps its name."""

    def __init__(self, arch: Arch) -> None:
        self.kernel_text = arch.kernel_text
        self.kernel: dict[str, Symbol] = {}
        self.files: dict[str, dict[int, Symbol]] = {}  # path -> file offset -> symbol
        self._placed: dict[tuple[str, int, int], dict[str, Symbol]] = {}
        self._next: dict[tuple[str, int, int], int] = {}
        self._count = 0
        for name in ("_text", *SYSCALL_STACK, *IDLE_STACK):
            self.kernel_address(name)
        if arch.family == "s390":
            self.kernel_address(SIE_EXIT)

    def kernel_address(self, name: str) -> int:
        if name not in self.kernel:
            self._count += 1
            start = self.kernel_text + len(self.kernel) * _KERNEL_FUNCTION_BYTES
            self.kernel[name] = Symbol(name, start, _KERNEL_FUNCTION_BYTES)
        return self.kernel[name].address + _INTO_KERNEL_FUNCTION

    def kallsyms(self) -> str:
        symbols = [(symbol.address, name) for name, symbol in self.kernel.items()]
        symbols.append((self.kernel_text + KERNEL_TEXT_BYTES, "_etext"))
        return "".join(f"{address:016x} T {name}\n" for address, name in symbols)

    def kernel_build_id(self) -> bytes:
        """perf keeps a copy of kallsyms under this id for good, so it must follow the symbols."""
        return hashlib.blake2b(encode(self.kallsyms()), digest_size=20).digest()

    def user_address(self, name: str, text: Iterable[Mapping]) -> int | None:
        """An address inside the function, in the first of the mappings that has room for it."""
        for mapping in text:
            key = (mapping.name, mapping.offset, mapping.end - mapping.start)
            if symbol := self._placed.get(key, {}).get(name) or self._place(name, key):
                return mapping.start + symbol.address - mapping.offset + symbol.size // 2
        return None

    def _place(self, name: str, key: tuple[str, int, int]) -> Symbol | None:
        path, offset, length = key
        taken = self.files.setdefault(path, {})
        aligned = offset + -offset % _FUNCTION_BYTES
        at = self._next.get(key, aligned or _FUNCTION_BYTES)  # perf skips a symbol at 0
        while at in taken:  # other mappings of the file may have used some of this range
            at += taken[at].size
        roomy = length >= _ROOMY and at % _FUNCTION_BYTES == 0
        size = _FUNCTION_BYTES if roomy else _SMALL_FUNCTION_BYTES
        self._next[key] = at
        if at + size > min(offset + length, 2**63) or self._count >= limits.SYMBOLS:
            return None
        self._count += 1
        taken[at] = self._placed.setdefault(key, {})[name] = Symbol(name, at, size)
        return taken[at]

    def add_variable(self, path: str, symbol: Symbol) -> None:
        """Its address is an offset in the file. It replaces whatever began there."""
        if symbol.address + symbol.size < 2**63:  # as for functions, ELF has no room for the rest
            taken = self.files.setdefault(path, {})
            self._count += symbol.address not in taken
            taken[symbol.address] = symbol

    def check_room(self, names: int) -> None:
        limits.check(self._count + names, limits.SYMBOLS, "function names")
