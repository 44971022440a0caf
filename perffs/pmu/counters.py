"""A PMU whose events compete for counters, under the constraints of its machine file."""

from collections.abc import Sequence

from perffs.abi.attr import Attr
from perffs.abi.syntax import parse_format
from perffs.config.pmus import Constraint, CountersSpec
from perffs.errors import invalid
from perffs.kernel.driver import OFF, Event, Platform
from perffs.pmu.assignment import (
    FIXED,
    METRICS,
    Need,
    Setting,
    assign,
    contested_setting,
    counter_name,
)
from perffs.pmu.base import DeviceFile, Driver, group_so_far
from perffs.text import U64
from perffs.world.task import Cpu


class CounterPmu(Driver):
    spec: CountersSpec
    # The functions in Linux that refuse an event which no counter can take, and a group.
    event_rule: str | None = None
    group_rule = "validate_group"

    def __init__(self, spec: CountersSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self.general = (1 << spec.counters) - 1
        self.num_counters = spec.counters + spec.fixed_counters
        self._placed: dict[Cpu, list[Event[Need]]] = {}
        # x86_pmu_get_event_config drops the config bits that mean nothing to the hardware.
        fields = [parse_format(text) for text in spec.format.values()]
        known_bits = {bit for field in fields if field.word == "config" for bit in field.bits}
        self.config_mask = sum(1 << bit for bit in known_bits) or U64

    def pairs(self) -> int:
        """The general counters at which a pair can start: the even ones that have a next."""
        return sum(1 << index for index in range(0, self.spec.counters - 1, 2))

    def code(self, attr: Attr) -> int:
        """The raw config that the hardware is given."""
        return attr.config & self.config_mask

    def constrained_code(self, attr: Attr) -> int:
        """The config by which an event's constraints are found."""
        return self.code(attr)

    def need(self, event: Event[Need]) -> Need:
        return self.need_of(self.constrained_code(event.attr), event)

    def _constraints_of(self, code: int, precise_ip: int) -> dict[int, Constraint]:
        """x86_get_event_constraints: the first that matches, after any that only narrow it.

        Each is under its index in the machine file.
        """
        found = {}
        for index, constraint in enumerate(self.spec.constraints):
            if constraint.selects(code, precise_ip):
                found[index] = constraint
                if constraint.leader is not None or not constraint.narrows:
                    break
        return found

    def need_of(self, code: int, event: Event[Need]) -> Need:
        within = ~0  # every counter
        need = Need(self.general)
        for constraint in self._constraints_of(code, event.attr.precise_ip).values():
            if constraint.leader is not None:
                self._check_metric(event, constraint.leader)
                umask = code >> 8
                need = Need(1 << (METRICS + umask % 16))
            elif constraint.narrows:
                within &= self._counters_of(constraint)
            else:
                need = Need(self._counters_of(constraint), constraint.pair)
        return Need(need.allowed & within, need.pair, self._settings(code, event.attr))

    def _counters_of(self, constraint: Constraint) -> int:
        allowed = self.general
        if constraint.general is not None:
            allowed &= sum(1 << index for index in set(constraint.general))
        if constraint.pair:
            allowed &= self.pairs()
        if constraint.fixed is not None:
            allowed |= 1 << (FIXED + constraint.fixed)
        return allowed

    def config1(self, attr: Attr) -> int:
        """What the event puts in an extra register."""
        return attr.config1

    def _settings(self, code: int, attr: Attr) -> tuple[Setting, ...]:
        return tuple(
            Setting(tuple(extra.registers), self.config1(attr) & extra.bits)
            for extra in self.spec.extra_registers
            if extra.selects(code, attr.precise_ip)
        )

    def require_a_counter(self, event: Event[Need]) -> None:
        if event.hw.allowed:
            return
        attr = event.attr
        reason = f"{self.name} has no counter that can count config {self.code(attr):#x}"
        if attr.precise_ip:
            reason += f" with precise_ip={attr.precise_ip}"
        if applied := self._constraints_of(self.constrained_code(attr), attr.precise_ip):
            keys = " and ".join(f"constraints[{index}]" for index in applied)
            reason += f"; it has {self.spec.counters} general ones, and its machine file's {keys}"
            reason += " leave this event none" if len(applied) > 1 else " leaves this event none"
        raise invalid(reason, rule=self.event_rule)

    def needs_leader(self, event: Event[Need]) -> bool:
        return event.hw.is_metric

    def _check_metric(self, event: Event[Need], code: int) -> None:
        leader, rule = event.leader, "intel_pmu_hw_config"
        if leader.pmu is not self or self.code(leader.attr) != code:
            reason = f"a topdown metric needs a group led by {self.name}/config={code:#x}/"
            raise invalid(reason, rule=rule)
        if event.attr.sample_period or leader.attr.sample_period:
            raise invalid("neither a topdown metric nor its leader can sample", rule=rule)

    def check_group(self, event: Event[Need]) -> None:
        """The group must fit an empty PMU. As in collect_events, disabled siblings do not count."""
        others = group_so_far(event)
        members = [m for m in others if m.pmu is self and (m.is_leader or m.state > OFF)]
        if not self.fits([*members, event]):
            raise invalid(self.why_unfit([*members, event]), rule=self.group_rule)

    def why_unfit(self, members: Sequence[Event[Need]]) -> str:
        spec, needs = self.spec, [member.hw for member in members]
        if setting := contested_setting(needs):
            shared = " and ".join(setting.registers)
            return f"the events of this group need more different values than fit in {shared}"
        if needs[-1].is_metric and needs[-1] in needs[:-1]:
            return "a group can have each topdown metric only once"
        fixed = f" and {spec.fixed_counters} fixed" if spec.fixed_counters else ""
        return (
            f"a group of these {len(members)} events could never fit the"
            f" {spec.counters} general{fixed} counters of {self.name}"
        )

    def counters_for(self, events: Sequence[Event[Need]]) -> tuple[str, ...] | None:
        """The name of each event's counter on an empty PMU, or None if they do not fit."""
        return assign(tuple([event.hw for event in events]))

    def fits(self, events: Sequence[Event[Need]]) -> bool:
        return self.counters_for(events) is not None

    def add(self, events: Sequence[Event[Need]], cpu: Cpu) -> bool:
        """x86_schedule_events: events that are already placed may move to other counters."""
        wanted = [*self._placed.get(cpu, ()), *events]
        counters = self.counters_for(wanted)
        if counters is None:
            return False
        for index, event in enumerate(wanted):
            event.counter = counters[index]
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
