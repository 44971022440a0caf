"""Putting the engine under a program that has just been executed.

The host's kernel has already dealt with `#!`, with errors and with close-on-exec. At the exec
stop we overwrite the program's first instructions with a few that execute the engine, which then
loads the same file with the same arguments. The engine comes as a descriptor from the daemon, so
it is there for a process that has changed its user or its root.
"""

import os
import re
import signal
import stat
import struct
from typing import NamedTuple

from perffs.host import memory, procfs, ptrace, syscalls
from perffs.host.arch import HOST
from perffs.run.engine import command
from perffs.run.engine.protocol import Call
from perffs.run.trap.tracee import Tracee

CANNOT_RUN = 126  # the exit status, as from a shell
_AT_EXECFN = 31
_STACK_POINTER = 19  # in user_regs_struct
_LEAST_STACK, _MOST_STACK = 1 << 20, 4 << 30


def _move(opcode: bytes, value: int) -> bytes:
    """mov with an immediate: of eight bytes if the opcode has a REX.W prefix, else of four."""
    return opcode + value.to_bytes(8 if opcode[0] in b"\x48\x49" else 4, "little", signed=True)


_EAX, _EBX, _ESI, _EDI, _R8D = b"\xb8", b"\xbb", b"\xbe", b"\xbf", b"\x41\xb8"
_RDX, _RSI, _R10 = b"\x48\xba", b"\x48\xbe", b"\x49\xba"
_SYSCALL, INT_80, _EAX_TO_EDI = b"\x0f\x05", b"\xcd\x80", b"\x89\xc7"
_IOCTL, _EXIT_GROUP, _EXECVEAT, _EXIT_GROUP_32 = 16, 231, 322, 252
_EXIT = _move(_EAX, _EXIT_GROUP) + _move(_EDI, CANNOT_RUN) + _SYSCALL
_EXIT_32 = _move(_EAX, _EXIT_GROUP_32) + _move(_EBX, CANNOT_RUN) + INT_80


class Program(NamedTuple):
    """What a thread has just executed."""

    path: str  # of the file that was loaded; for a script, of its interpreter
    execve_path: str
    cwd: str

    @classmethod
    def of(cls, tracee: Tracee) -> "Program":
        """A privileged program's /proc is closed to us, and a 32-bit one's has another layout."""
        path, cwd = (procfs.link(f"{tracee.tid}/{name}") for name in ("exe", "cwd"))
        address = (
            procfs.auxiliary_vector(tracee.tid).get(_AT_EXECFN, 0) if _is_64_bit(tracee) else 0
        )
        given = memory.read_some(tracee.tid, address, syscalls.PATH_MAX).partition(b"\0")[0]
        root = procfs.link(f"{tracee.tid}/root").rstrip("/")  # the links show our view of a chroot
        path, cwd = path.removeprefix(root) or procfs.comm(tracee.tid), cwd.removeprefix(root)
        return cls(path, os.fsdecode(given) or path, cwd)


def _is_64_bit(tracee: Tracee) -> bool:
    return ptrace.user_registers(tracee.tid) is not None


def obstacle_to(tracee: Tracee, program: Program) -> str | None:
    """Why the engine cannot run it."""
    if not _is_64_bit(tracee):
        return "it is a 32-bit program"
    if not os.path.isabs(program.path):
        return "it is privileged, or its file cannot be read"
    try:
        with open(f"/proc/{tracee.tid}/root{program.path}", "rb", opener=procfs.opener) as file:
            mode, attributes = os.fstat(file.fileno()).st_mode, _attributes(file.fileno())
    except OSError as error:
        return f"its file cannot be opened again ({error.strerror})"
    if mode & (stat.S_ISUID | stat.S_ISGID):
        return "it is setuid" if mode & stat.S_ISUID else "it is setgid"
    return "it has file capabilities" if "security.capability" in attributes else None


def _attributes(fd: int) -> list[str]:
    try:
        return os.listxattr(fd)
    except OSError:  # the filesystem has none
        return []


def turn_away(tracee: Tracee) -> None:
    """End the process before its first instruction."""
    try:
        entry_point = procfs.blocked_in(tracee.tid)[-1]
        _write(tracee.tid, entry_point, _EXIT if _is_64_bit(tracee) else _EXIT_32)
    except (OSError, IndexError):  # a privileged program's memory is closed to us
        os.kill(tracee.pid, signal.SIGKILL)


def has_failed(tracee: Tracee) -> bool:
    """For a thread that is exiting: whether it has asked to, with a status other than 0."""
    status = ptrace.message(tracee.tid)
    return os.WIFEXITED(status) and os.WEXITSTATUS(status) != 0


def _stack_limit(tid: int) -> int:
    """Left to itself, Valgrind gives a program at most 16 MiB."""
    soft = re.search(r"^Max stack size +(\d+)", procfs.text(f"{tid}/limits"), re.M)
    return min(max(int(soft[1]), _LEAST_STACK), _MOST_STACK) if soft else _MOST_STACK


def divert(tracee: Tracee, program: Program) -> None:
    """Have the thread, in its exec stop, execute the engine, and that the program."""
    tid, registers = tracee.tid, tracee.registers()
    argc_at = registers[_STACK_POINTER]
    (argc,) = struct.unpack("Q", memory.read(tid, argc_at, 8, "argc"))
    environment_at = argc_at + 8 * (argc + 2)
    name = procfs.data(f"{tid}/comm").removesuffix(b"\n")

    # Our pointers go just below the program's own, over argc, and our strings below them.
    stack = f"--main-stacksize={_stack_limit(tid)}"
    leading = command.leading_arguments(program.path, os.fsdecode(name), program.execve_path, stack)
    arguments = [os.fsencode(argument) for argument in leading]
    strings = b"".join(argument + b"\0" for argument in arguments)
    argv_at = argc_at + 8 - 8 * len(arguments)
    strings_at = next_at = argv_at - len(strings)
    pointers = b""
    for argument in arguments:
        pointers += struct.pack("Q", next_at)
        next_at += len(argument) + 1
    _write(tid, strings_at, strings + pointers)

    empty_string_at = argv_at - 1
    ask = _move(_EAX, _IOCTL) + _move(_EDI, -1) + _move(_ESI, Call.PROGRAM) + _SYSCALL
    execute = _EAX_TO_EDI + _move(_RSI, empty_string_at) + _move(_RDX, argv_at)
    execute += _move(_R10, environment_at) + _move(_R8D, syscalls.AT_EMPTY_PATH)
    execute += _move(_EAX, _EXECVEAT) + _SYSCALL
    _write(tid, registers[HOST.program_counter], ask + execute + _EXIT)


def _write(tid: int, address: int, data: bytes) -> None:
    """Unlike process_vm_writev, this can write to code."""
    with open(f"/proc/{tid}/mem", "r+b", buffering=0, opener=procfs.opener) as file:
        os.pwrite(file.fileno(), data, address)
