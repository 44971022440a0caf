"""Every trapped call: the filter and the handlers both come from this table.

To trap another call, give its number in host/arch/, write a module with a function `traps`, and
list that here. Several modules may trap one call. Each handler then sees what any of their rules
traps, in the order of the list, until one gives an answer other than PASS.
"""

from collections import defaultdict

from perffs.run.calls import file, ioctl, ring, task, wait
from perffs.run.calls import open as open_
from perffs.run.calls.trap import FilterOptions, Handler, Trap
from perffs.run.trap import seccomp

_MODULES = (
    file,
    open_,
    ioctl,
    ring,
    wait,
    task,
)


def _traps(options: FilterOptions) -> list[Trap]:
    return [trap for module in _MODULES for trap in module.traps(options)]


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
