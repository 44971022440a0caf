"""Trying a new engine on a loop whose counts are known, and on a fault.

The engine relies on a few of Valgrind's internals. Should a version change one, this fails,
rather than a user's counts being wrong.
"""

import struct
import subprocess
from collections.abc import Sequence
from pathlib import Path

from perffs.errors import StartError
from perffs.run.engine import command, protocol
from perffs.run.engine.protocol import Kind
from perffs.run.engine.slot import Alarm, Request, Slot, bit_set

_SECONDS = 60
_BASE = 0x400000
_ENTRY = _BASE + 64 + 56  # after the ELF header and one program header
_ROUNDS = 1000
_LOOP_CODE = (
    b"\xb9" + struct.pack("<I", _ROUNDS)  # mov $ROUNDS, %ecx
    + b"\x48\x8b\x04\x24"  # 1: mov (%rsp), %rax
    + b"\xff\xc9"  # dec %ecx
    + b"\x75\xf8"  # jnz 1b
    + b"\xb8\x3c\x00\x00\x00"  # mov $__NR_exit, %eax
    + b"\x31\xff"  # xor %edi, %edi
    + b"\x0f\x05"  # syscall
)  # fmt: skip
_DEC_AT = _ENTRY + 9
LOOP_INSTRUCTIONS = 3 * _ROUNDS + 4
_EXPECTED = {
    Kind.INSTRUCTIONS: LOOP_INSTRUCTIONS,
    Kind.BRANCHES: _ROUNDS,
    Kind.TAKEN: _ROUNDS - 1,
    Kind.LOADS: _ROUNDS,
    Kind.L1_MISSES: 1,
}
_PERIOD = 300  # a multiple of three instructions, so that it always ends on the dec

# Exits with 1 if the instruction after a load has already run when the load faults. It has, unless
# the linker has replaced a function of VEX's: see tool/faults.h.
_PUSH_HANDLER = b"\x68" + struct.pack("<I", _ENTRY + 2)
_FAULTING_CODE = (
    b"\xeb\x09"  # jmp 1f
    + b"\x89\xdf"  # handler: mov %ebx, %edi
    + b"\xb8\x3c\x00\x00\x00"  # mov $__NR_exit, %eax
    + b"\x0f\x05"  # syscall
    + b"\x6a\x00"  # 1: push $0, the sa_mask
    + _PUSH_HANDLER  # as sa_restorer, which is never reached
    + b"\x68\x00\x00\x00\x04"  # push $SA_RESTORER
    + _PUSH_HANDLER
    + b"\xb8\x0d\x00\x00\x00"  # mov $__NR_rt_sigaction, %eax
    + b"\xbf\x0b\x00\x00\x00"  # mov $SIGSEGV, %edi
    + b"\x48\x89\xe6"  # mov %rsp, %rsi
    + b"\x31\xd2"  # xor %edx, %edx
    + b"\x41\xba\x08\x00\x00\x00"  # mov $8, %r10d
    + b"\x31\xdb"  # xor %ebx, %ebx
    + b"\x0f\x05"  # syscall
    + b"\x8b\x02"  # mov (%rdx), %eax, which faults
    + b"\xff\xc3"  # inc %ebx
    + b"\x01\xc6"  # add %eax, %esi, to which VEX would move the load
    + b"\x31\xc0"  # xor %eax, %eax
    + b"\x0f\x0b"  # ud2
)  # fmt: skip

SMALL_PROCESSOR = protocol.Processor(
    line_bits=6, l1=(64, 8, 10), ll=(1024, 16, 100), branch_miss_cycles=15
)


def _write_program(path: Path, code: bytes) -> Path:
    size = _ENTRY - _BASE + len(code)
    # An x86-64 executable with one segment, readable and executable, that is the whole file.
    header = struct.pack("<16sHHIQQQI3H6x", b"\x7fELF\2\1\1", 2, 62, 1, _ENTRY, 64, 0, 0, 64, 56, 1)
    segment = struct.pack("<II6Q", 1, 5, 0, _BASE, _BASE, size, size, 4096)
    path.write_bytes(header + segment + code)
    path.chmod(0o700)
    return path


def write_loop(directory: Path) -> Path:
    return _write_program(directory / "loop", _LOOP_CODE)


def run_alone(
    engine: Path, argv: Sequence[str], request: Request
) -> tuple[subprocess.CompletedProcess[bytes], Slot]:
    """Run a program of one thread with no daemon. The slot has what it left."""
    slot = Slot(SMALL_PROCESSOR)
    slot.post(request)
    leading = command.leading_arguments(argv[0], "alone", argv[0], f"--slot-fd={slot.fd}")
    try:
        return subprocess.run(
            [*leading, *argv],
            executable=engine,
            env={},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            pass_fds=[slot.fd],
            timeout=_SECONDS,
        ), slot
    finally:
        slot.handed_over()


def _failed(engine: Path, problem: str) -> StartError:
    return StartError(f"the engine built in {engine.parent} fails its self-test: {problem}")


def _run(
    engine: Path, program: Path, request: Request
) -> tuple[subprocess.CompletedProcess[bytes], Slot]:
    try:
        return run_alone(engine, [str(program)], request)
    except PermissionError:
        raise _failed(engine, "nothing there can be executed; set $XDG_CACHE_HOME") from None
    except subprocess.TimeoutExpired:
        raise _failed(engine, f"it still ran after {_SECONDS} s") from None


def _check_loop(engine: Path) -> None:
    request = Request(bit_set(_EXPECTED), alarms=(Alarm(Kind.INSTRUCTIONS, _PERIOD, _PERIOD),))
    done, slot = _run(engine, write_loop(engine.parent), request)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        raise _failed(engine, f"it ended with status {done.returncode}\n{said}")

    counts, _ = slot.published()
    for kind, expected in _EXPECTED.items():
        if counts[kind] != expected:
            raise _failed(engine, f"it counted {counts[kind]} {kind.name}, not {expected}")
    stops = [(record.count(Kind.INSTRUCTIONS), record.ip) for record in slot.take_records()]
    if stops != [(at, _DEC_AT) for at in range(_PERIOD, counts[Kind.INSTRUCTIONS], _PERIOD)]:
        raise _failed(engine, f"it did not stop after every {_PERIOD} instructions")


def _check_fault(engine: Path) -> None:
    done, _ = _run(engine, _write_program(engine.with_name("fault"), _FAULTING_CODE), Request())
    if done.returncode:
        problem = f"a fault did not reach its handler exactly (status {done.returncode})"
        raise _failed(engine, problem)


def check(engine: Path) -> None:
    """Writes its programs beside the engine."""
    _check_loop(engine)
    _check_fault(engine)
