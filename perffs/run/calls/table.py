"""Every trapped call: the filter and the handlers both come from this table.

To trap another call, give its number in host/arch/, write a module with a function `traps`, and
list that here. Several modules may trap one call. Each handler then sees what any of their rules
traps, in the order of the list, until one gives an answer other than PASS.
"""

from collections import defaultdict

from perffs.run.calls import (
    control,
    debuggers,
    detour,
    dumpable,
    identity,
    namespaces,
    paths,
    task,
)
from perffs.run.calls.events import bpf, file, ioctl, passing, ring, wait
from perffs.run.calls.events import open as open_
from perffs.run.calls.trap import FilterOptions, Handler, Sleeps, Trap
from perffs.run.trap import seccomp

_MODULES = (
    paths,
    detour,  # before open_, whose rule it overrides
    debuggers,  # before task, which answers ptrace
    file,
    open_,
    control,
    ioctl,
    bpf,
    ring,
    wait,
    passing,
    dumpable,
    task,
    namespaces,
    identity,
)


def _traps(options: FilterOptions) -> list[Trap]:
    traps = [trap for module in _MODULES for trap in module.traps(options)]
    if not options.executed:
        return traps
    from perffs.run.calls import engine  # which is slow to load

    return engine.traps(options) + traps  # before all that change an event


def filter_for(options: FilterOptions) -> bytes:
    rules: dict[str, seccomp.Rule] = defaultdict(list)
    for trap in _traps(options):
        rules[trap.call] += trap.when
    return seccomp.assemble(rules)


def handlers_for(options: FilterOptions) -> dict[str, list[Handler]]:
    handlers = defaultdict(list)
    for trap in _traps(options):
        handlers[trap.call].append(trap.handler)
    return handlers


def sleeps_for(options: FilterOptions) -> dict[str, Sleeps]:
    """One module's word that a call can sleep outweighs another's silence."""
    traps = sorted(_traps(options), key=lambda trap: trap.sleeps is not Sleeps.NEVER)
    return {trap.call: trap.sleeps for trap in traps}
