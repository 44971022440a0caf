"""What one program's filter depends on."""

from typing import NamedTuple

from perffs.run.trap import seccomp


class FilterOptions(NamedTuple):
    first_fd: int  # events get descriptors from this number up
    traced: bool = True  # whether the host lets us trace the program
    detour: bool = False  # an outer filter refuses perf_event_open; see calls/detour.py
    overlay: bool = False  # there is no mount namespace; see calls/paths.py
    executed: bool = False  # programs run under the instruction engine
    own_release: bool = False  # uname reports the simulated release
    own_cgroups: bool = False  # simulated tasks are in cgroups, which need directories

    def if_event(self, argument: int) -> seccomp.Rule:
        """A filter cannot tell what a descriptor is, so it goes by the number."""
        return seccomp.if_at_least(argument, self.first_fd)
