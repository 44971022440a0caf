"""What all drivers share: settings from a [[pmu]] table, rates, and their files in the tree."""

import errno
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.syntax import CONFIG_WORDS, PmuStrings, pmu_event
from perffs.config.pmus import PmuSpec
from perffs.errors import PerfError, invalid
from perffs.kernel.driver import Event, Platform, Pmu, not_mine
from perffs.text import NS_PER_MS, parse_int
from perffs.world.spawn import keyed_rates
from perffs.world.task import Cpu, Task
from perffs.world.workload import GUEST_KERNEL, GUEST_USER, KERNEL, USER, Modes


class DeviceFile(NamedTuple):
    """A file that a driver adds to the tree. Both functions run with every CPU up to date."""

    show: Callable[[], str | bytes] | None = None
    store: Callable[[str], None] | None = None


def unsupported(reason: str, rule: str) -> PerfError:
    return PerfError(errno.EOPNOTSUPP, reason, rule=rule)


def group_so_far(event: Event) -> list[Event]:
    """The members of the group that this event, which is being opened, is to join."""
    return [] if event.is_leader else event.leader.group()


def raw_source(name: str, attr: Attr) -> str:
    """The event as `name/config=0x1,config1=0x2/`, without the further words that are 0."""
    words = {word: getattr(attr, word) for word in CONFIG_WORDS}
    terms = [f"{word}={value:#x}" for word, value in words.items() if value or word == "config"]
    return f"{name}/{','.join(terms)}/"


@cache
def _modes(exclude_user: int, exclude_kernel: int, exclude_host: int, exclude_guest: int) -> Modes:
    excluded = {
        USER: exclude_user or exclude_host,
        KERNEL: exclude_kernel or exclude_host,
        GUEST_USER: exclude_user or exclude_guest,
        GUEST_KERNEL: exclude_kernel or exclude_guest,
    }
    return tuple(mode for mode, out in excluded.items() if not out)


class Driver(Pmu):
    feature: str | None = None  # of the releases that have this driver, if not all do
    has_rdpmc_file = False  # in sysfs, for `attr_rdpmc`

    def __init__(self, spec: PmuSpec, platform: Platform) -> None:
        assert spec.type is not None
        mux_interval = platform.world.tick
        if spec.mux_interval_ms:
            mux_interval = spec.mux_interval_ms * NS_PER_MS
        max_precise = parse_int(spec.caps.get("max_precise", "0"), "max_precise")
        super().__init__(spec.name, spec.type, mux_interval, max_precise)
        self.spec = spec
        self.platform = platform
        self.world = platform.world
        self.release = platform.release
        self._own_rates: dict[str, int] = {}  # from its table, by source

    def register(self, others: Sequence["Driver"]) -> None:
        """Join the machine, after these drivers. A refusal leaves this one out."""
        if self.feature and not self.release.has(self.feature):
            raise PerfError(errno.ENODEV, f"Linux {self.release.name} has no driver for it")

    # Checks that many drivers make

    def require_own_type(self, attr: Attr) -> None:
        if attr.type != self.type:
            raise not_mine(f"{self.name} has type {self.type}, not {attr.type}")

    def require_listed(self, attr: Attr, rule: str | None) -> None:
        """For hardware that has a register for each alias, and nothing else."""
        listed = self.strings().encoded()
        if all(attr.config != known.config for known in listed.values()):
            present = ", ".join(listed) or "none"
            raise invalid(f"{self.name} has no event {attr.config:#x}; it has {present}", rule=rule)

    def refuse_sampling(self, attr: Attr, rule: str | None) -> None:
        if attr.sample_period:
            raise invalid(f"{self.name} has no interrupt, so it cannot sample", rule=rule)

    def refuse_branch_stack(self, attr: Attr) -> None:
        if attr.sample_type & c.SAMPLE_BRANCH_STACK:
            raise unsupported(f"{self.name} has no branch stack", "has_branch_stack")

    # Rates

    def encode(self, spelling: str) -> Attr:
        """An event as its table writes it: a config, an alias or terms."""
        if spelling[:1].isdigit():
            return Attr(type=self.type, config=parse_int(spelling, "a config"))
        return pmu_event(self.name, spelling, self.strings())

    def load_rates(self) -> None:
        self._own_rates = keyed_rates(self.spec.rates, lambda key: self.source(self.encode(key)))

    def rate_is_overridden(self, key: str) -> bool:
        """Whether the machine gives this event of the table's `rates` another rate."""
        return self.lookup_rate(self.source(self.encode(key))) != self.spec.rates[key]

    def rate_keys(self, source: str) -> Sequence[str]:
        """The sources whose rate an event may take, the best first."""
        return (source,)

    def lookup_rate(self, source: str, task: Task | None = None) -> int:
        """In parts of ONE per second: the task's, else the machine's, else the PMU table's."""
        keys = self.rate_keys(source)
        tables: list[Callable[[str], int | None]] = [self.world.rates.get, self._own_rates.get]
        if task:
            tables.insert(0, task.workload.rate)
        for rate_of in tables:
            for key in keys:
                if (rate := rate_of(key)) is not None:
                    return rate
        return self.spec.default_rate

    def modes(self, attr: Attr) -> Modes:
        return _modes(attr.exclude_user, attr.exclude_kernel, attr.exclude_host, attr.exclude_guest)

    def task_rate(self, event: Event, task: Task) -> int:
        """The task's rate for this event in all modes, in parts of ONE per second."""
        return 0 if task.idle else self.lookup_rate(event.source, task)

    def rate(self, event: Event, task: Task) -> int:
        return self.task_rate(event, task) * task.workload.share(self.modes(event.attr))

    # Showing

    def strings(self) -> PmuStrings:
        """What a tool learns of it from sysfs."""
        spec = self.spec
        one_of_several = self.core and "cpus" in self.cpu_files()
        return PmuStrings(
            self.type, spec.format, spec.events, self.core, one_of_several, self.max_precise
        )

    def alias(self, attr: Attr) -> str | None:
        return self._aliases.get(raw_source(self.name, attr))

    @cached_property
    def _aliases(self) -> dict[str, str]:
        listed = self.strings().encoded()
        return {raw_source(self.name, attr): name for name, attr in reversed(listed.items())}

    def cpu_files(self) -> Mapping[str, Callable[[], str]]:
        """`cpus` or `cpumask` in sysfs, without the newline."""
        return {}

    def files(self) -> Mapping[str, DeviceFile]:
        """Extra files, by their path from the root of the tree."""
        return {}

    def dump(self, cpu: Cpu) -> list[str]:
        """perf_event_print_debug: what sysrq-p logs."""
        return []
