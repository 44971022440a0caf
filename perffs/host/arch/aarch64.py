"""aarch64 as a host."""

from perffs.host.arch.base import Architecture

_CALLS = {
    "getxattr": 8,
    "lgetxattr": 9,
    "listxattr": 11,
    "llistxattr": 12,
    "getcwd": 17,
    "epoll_ctl": 21,
    "epoll_pwait": 22,
    "dup": 23,
    "dup3": 24,
    "fcntl": 25,
    "ioctl": 29,
    "mkdirat": 34,
    "unlinkat": 35,
    "statfs": 43,
    "truncate": 45,
    "faccessat": 48,
    "chdir": 49,
    "fchmodat": 53,
    "openat": 56,
    "close": 57,
    "lseek": 62,
    "read": 63,
    "write": 64,
    "readv": 65,
    "writev": 66,
    "pread64": 67,
    "pwrite64": 68,
    "preadv": 69,
    "pwritev": 70,
    "sendfile": 71,
    "pselect6": 72,
    "ppoll": 73,
    "splice": 76,
    "readlinkat": 78,
    "newfstatat": 79,
    "capset": 91,
    "set_tid_address": 96,
    "unshare": 97,
    "set_robust_list": 99,
    "ptrace": 117,
    "sched_setaffinity": 122,
    "sched_getaffinity": 123,
    "sigaltstack": 132,
    "rt_sigaction": 134,
    "setresuid": 147,
    "setresgid": 149,
    "setgroups": 159,
    "uname": 160,
    "prctl": 167,
    "getcpu": 168,
    "getpid": 172,
    "sendto": 206,
    "recvfrom": 207,
    "sendmsg": 211,
    "recvmsg": 212,
    "mmap": 222,
    "mprotect": 226,
    "madvise": 233,
    "remap_file_pages": 234,
    "rt_tgsigqueueinfo": 240,
    "perf_event_open": 241,
    "recvmmsg": 243,
    "wait4": 260,
    "setns": 268,
    "sendmmsg": 269,
    "seccomp": 277,
    "bpf": 280,
    "preadv2": 286,
    "pwritev2": 287,
    "statx": 291,
    "rseq": 293,
    "openat2": 437,
    "pidfd_getfd": 438,
    "faccessat2": 439,
    "epoll_pwait2": 441,
}


class Aarch64(Architecture):
    name = "aarch64"

    audit = 0xC00000B7
    call_instruction = b"\x01\x00\x00\xd4"  # svc #0
    compat_perf_event_open = 364
    calls = _CALLS
    spare_call = "remap_file_pages"  # deprecated since Linux 3.16
    rseq_signature = 0xD428BC00
    stat_bytes = 128

    register_count = 34  # x0 to x30, sp, pc and pstate
    perf_registers = tuple(range(33))
    call_arguments = tuple(range(6))
    call_request = 8
    call_result = 0
    program_counter = 32

    frame_pointer, stack_pointer, instruction_pointer = 29, 31, 32
    sampled_registers = (1 << 33) - 1
