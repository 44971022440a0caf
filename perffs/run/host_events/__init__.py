"""--host-events: the host's tracepoints, breakpoints and probes, and BPF programs.

The program opens such an event in the simulated kernel like any other, so groups, shared rings,
inheritance, signals and simulated CPU numbers need nothing new. Only the hits come from the host:

    the program's event --- `Counterpart` --- one `Tap` on each thread that the event can see
                                                |
    Kernel.report_hits  <-----------------------+

A tap is an event of the host on one thread, with the period, filter and enabled state of the
program's. The host counts and overflows; the simulated kernel decides whether its event was on
the CPU at that moment, and writes the sample. A CPU-wide event is the sum of its taps, so it sees
the program's own processes and no others.

A BPF program on a simulated event needs overflows that really happen. Its tap is a clock of the
host with the equivalent period, and what the program lets through becomes the event's samples.

    requests      what a program's call asks of the host; start reading here
    counterpart   the host's half of one event
    taps, tap     those of one thread, and one of them
    privileges    all of it is done with the program's privileges, never the daemon's
    bpf           the little of bpf(2) that this takes
"""
