"""Keeping a task of the machine in step with each real thread.

    registry    which threads are tasks: forks, execs and exits; `follower` and `untraced` tell it
    thread      one of them; start reading here
    needs       what the events that see it want to know
    mappings    its address space
    meter       the CPU time that the host says it used
    sensors     the host's own events, which tell the rest; `sensing` keeps the one that it needs
    timeline    both together, as stretches for the kernel and records in between
    switches, faults, modes, locations, workload    the parts of a stretch
    alarms      stopping it at an overflow, so that the signal is on time; `tripwire` helps

Nothing here runs by itself. A thread is caught up with, or credited, whenever its counts or
records could be seen: at a trapped call, a ptrace stop, an alarm, or the ticker's next look.
"""
