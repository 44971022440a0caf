"""What the PMUs outside the cores share: they count for a socket or a chip, whatever runs."""

from collections.abc import Callable, Mapping, Sequence

from perffs.abi.attr import Attr
from perffs.config.pmus import family_of
from perffs.errors import invalid
from perffs.kernel.driver import ACTIVE, UNIT, Event
from perffs.pmu.base import Driver, raw_source
from perffs.pmu.masks import Collectors
from perffs.text import ONE, U64
from perffs.world.task import Cpu, Task


class BoxPmu(Driver):
    """It may be one of several alike, whose events can be given one rate by their family's name."""

    def source(self, attr: Attr) -> str:
        return raw_source(self.name, attr)

    def rate_keys(self, source: str) -> Sequence[str]:
        return source, source.replace(self.name, family_of(self.name), 1)


class DevicePmu(BoxPmu):
    task_context = False
    collectors: Collectors
    domain = "socket"
    init_rule: str | None = None  # the name of its event_init in Linux
    overlooked_excludes: tuple[str, ...] = ()  # bits that are accepted, and change nothing

    def refuse_excludes(self, attr: Attr) -> None:
        if excludes := [bit for bit in attr.excludes() if bit not in self.overlooked_excludes]:
            whole = f"{self.name} counts for a whole {self.domain}"
            raise invalid(f"{whole}, so it cannot honour {excludes[0]}", rule="perf_try_init_event")

    def require_cpu(self, event: Event) -> None:
        if event.cpu < 0:
            remedy = "give cpu= from its cpumask, and no pid"
            raise invalid(f"{self.name} counts for a {self.domain}; {remedy}", rule=self.init_rule)

    def event_init(self, event: Event) -> None:
        """An event moves to the CPU of the cpumask that counts for the one it was opened on."""
        self.require_own_type(event.attr)
        if self.interrupts:  # if not, the kernel refuses, later and with another errno
            self.refuse_sampling(event.attr, self.init_rule)
        self.require_cpu(event)
        self.refuse_excludes(event.attr)
        event.source = self.source(event.attr)
        event.cpu = self.collectors.of(self.world.cpus[event.cpu]).index

    def rate(self, event: Event, task: Task) -> int:
        return self.lookup_rate(event.source) * ONE

    def hotplug(self, cpu: Cpu) -> tuple[Cpu, Cpu] | None:
        return self.collectors.hotplug(cpu)

    def cpu_files(self) -> Mapping[str, Callable[[], str]]:
        return {"cpumask": self.collectors.text}


class Watch:
    """The word that an event watches, and its values when the count and the truth last took it."""

    def __init__(self, chip: int, address: int) -> None:
        self.chip = chip
        self.address = address
        self.baseline = self.truth_baseline = 0


class WordPmu(DevicePmu):
    """Its hardware counts by itself, in words that never stop. An event adds up their changes."""

    unlimited = True
    self_counting = True
    update_on_stop = True

    def word(self, chip: int, address: int, time: int) -> int:
        raise NotImplementedError

    def rate(self, event: Event[Watch], task: Task) -> int:
        return 0

    def add(self, events: Sequence[Event[Watch]], cpu: Cpu) -> bool:
        for event in events:
            hw = event.hw
            hw.baseline = hw.truth_baseline = self.word(hw.chip, hw.address, cpu.time.ns)
        return True

    def remove(self, event: Event[Watch], cpu: Cpu) -> None:
        self.update(event, commit=self.update_on_stop)

    def update(self, event: Event[Watch], *, commit: bool) -> None:
        """imc_event_update, rapl_event_update. Differences are modulo 2**64."""
        if event.state is ACTIVE:
            hw = event.hw
            word = self.word(hw.chip, hw.address, event.tally.clock.ns)
            event.tally.truth += ((word - hw.truth_baseline) & U64) * UNIT
            hw.truth_baseline = word
            if commit:
                event.tally.count += ((word - hw.baseline) & U64) * UNIT
                hw.baseline = word
