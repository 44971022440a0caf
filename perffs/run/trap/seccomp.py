"""Building and installing the seccomp filter that sends a program's calls to the daemon.

A `Rule` is the code that the filter runs for one system call. It either returns an action or falls
through, so rules combine with `+`. A call that falls through all of its rule is allowed.

The tracer can overrule the filter for one call, by a mark in the upper half of an argument that
the kernel ignores: an unused one, or an int.
"""

import ctypes
import errno
import struct
from collections.abc import Mapping, Sequence

from perffs.host import syscalls
from perffs.host.arch import HOST

_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16  # in struct seccomp_data
_SET_MODE_FILTER = 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 4, 8, 32
_PR_GET_SECCOMP = 21
_SYS_SECCOMP, _OUR_SIGSYS = 1, 0x7066  # si_code, and the si_errno that we choose
_INSTRUCTION = struct.Struct("HBBI")

_TRAP_MARK, _LET_BY_MARK = 0x70667431, 0x70667430
_LOWER_HALF = 0xFFFFFFFF
# The calls that use all six arguments, each with one of type int. Others are marked in the sixth.
_MARKED_ARGUMENT = {"mmap": 4, "epoll_pwait": 2, "epoll_pwait2": 2, "pselect6": 0}

Rule = list[tuple[int, int, int, int]]  # operation, jump if true, jump if false, constant

ALWAYS: Rule = [(_RETURN, 0, 0, 0x7FC00000)]  # SECCOMP_RET_USER_NOTIF
ALLOW: Rule = [(_RETURN, 0, 0, 0x7FFF0000)]
RAISE_SIGSYS: Rule = [(_RETURN, 0, 0, 0x00030000 | _OUR_SIGSYS)]  # SECCOMP_RET_TRAP


def raised(siginfo: bytes) -> bool:
    """Whether a SIGSYS comes from `RAISE_SIGSYS`, and not from the program's own filter."""
    return struct.unpack_from("4xii", siginfo) == (_OUR_SIGSYS, _SYS_SECCOMP)


def refuse(code: int) -> Rule:
    return [(_RETURN, 0, 0, 0x00050000 | code)]


def _load(argument: int) -> Rule:
    """Its lower half."""
    return [(_LOAD, 0, 0, _ARGUMENTS_AT + 8 * argument)]


def _if_equal(value: int, then: Rule) -> Rule:
    return [(_JUMP_IF_EQUAL, 0, len(then), value), *then]


def _if_from(lowest: int, then: Rule) -> Rule:
    """For a value of type int, so a negative one is below."""
    skip_if_negative = (_JUMP_IF_AT_LEAST, len(then) + 1, 0, 1 << 31)
    return [skip_if_negative, (_JUMP_IF_AT_LEAST, 0, len(then), lowest), *then]


def if_bits(argument: int, mask: int, value: int, then: Rule = ALWAYS) -> Rule:
    return [*_load(argument), (_AND, 0, 0, mask), *_if_equal(value, then)]


def if_among(argument: int, *values: int) -> Rule:
    return _load(argument) + [step for value in values for step in _if_equal(value, ALWAYS)]


def if_at_least(argument: int, lowest: int) -> Rule:
    """For an argument of type int. A negative one, like the fd of an anonymous mmap, is let by."""
    return _load(argument) + _if_from(lowest, ALWAYS)


def _marked(name: str, args: Sequence[int], mark: int) -> tuple[int, int]:
    index = _MARKED_ARGUMENT.get(name, 5)
    return index, mark << 32 | args[index] & _LOWER_HALF


def mark_to_trap(name: str, args: Sequence[int]) -> tuple[int, int]:
    """Which argument to change, and to what, so that the call is trapped whatever its rule says."""
    return _marked(name, args, _TRAP_MARK)


def let_by(name: str, args: Sequence[int]) -> list[int]:
    """All six arguments, marked so that the call is not trapped."""
    words = [*args, *[0] * (6 - len(args))]
    index, marked = _marked(name, words, _LET_BY_MARK)
    words[index] = marked
    return words


def _obey_marks(name: str) -> Rule:
    if name == "perf_event_open":
        return []  # nothing may reach the host's
    load_upper_half = (_LOAD, 0, 0, _ARGUMENTS_AT + 8 * _MARKED_ARGUMENT.get(name, 5) + 4)
    return [load_upper_half, *_if_equal(_TRAP_MARK, ALWAYS), *_if_equal(_LET_BY_MARK, ALLOW)]


def assemble(rules: Mapping[str, Rule]) -> bytes:
    """The whole filter, from the rules by their calls' names. The host may lack some calls."""
    load_number = (_LOAD, 0, 0, _NUMBER_AT)
    # A 32-bit program is not served, and must not reach the host's events either.
    compat = [load_number, *_if_equal(HOST.compat_perf_event_open, refuse(errno.ENOSYS)), *ALLOW]
    code = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_JUMP_IF_EQUAL, len(compat), 0, HOST.audit)]
    code += [*compat, load_number]
    if HOST.foreign_calls_from:
        # x32 has every call under a second number. -1 is a call that a debugger has skipped.
        code += _if_from(HOST.foreign_calls_from, refuse(errno.ENOSYS))
    for name, rule in rules.items():
        if name in HOST.calls:
            code += _if_equal(HOST.calls[name], _obey_marks(name) + rule + ALLOW)
    return b"".join(_INSTRUCTION.pack(*step) for step in code + ALLOW)


def install(code: bytes) -> int:
    """Filter this process and its descendants for good. Returns the listener."""
    steps = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // _INSTRUCTION.size, ctypes.addressof(steps))
    flags = _NEW_LISTENER | _SPEC_ALLOW | (_WAIT_KILLABLE_RECV if can_wait_killably() else 0)
    try:
        return syscalls.syscall("seccomp", _SET_MODE_FILTER, flags, program)
    except PermissionError:
        syscalls.prctl(syscalls.PR_SET_NO_NEW_PRIVS, 1)
        return syscalls.syscall("seccomp", _SET_MODE_FILTER, flags, program)


def can_wait_killably() -> bool:
    """Since Linux 5.19, a signal need not interrupt a call that the daemon has received."""
    try:
        syscalls.syscall("seccomp", _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE_RECV, 0)
    except OSError as error:
        return error.errno == errno.EFAULT  # the flags are looked at before the program
    return True


def check_not_outranked() -> None:
    """Raise if an outer filter answers perf_event_open, so that no listener would hear of it."""
    try:
        syscalls.syscall("perf_event_open", 0, 0, -1, -1, -1)
    except OSError as error:
        # The kernel looks at the flags first. One without perf events can still be filtered.
        has_perf = error.errno != errno.ENOSYS or syscalls.syscall("prctl", _PR_GET_SECCOMP)
        if error.errno != errno.EINVAL and has_perf:
            raise
