"""Other tools that want the counters, without a process to run them in.

A pinned rival has CPU-wide pinned events, which come before every task's. A flexible rival measures
whatever someone else measures, as `perf stat` does around a program that counts for itself: it
joins a context when that gets its first hardware event, and so makes the context rotate. Like the
watchdog's, these events have no id and no descriptor.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.names import GENERIC
from perffs.errors import PerfError
from perffs.kernel.core import Core
from perffs.kernel.event import Event
from perffs.kernel.pmu import Pmu
from perffs.kernel.syscalls.open import Target, init_event
from perffs.world.observer import Observer
from perffs.world.task import Cpu, Task

# The first takes general counters. The others can also have the fixed ones.
_EVENTS = ("branches", "instructions", "cycles", "ref-cycles")


class Rival(NamedTuple):
    pinned: bool
    cpus: tuple[int, ...] | None = None  # for a pinned one. None: every CPU
    counters: int | None = None  # None: all that it can get


class _Shadow(NamedTuple):
    """A flexible rival's events in one context, and the events that they keep company."""

    events: list[Event]
    hosts: set[Event]


def has_counters(pmu: Pmu) -> bool:
    return pmu.core and pmu.num_counters > 0


class Rivals(Observer):
    def __init__(self, core: Core) -> None:
        self.rules: tuple[Rival, ...] = ()
        self._core = core
        self._pinned: dict[Cpu, list[Event]] = {}
        self._shadows: dict[tuple[Task | int, Pmu], _Shadow] = {}
        self._key_of: dict[Event, tuple[Task | int, Pmu]] = {}
        core.membership.before_install.append(self._meet)
        core.membership.after_free.append(self._leave)

    def set_rules(self, rules: Sequence[Rival], opened: Sequence[Event]) -> None:
        """`opened` are the events that are there already, without their inherited copies."""
        self._core.time.before_change_everywhere()
        for host in list(self._key_of):
            self._leave(host)
        self.rules = tuple(rules)
        for cpu in self._core.world.cpus:
            self.hotplugged(cpu)
        for event in opened:
            for copy in event.family():
                if not copy.detached:
                    self._meet(copy)

    def _candidates(self, pmu: Pmu, target: Target, **bits: int) -> Iterator[Event]:
        """One for each of _EVENTS that the PMU has. The caller's target is always sound."""
        for name in _EVENTS:
            kind, config = GENERIC[name]
            if pmu.extended_type:
                config |= pmu.type << c.PMU_TYPE_SHIFT
            with contextlib.suppress(PerfError):
                event = init_event(self._core, Attr(type=kind, config=config, **bits), target)
                event.name = "rival"
                yield event

    def _take(
        self, pmu: Pmu, target: Target, held: list[Event], rule: Rival, **bits: int
    ) -> list[Event]:
        """New events, as many as the rule wants and as fit beside those that are `held`."""
        taken: list[Event] = []
        while rule.counters is None or len(taken) < rule.counters:
            candidates = self._candidates(pmu, target, **bits)
            event = next((one for one in candidates if pmu.fits([*held, *taken, one])), None)
            if event is None:
                break
            taken.append(event)
        return taken

    def _remove(self, events: Sequence[Event]) -> None:
        for event in events:
            self._core.membership.detach(event)
            self._core.membership.free(event)

    # Pinned

    def hotplugged(self, cpu: Cpu) -> None:
        self._remove(self._pinned.pop(cpu, ()))
        rules = [rule for rule in self.rules if rule.pinned]
        for rule in rules:
            if cpu.online and (rule.cpus is None or cpu.index in rule.cpus):
                for pmu in filter(has_counters, self._core.pmus.values()):
                    if pmu.covers(cpu.index):
                        self._pin(rule, pmu, cpu)

    def _pin(self, rule: Rival, pmu: Pmu, cpu: Cpu) -> None:
        """It leaves their counters to the CPU's other pinned events, which were there first."""
        held = [one for one in pmu.placed(cpu) if one.leader.attr.pinned and not one.task]
        for event in self._take(pmu, Target(cpu.index), held, rule, pinned=1):
            self._core.membership.install(event, enabled=True, internal=True)
            self._pinned.setdefault(cpu, []).append(event)

    # Flexible

    def _meet(self, host: Event) -> None:
        """An event or an inherited copy is about to be installed. The rival's events go first."""
        rules = [rule for rule in self.rules if not rule.pinned]
        if not rules or not has_counters(host.pmu):
            return
        self._key_of[host] = key = (host.task or host.cpu, host.pmu)
        if key not in self._shadows:
            self._shadows[key] = _Shadow([], set())
            target = Target(-1, host.task) if host.task else Target(host.cpu)
            for rule in rules:
                for event in self._take(host.pmu, target, [], rule):
                    self._core.membership.install(event, enabled=True, internal=True)
                    self._shadows[key].events.append(event)
        self._shadows[key].hosts.add(host)

    def _leave(self, host: Event) -> None:
        if (key := self._key_of.pop(host, None)) is None:
            return
        shadow = self._shadows[key]
        shadow.hosts.remove(host)
        if not shadow.hosts:
            self._remove(self._shadows.pop(key).events)
