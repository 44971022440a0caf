"""IA-64 perfmon 1.x, which came before perf_event: contexts, registers and a linear buffer.

The kernel functions named here are those of arch/ia64/kernel/perfmon.c in Linux 2.4. Linux has
since dropped IA-64.

The interface:  commands (perfmonctl), context, registers, sessions, buffer and allocator.
Passing time:   monitor decides when to count; flow turns time into events, counters into register
                values and overflow into entries; leap skips overflows that leave no trace.
"""
