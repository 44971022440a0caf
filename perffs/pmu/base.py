"""What all drivers share: settings from a [[pmu]] table, rates, and their files in the tree."""

import errno
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.syntax import PmuStrings
from perffs.config.pmus import PmuSpec
from perffs.errors import PerfError
from perffs.kernel.driver import Event, Platform, Pmu, not_mine
from perffs.text import NS_PER_MS, parse_int
from perffs.world.task import Cpu, Task
from perffs.world.workload import GUEST_KERNEL, GUEST_USER, KERNEL, USER, Modes


class DeviceFile(NamedTuple):
    """A file that a driver adds to the tree. Both functions run with every CPU up to date."""

    show: Callable[[], str | bytes] | None = None
    store: Callable[[str], None] | None = None


def unsupported(reason: str, rule: str) -> PerfError:
    return PerfError(errno.EOPNOTSUPP, reason, rule=rule)


class Driver(Pmu):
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

    def register(self, others: Sequence["Driver"]) -> None:
        """Join the machine, after these drivers. A refusal leaves this one out."""

    # Checks that many drivers make

    def require_own_type(self, attr: Attr) -> None:
        if attr.type != self.type:
            raise not_mine(f"{self.name} has type {self.type}, not {attr.type}")

    def refuse_branch_stack(self, attr: Attr) -> None:
        if attr.sample_type & c.SAMPLE_BRANCH_STACK:
            raise unsupported(f"branch stacks are not simulated on {self.name}", "has_branch_stack")

    # Rates

    def modes(self, attr: Attr) -> Modes:
        excluded = {
            USER: attr.exclude_user or attr.exclude_host,
            KERNEL: attr.exclude_kernel or attr.exclude_host,
            GUEST_USER: attr.exclude_user or attr.exclude_guest,
            GUEST_KERNEL: attr.exclude_kernel or attr.exclude_guest,
        }
        return tuple(mode for mode, out in excluded.items() if not out)

    def task_rate(self, event: Event, task: Task) -> int:
        """The task's rate for this event in all modes, in parts of ONE per second."""
        if task.idle:
            return 0
        rate = task.workload.rate(event.source)
        return self.world.rates.get(event.source, self.spec.default_rate) if rate is None else rate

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

    def cpu_files(self) -> Mapping[str, Callable[[], str]]:
        """`cpus` or `cpumask` in sysfs, without the newline."""
        return {}

    def files(self) -> Mapping[str, DeviceFile]:
        """Extra files, by their path from the root of the tree."""
        return {}

    def dump(self, cpu: Cpu) -> list[str]:
        """perf_event_print_debug: what sysrq-p logs."""
        return []
