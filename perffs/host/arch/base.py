"""The facts that each architecture's module supplies."""

import os
from collections.abc import Mapping


class Architecture:
    """These defaults describe one that perffs does not know, where no program can run.

    It is a plain class because the keeper imports it, and `typing` would slow every launch.
    """

    name = os.uname().machine

    # System calls
    audit = 0  # AUDIT_ARCH_*, by which a seccomp filter tells one ABI from another
    calls: Mapping[str, int] = {}
    call_instruction = b""
    spare_call = ""  # one that containers allow and programs do not use
    rseq_signature = 0  # RSEQ_SIG, with which glibc registers a thread
    stat_bytes = 0  # the size of struct stat
    foreign_calls_from = 0  # the numbers from here up are another ABI's, if there is one
    compat_perf_event_open = 0  # its number for the 32-bit programs that the host also runs

    # Places in user_regs_struct, in words
    register_count = 0
    perf_registers: tuple[int, ...] = ()  # the place of each register of perf_regs
    call_arguments: tuple[int, ...] = ()
    call_request = 0  # where a program puts the number of the call that it wants
    call_result = 0
    program_counter = 0
    call_number: int | None = None  # that of the call in progress, if a register keeps it

    # Numbers in perf_regs
    frame_pointer = stack_pointer = instruction_pointer = 0
    sampled_registers = 0  # the mask of those that the host's events can sample

    def __init__(self) -> None:
        self.call_names = {number: name for name, number in self.calls.items()}
