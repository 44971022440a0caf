"""IA-64 perfmon 1.x, which came before perf_event: contexts, registers and a linear buffer."""
