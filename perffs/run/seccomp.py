"""The filter that sends a program's perf calls to the daemon."""

import ctypes
import errno
import struct

from perffs.run import linux

_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_SET_MODE_FILTER = 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 4, 8, 32
_PROT_EXEC = 4
_PR_GET_SECCOMP = 21

Code = list[tuple[int, int, int, int]]  # operation, jump if true, jump if false, constant
_TRAP: Code = [(_RETURN, 0, 0, _NOTIFY)]


def _load(argument: int) -> Code:
    return [(_LOAD, 0, 0, _ARGUMENTS_AT + 8 * argument)]


def _if_bits(argument: int, mask: int, value: int) -> Code:
    return [*_load(argument), (_AND, 0, 0, mask), (_JUMP_IF_EQUAL, 0, 1, value), *_TRAP]


def _if_among(argument: int, *values: int) -> Code:
    return [step for value in values for step in _if_bits(argument, 0xFFFFFFFF, value)]


def _rules(first_fd: int) -> dict[str, Code]:
    """A filter cannot tell what a descriptor is, so events get numbers from `first_fd` up."""

    def if_high(argument: int) -> Code:
        negative = (_JUMP_IF_AT_LEAST, 2, 0, 1 << 31)
        return [*_load(argument), negative, (_JUMP_IF_AT_LEAST, 0, 1, first_fd), *_TRAP]

    always = ["perf_event_open", "sched_setaffinity", "sched_getaffinity", "poll", "ppoll"]
    always += ["epoll_wait", "epoll_pwait", "epoll_pwait2"]
    by_first = ["read", "readv", "write", "writev", "fcntl", "dup", "dup2", "dup3"]
    by_first += ["preadv2", "pwritev2", "select", "pselect6"]
    options = (
        linux.PR_SET_NAME,
        linux.PR_TASK_PERF_EVENTS_DISABLE,
        linux.PR_TASK_PERF_EVENTS_ENABLE,
    )
    return {
        **dict.fromkeys(by_first, if_high(0)),
        **dict.fromkeys(always, _TRAP),
        "ioctl": if_high(0) + _if_bits(1, 0xFF00, 0x2400),
        "mmap": if_high(4) + _if_bits(2, _PROT_EXEC, _PROT_EXEC),
        "epoll_ctl": if_high(2),
        "prctl": _if_among(0, *options),
        "ptrace": _if_among(0, linux.PTRACE_TRACEME, linux.PTRACE_ATTACH, linux.PTRACE_SEIZE),
    }


def _program(first_fd: int) -> Code:
    allow = (_RETURN, 0, 0, _ALLOW)
    number = (_LOAD, 0, 0, _NUMBER_AT)
    # A 32-bit program is not served, and must not reach the host's events either.
    refuse = (_RETURN, 0, 0, _ERRNO | errno.ENOSYS)
    foreign = [number, (_JUMP_IF_EQUAL, 0, 1, linux.HOST.foreign_open), refuse, allow]
    code = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_JUMP_IF_EQUAL, len(foreign), 0, linux.HOST.audit)]
    code += [*foreign, number]
    for name, rule in _rules(first_fd).items():
        if name in linux.CALLS:
            code += [(_JUMP_IF_EQUAL, 0, len(rule) + 1, linux.CALLS[name]), *rule, allow]
    return [*code, allow]


def install(first_fd: int) -> int:
    """Filter this process and its descendants for good. Returns the listener."""
    code = _program(first_fd)
    steps = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in code))
    program = struct.pack("HP", len(code), ctypes.addressof(steps))
    flags, restricted = _NEW_LISTENER | _SPEC_ALLOW | _WAIT_KILLABLE_RECV, False
    while True:
        try:
            return linux.syscall("seccomp", _SET_MODE_FILTER, flags, program)
        except OSError as error:
            if error.errno == errno.EINVAL and flags & _WAIT_KILLABLE_RECV:
                flags &= ~_WAIT_KILLABLE_RECV  # before Linux 5.19
            elif error.errno == errno.EACCES and not restricted:
                linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
                restricted = True
            else:
                raise


def check_not_outranked() -> None:
    """Raise if an outer filter answers perf_event_open, so that no listener would hear of it."""
    try:
        linux.syscall("perf_event_open", 0, 0, -1, -1, -1)
    except OSError as error:
        # The kernel looks at the flags first. One without perf events can still be filtered.
        has_perf = error.errno != errno.ENOSYS or linux.syscall("prctl", _PR_GET_SECCOMP)
        if error.errno != errno.EINVAL and has_perf:
            raise
