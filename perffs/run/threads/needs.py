"""What the events that can see a thread want to know about it."""

from collections.abc import Sequence
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.abi.names import CLOCKS
from perffs.kernel import EventView

FAULTS = ("page-faults", "minor-faults", "major-faults")
_FINEST_NS, _COARSEST_NS = 250_000, 1_000_000


class Wants(NamedTuple):
    """What a sensor has to report. The default is nothing."""

    interval: int = 0  # of CPU time between two sightings, or 0 for none
    registers: bool = False
    stack_bytes: int = 0
    faults: bool = False  # each one, with its address
    switches: bool = False
    names: bool = False
    code: bool = False  # mappings
    data: bool = False

    @property
    def fills_fast(self) -> bool:
        """Whether its records are large, or come in bursts."""
        return bool(self.stack_bytes or self.faults or self.switches or self.data)


class Needs(NamedTuple):
    wants: Wants = Wants()
    build_ids: bool = False
    namespaces: bool = False
    modes: bool = False  # how much of its time it spends in the kernel
    faults: tuple[str, ...] = ()  # the sources that count its true faults
    fault_modes: bool = False  # which of those it takes in the kernel
    kernel_faults: bool = False  # and nothing else would do for some event
    signalling: tuple[EventView, ...] = ()  # events whose overflows someone waits for


def needs_of(events: Sequence[EventView], true_faults: Sequence[str], *, realtime: bool) -> Needs:
    """`true_faults` are the sources of faults that have no rate."""
    faults = [event for event in events if event.source in true_faults]
    # The host finds the overflows of the rest, with their locations: see host_events.
    samplers = [event for event in events if event.overflows_itself and event.source != "dummy"]
    timed = [event for event in samplers if event.source not in true_faults]
    sampling = [event.attr for event in samplers]
    by_mode = [one for one in events if one.source not in CLOCKS and not one.hosted]
    attrs = [event.attr for event in events if event.makes_records]

    intervals = [interval for event in timed if (interval := event.sample_interval) is not None]
    stacks = [one.sample_stack_user for one in sampling if one.sample_type & c.SAMPLE_STACK_USER]
    any_registers = c.SAMPLE_REGS_USER | c.SAMPLE_REGS_INTR
    wants = Wants(
        interval=max(_FINEST_NS, min([_COARSEST_NS, *intervals])) if samplers else 0,
        registers=any(attr.sample_type & any_registers for attr in sampling),
        stack_bytes=max(stacks, default=0),
        faults=any(event.overflows_itself for event in faults),
        switches=realtime and any(attr.context_switch for attr in attrs),
        names=any(attr.comm for attr in attrs),
        code=any(attr.mmap or attr.mmap2 for attr in attrs),
        data=any(attr.mmap_data for attr in attrs),
    )
    return Needs(
        wants,
        build_ids=any(attr.build_id for attr in attrs),
        namespaces=any(attr.namespaces for attr in attrs),
        modes=bool(samplers) or any(event.tells_modes_apart for event in by_mode),
        faults=tuple({event.source: None for event in faults}),
        fault_modes=any(event.tells_modes_apart for event in faults),
        kernel_faults=any(event.attr.exclude_user for event in faults),
        signalling=tuple(event for event in samplers if event.signals_overflows),
    )
