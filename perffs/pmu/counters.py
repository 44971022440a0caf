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


def _indexes(bits: int) -> list[int]:
    return [index for index in range(bits.bit_length()) if bits >> index & 1]


class Need(NamedTuple):
    """The counters that an event may use, as bits."""

    allowed: int
    pair: bool = False  # it takes an even general counter and the next one

    def choices(self) -> list[int]:
        """The bits that it would occupy on each counter that it may use, fixed counters first."""
        fixed = [1 << index for index in _indexes(self.allowed) if index >= FIXED]
        width = 0b11 if self.pair else 0b1
        return fixed + [width << index for index in _indexes(self.allowed) if index < FIXED]


NO_COUNTER = Need(0)  # for a topdown metric, which is read along with its leader


def counter_name(index: int) -> str:
    return f"fixed{index - FIXED}" if index >= FIXED else str(index)


@lru_cache(maxsize=4096)
def assign(needs: tuple[Need, ...]) -> tuple[str, ...] | None:
    """perf_assign_events: the name of each event's counter, or None if they do not all fit.

    Events with the fewest choices go first. Each takes a fixed counter if it may, and otherwise
    the lowest free general one.
    """
    used, names = 0, [""] * len(needs)
    for position, need in sorted(enumerate(needs), key=lambda pair: pair[1].allowed.bit_count()):
        if need == NO_COUNTER:
            names[position] = "metrics"
            continue
        taken = next((bits for bits in need.choices() if not bits & used), None)
        if taken is None:
            return None
        used |= taken
        names[position] = "+".join(map(counter_name, _indexes(taken)))
    return tuple(names)


class CounterPmu(Driver):
    """A PMU whose events each need a counter."""

    spec: CountersSpec

    def __init__(self, spec: CountersSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self.general = (1 << spec.counters) - 1
        self._placed: dict[Cpu, list[Event[Need]]] = {}
        # x86_pmu_get_event_config drops the config bits that mean nothing to the hardware.
        fields = [parse_format(text) for text in spec.format.values()]
        known_bits = {bit for field in fields if field.word == "config" for bit in field.bits}
        self.config_mask = sum(1 << bit for bit in known_bits) or U64
        for constraint in spec.constraints:
            if constraint.fixed is not None and constraint.fixed >= spec.fixed_counters:
                raise invalid(f"a constraint names fixed counter {constraint.fixed}, past the last")

    def pairs(self) -> int:
        """The general counters at which a pair can start: the even ones that have a next."""
        return sum(1 << index for index in range(0, self.spec.counters - 1, 2))

    def code(self, attr: Attr) -> int:
        """The raw config that the hardware is given."""
        return attr.config & self.config_mask

    def need(self, event: Event[Need]) -> Need:
        """x86_get_event_constraints: the first constraint that matches decides."""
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
                    allowed |= 1 << (FIXED + constraint.fixed)
                break
        if not allowed:
            reason = f"{self.name} has no counter that can count config {code:#x}"
            raise invalid(reason, rule="validate_event")
        return Need(allowed, pair)

    def _check_metric(self, event: Event[Need], code: int) -> None:
        leader, rule = event.leader, "intel_pmu_hw_config"
        if leader.pmu is not self or self.code(leader.attr) != code:
            reason = f"a topdown metric needs a group led by {self.name}/config={code:#x}/"
            raise invalid(reason, rule=rule)
        if event.attr.sample_period or leader.attr.sample_period:
            raise invalid("neither a topdown metric nor its leader can sample", rule=rule)

    def check_group(self, event: Event[Need]) -> None:
        """validate_group: the group must fit an empty PMU. Disabled siblings do not count."""
        others = [] if event.is_leader else event.leader.group()
        members = [m for m in others if m.pmu is self and (m.is_leader or m.state > OFF)]
        if not self.fits([*members, event]):
            spec = self.spec
            fixed = f" and {spec.fixed_counters} fixed" if spec.fixed_counters else ""
            raise invalid(
                f"a group of these {len(members) + 1} events could never fit the"
                f" {spec.counters} general{fixed} counters of {self.name}",
                rule="validate_group",
            )

    def fits(self, events: Sequence[Event[Need]]) -> bool:
        return assign(tuple(event.hw for event in events)) is not None

    def add(self, events: Sequence[Event[Need]], cpu: Cpu) -> bool:
        """x86_schedule_events: events that are already placed may move to other counters."""
        wanted = [*self._placed.get(cpu, ()), *events]
        counters = assign(tuple([event.hw for event in wanted]))
        if counters is None:
            return False
        for event, counter in zip(wanted, counters, strict=True):
            event.counter = counter
        self._placed[cpu] = wanted
        return True

    def remove(self, event: Event[Need], cpu: Cpu) -> None:
        self._placed[cpu].remove(event)
        event.counter = None

    def placed(self, cpu: Cpu) -> Sequence[Event[Need]]:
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
