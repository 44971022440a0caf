"""The host's own answers to x86's cpuid instruction, and whether it can trap that."""

import ctypes
import functools
import mmap
from collections.abc import Callable

from perffs.host import syscalls

ARCH_SET_CPUID = 0x1012
_EXTENDED, _HYPERVISOR = 0x80000000, 0x40000000
# void ask(unsigned registers[4]), which runs cpuid on them in the order eax, ebx, ecx, edx.
_ASK = bytes.fromhex(
    "53"  # push rbx
    "8b07"  # mov eax, [rdi]
    "8b4f08"  # mov ecx, [rdi + 8]
    "0fa2"  # cpuid
    "8907"  # mov [rdi], eax
    "895f04"  # mov [rdi + 4], ebx
    "894f08"  # mov [rdi + 8], ecx
    "89570c"  # mov [rdi + 12], edx
    "5b"  # pop rbx
    "c3"  # ret
)


@functools.cache
def _function() -> tuple[Callable[[object], None], mmap.mmap]:
    """With the memory that it lies in. Raises OSError where the host lets us make no code."""
    code = mmap.mmap(-1, len(_ASK), flags=mmap.MAP_PRIVATE)
    code.write(_ASK)
    address = ctypes.addressof(ctypes.c_char.from_buffer(code))
    syscalls.syscall("mprotect", address, len(_ASK), mmap.PROT_READ | mmap.PROT_EXEC)
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address), code


@functools.lru_cache(maxsize=1024)
def ask(leaf: int, subleaf: int) -> tuple[int, int, int, int]:
    """Zeros for a leaf past the last, where Intel's CPUs would repeat the last one."""
    first = leaf & (_EXTENDED | _HYPERVISOR)
    has_a_last = leaf != first and first != _HYPERVISOR  # the first leaf of its range says which
    if has_a_last and leaf > ask(first, 0)[0]:
        return 0, 0, 0, 0
    registers = (ctypes.c_uint32 * 4)(leaf, 0, subleaf, 0)
    _function()[0](registers)
    eax, ebx, ecx, edx = registers
    return eax, ebx, ecx, edx


def check_faulting() -> None:
    """Raise unless the host can trap cpuid. This sets what is already so."""
    ask(0, 0)
    syscalls.syscall("arch_prctl", ARCH_SET_CPUID, 1)
