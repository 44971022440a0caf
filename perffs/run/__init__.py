"""The door by which unmodified programs reach the machine: trapped calls and real processes.

    runner       runs programs; start reading here
    session      the state of one running program
    serving      connects it to the listener and the ticker
    observers    who hears of its ptrace stops
    ticker       the periodic look at what no trap reports
    abilities    what the host allows
    launch/      starts a program, and shows it the machine's files
    trap/        gets control: the seccomp listener and ptrace stops
    calls/       translates each trapped call
    descriptors/ makes an event look like a file descriptor
    threads/     keeps a task in step with each real thread
    identity/    answers a program that asks what it runs on
    engine/      serves --counts executed
    host_events/ serves --host-events

The keeper starts in a bare interpreter, so it and what it imports use the standard library alone.
"""
