"""Counters that events compete for, and the x86 way of handing them out."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from perffs.abi.attr import Attr
from perffs.abi.syntax import parse_format
from perffs.config.pmus import CountersSpec
from perffs.errors import invalid
from perffs.kernel.driver import OFF, Event, Platform
from perffs.pmu.base import DeviceFile, Driver
from perffs.text import U64
from perffs.world.task import Cpu

FIXED = 32  # the bit of fixed counter 0


class Need(NamedTuple):
    """The counters that an event may use, as bits."""

    allowed: int
    pair: bool = False  # it takes an even general counter and the next one


NO_COUNTER = Need(0)  # for a topdown metric, which is read along with its leader


def counter_name(index: int) -> str:
    return f"fixed{index - FIXED}" if index >= FIXED else str(index)


@lru_cache(maxsize=4096)
def assign(needs: tuple[Need, ...]) -> tuple[str, ...] | None:
    """perf_assign_events: the most constrained first; a fixed counter, else the lowest free."""
    used, names = 0, [""] * len(needs)
    for at in sorted(range(len(needs)), key=lambda at: needs[at].allowed.bit_count()):
        allowed, pair = needs[at]
        if needs[at] == NO_COUNTER:
            names[at] = "metrics"
            continue
        for index in (*range(FIXED, allowed.bit_length()), *range(FIXED)):
            wanted = (3 if pair and index < FIXED else 1) << index
            if allowed >> index & 1 and not used & wanted:
                used |= wanted
                names[at] = counter_name(index) + (f"+{index + 1}" if wanted >> index > 1 else "")
                break
        else:
            return None
    return tuple(names)


class CounterPmu(Driver):
    """A PMU whose events each need a counter. An event's `hw` is its Need."""

    spec: CountersSpec

    def __init__(self, spec: CountersSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self.general = (1 << spec.counters) - 1
        self._placed: dict[Cpu, list[Event]] = {}
        fields = [parse_format(text) for text in spec.format.values()]
        # The kernel drops the config bits that mean nothing to the hardware.
        self.config_mask = (
            sum({1 << b for f in fields if f.word == "config" for b in f.bits}) or U64
        )
        for constraint in spec.constraints:
            if constraint.fixed is not None and constraint.fixed >= spec.fixed_counters:
                raise invalid(f"a constraint names fixed counter {constraint.fixed}, past the last")

    def pairs(self) -> int:
        """The general counters at which a pair can start."""
        return 0x55555555 & self.general >> 1

    def code(self, attr: Attr) -> int:
        """The raw config that the hardware is given."""
        return attr.config & self.config_mask

    def need(self, event: Event) -> Need:
        """By the first constraint that matches."""
        code, allowed, pair = self.code(event.attr), self.general, False
        for constraint in self.spec.constraints:
            if any(code & constraint.mask in codes for codes in constraint.codes):
                if constraint.leader is not None:
                    self._check_metric(event, constraint.leader)
                    return NO_COUNTER
                if constraint.general is not None:
                    allowed &= sum(1 << index for index in set(constraint.general))
                if pair := constraint.pair:
                    allowed &= self.pairs()
                if constraint.fixed is not None:
                    allowed |= 1 << FIXED + constraint.fixed
                break
        if not allowed:
            raise invalid(f"{self.name} has no counter that can count config {code:#x}")
        return Need(allowed, pair)

    def _check_metric(self, event: Event, code: int) -> None:
        leader = event.leader
        if leader.pmu is not self or self.code(leader.attr) != code:
            raise invalid(f"a topdown metric needs a group led by {self.name}/config={code:#x}/")
        if event.attr.sample_period or leader.attr.sample_period:
            raise invalid("neither a topdown metric nor its leader can sample")

    def check_group(self, event: Event) -> None:
        """The group must fit an empty PMU. Disabled siblings do not count."""
        others = [] if event.is_leader else event.leader.group()
        members = [m for m in others if m.pmu is self and (m.is_leader or m.state > OFF)]
        if not self.fits([*members, event]):
            spec = self.spec
            fixed = f" and {spec.fixed_counters} fixed" if spec.fixed_counters else ""
            raise invalid(
                f"a group of these {len(members) + 1} events could never fit the"
                f" {spec.counters} general{fixed} counters of {self.name}"
            )

    def fits(self, events: Sequence[Event]) -> bool:
        return assign(tuple(event.hw for event in events)) is not None

    def add(self, events: Sequence[Event], cpu: Cpu) -> bool:
        wanted = [*self._placed.get(cpu, ()), *events]
        counters = assign(tuple([event.hw for event in wanted]))
        if counters is None:
            return False
        for event, counter in zip(wanted, counters, strict=True):
            event.counter = counter
        self._placed[cpu] = wanted
        return True

    def remove(self, event: Event, cpu: Cpu) -> None:
        self._placed[cpu].remove(event)
        event.counter = None

    def placed(self, cpu: Cpu) -> Sequence[Event]:
        return self._placed.get(cpu, ())

    def counting_cpus(self) -> list[Cpu]:
        return [cpu for cpu in self.world.online() if self.covers(cpu.index)]

    def _owners(self, cpu: Cpu) -> list[str]:
        owners = {
            name: event for event in self.placed(cpu) for name in str(event.counter).split("+")
        }
        indexes = (*range(self.spec.counters), *range(FIXED, FIXED + self.spec.fixed_counters))
        names = map(counter_name, indexes)
        return [f"cpu={cpu.index} counter={name} owner={owners.get(name, '-')}" for name in names]

    def files(self) -> dict[str, DeviceFile]:
        def owners() -> str:
            return "".join(
                f"{line}\n" for cpu in self.counting_cpus() for line in self._owners(cpu)
            )

        return {f"hw/{self.name}/counters": DeviceFile(owners)}

    def dump(self, cpu: Cpu) -> list[str]:
        shown = cpu in self.counting_cpus()
        return [f"perf: {self.name}: {line}" for line in self._owners(cpu)] if shown else []
