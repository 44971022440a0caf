"""x86-64 as a host."""

from perffs.host.arch.base import Architecture

# struct user_regs_struct, and enum perf_event_x86_regs
# fmt: off
REGISTERS = (
    "r15", "r14", "r13", "r12", "bp", "bx", "r11", "r10", "r9", "r8", "ax", "cx", "dx", "si", "di",
    "orig_ax", "ip", "cs", "flags", "sp", "ss", "fs_base", "gs_base", "ds", "es", "fs", "gs",
)
_PERF_REGISTERS = (
    "ax", "bx", "cx", "dx", "si", "di", "bp", "sp", "ip", "flags", "cs", "ss", "ds", "es", "fs",
    "gs", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
)
# fmt: on

_CALLS = {
    "read": 0,
    "write": 1,
    "open": 2,
    "close": 3,
    "stat": 4,
    "lstat": 6,
    "poll": 7,
    "lseek": 8,
    "mmap": 9,
    "mprotect": 10,
    "rt_sigaction": 13,
    "ioctl": 16,
    "pread64": 17,
    "pwrite64": 18,
    "readv": 19,
    "writev": 20,
    "access": 21,
    "select": 23,
    "madvise": 28,
    "dup": 32,
    "dup2": 33,
    "getpid": 39,
    "sendfile": 40,
    "sendto": 44,
    "recvfrom": 45,
    "sendmsg": 46,
    "recvmsg": 47,
    "wait4": 61,
    "uname": 63,
    "fcntl": 72,
    "truncate": 76,
    "getcwd": 79,
    "chdir": 80,
    "mkdir": 83,
    "rmdir": 84,
    "creat": 85,
    "unlink": 87,
    "readlink": 89,
    "chmod": 90,
    "ptrace": 101,
    "setgroups": 116,
    "setresuid": 117,
    "setresgid": 119,
    "capset": 126,
    "sigaltstack": 131,
    "statfs": 137,
    "prctl": 157,
    "arch_prctl": 158,
    "getxattr": 191,
    "lgetxattr": 192,
    "listxattr": 194,
    "llistxattr": 195,
    "sched_setaffinity": 203,
    "sched_getaffinity": 204,
    "epoll_ctl_old": 214,
    "set_tid_address": 218,
    "epoll_wait": 232,
    "epoll_ctl": 233,
    "openat": 257,
    "mkdirat": 258,
    "newfstatat": 262,
    "unlinkat": 263,
    "readlinkat": 267,
    "fchmodat": 268,
    "faccessat": 269,
    "pselect6": 270,
    "ppoll": 271,
    "unshare": 272,
    "set_robust_list": 273,
    "splice": 275,
    "epoll_pwait": 281,
    "dup3": 292,
    "preadv": 295,
    "pwritev": 296,
    "rt_tgsigqueueinfo": 297,
    "perf_event_open": 298,
    "recvmmsg": 299,
    "sendmmsg": 307,
    "setns": 308,
    "getcpu": 309,
    "seccomp": 317,
    "bpf": 321,
    "preadv2": 327,
    "pwritev2": 328,
    "statx": 332,
    "rseq": 334,
    "openat2": 437,
    "pidfd_getfd": 438,
    "faccessat2": 439,
    "epoll_pwait2": 441,
}


class X8664(Architecture):
    name = "x86_64"

    audit = 0xC000003E
    call_instruction = b"\x0f\x05"  # syscall
    foreign_calls_from = 0x40000000  # __X32_SYSCALL_BIT
    compat_perf_event_open = 336
    calls = _CALLS
    spare_call = "epoll_ctl_old"  # never implemented
    rseq_signature = 0x53053053
    stat_bytes = 144

    register_count = len(REGISTERS)
    perf_registers = tuple(map(REGISTERS.index, _PERF_REGISTERS))
    call_arguments = tuple(map(REGISTERS.index, ("di", "si", "dx", "r10", "r8", "r9")))
    call_request = call_result = REGISTERS.index("ax")
    program_counter = REGISTERS.index("ip")
    call_number = REGISTERS.index("orig_ax")

    frame_pointer, stack_pointer, instruction_pointer = 6, 7, 8
    sampled_registers = 0xFF0FFF  # all but ds, es, fs and gs
