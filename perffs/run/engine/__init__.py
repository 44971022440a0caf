"""Executed counts: a software PMU that counts the instructions which a program really runs.

    tool/        the engine, a Valgrind tool in C, which runs the program; see its main.c
    protocol     what the engine and the daemon say to each other; start reading here
    build        compiles the engine on first use, and `selftest` tries the result
    command      the engine's command line

    executor     follows execs and forks; `policy` says which programs get the engine
    entry        puts the engine in at an exec
    runner       keeps one thread's slot and the kernel in step
    slot         the daemon's end of the memory that it shares with a thread
    request      from a thread's events to what the engine is to do
    workload     from what the engine saw to stretches for the kernel
    sources      which events it counts, and as what
    processor    the caches and CPUID that it models
    mappings     the program's own, among the engine's

calls/engine.py serves the engine's calls. Nothing here schedules an event or writes a record.
"""
