"""POWER nest PMUs: an event's config is the offset of a word in its chip's counter memory."""

import errno
from collections.abc import Callable, Mapping, Sequence

from perffs.abi.attr import Attr
from perffs.config.pmus import NestSpec
from perffs.core.event import ACTIVE, UNIT, Event
from perffs.core.pmu import DeviceFile, Pmu
from perffs.core.shared import Shared
from perffs.errors import PerfError, invalid
from perffs.pmu.nest_memory import NestMemory
from perffs.text import U32, U64, format_cpu_list, parse_int, parse_pairs, split_words
from perffs.world.task import Cpu, Task


class Binding:
    """An event's word, and its value when the count and the truth were last brought up."""

    def __init__(self, chip: int, offset: int) -> None:
        self.chip = chip
        self.offset = offset
        self.baseline = self.truth_baseline = 0


class NestPmu(Pmu):
    spec: NestSpec
    task_context = False
    unlimited = True
    self_counting = True

    def __init__(self, spec: NestSpec, shared: Shared) -> None:
        super().__init__(spec, shared)
        self.reads_matter = not spec.update_on_stop
        self.memory = NestMemory(self.world, spec.region_size)
        self.collectors = {cpu.socket: cpu for cpu in reversed(self.world.cpus)}

    def register(self, others: Sequence[Pmu]) -> None:
        self.shared.faults.check("register", self.name)
        # Every unit reads the same memory.
        self.memory = next((pmu.memory for pmu in others if isinstance(pmu, NestPmu)), self.memory)
        self.memory.add_unit(self.name, self.strings(), self.spec.default_rate)
        self.world.log(f"{self.name} performance monitor hardware support registered")

    def source(self, attr: Attr) -> str:
        return self.memory.source(attr.config & U32)

    def event_init(self, event: Event) -> None:
        attr = event.attr
        self.require_own_type(attr)
        if attr.sample_period:
            raise invalid(f"{self.name} has no interrupt, so it cannot sample")
        if excludes := attr.excludes():
            raise invalid(f"{self.name} counts for a whole chip, so it cannot honour {excludes[0]}")
        if event.cpu < 0:
            raise invalid(f"{self.name} counts for a chip; give cpu= from its cpumask, and no pid")
        offset = attr.config & U32
        self.memory.check_offset(offset)
        chip = self.world.cpus[event.cpu].socket
        if chip >= self.memory.chips:
            raise PerfError(errno.ENODEV, f"chip {chip} has no counter memory")
        event.source, event.hw = self.source(attr), Binding(chip, offset)

    def rate(self, event: Event, task: Task) -> int:
        return 0

    def add(self, events: Sequence[Event], cpu: Cpu) -> bool:
        for event in events:
            hw = event.hw
            hw.baseline = hw.truth_baseline = self.memory.word(hw.chip, hw.offset, cpu.time.ns)
        return True

    def remove(self, event: Event, cpu: Cpu) -> None:
        self.update(event, commit=self.spec.update_on_stop)

    def update(self, event: Event, *, commit: bool) -> None:
        if event.state is ACTIVE:
            hw = event.hw
            word = self.memory.word(hw.chip, hw.offset, event.clock.ns)
            event.truth += (word - hw.truth_baseline & U64) * UNIT
            hw.truth_baseline = word
            if commit:
                event.count += (word - hw.baseline & U64) * UNIT
                hw.baseline = word

    def hotplug(self, cpu: Cpu) -> tuple[Cpu, Cpu] | None:
        """The 2015 rules: the next higher CPU takes over, and a lower one takes the role back."""
        old = self.collectors.pop(cpu.socket, None)
        online = [other for other in self.world.online() if other.socket == cpu.socket]
        new = old
        if old is None or (cpu.online and online[:2] == [cpu, old]):
            new = cpu if cpu.online else None
        elif old is cpu:
            higher = [other for other in online if other.index > cpu.index]
            new = next(iter(higher or online), None)
        if new:
            self.collectors[cpu.socket] = new
        return (old, new) if old and new and old is not new else None

    def cpu_files(self) -> Mapping[str, Callable[[], str]]:
        return {"cpumask": lambda: format_cpu_list(cpu.index for cpu in self.collectors.values())}

    def _set_word(self, line: str) -> None:
        pairs = parse_pairs(split_words(line), ("chip", "offset", "value"))
        if "offset" not in pairs or "value" not in pairs:
            raise invalid("needs an offset and a value, as in: chip=0 offset=0x118 value=1000")
        chip = parse_int(pairs.get("chip", "0"), "chip", high=self.memory.chips - 1)
        value = parse_int(pairs["value"], "value", low=-(2**63)) & U64
        self.memory.set_word(chip, parse_int(pairs["offset"], "offset"), value)

    def files(self) -> Mapping[str, DeviceFile]:
        def image(chip: int) -> DeviceFile:
            return DeviceFile(lambda: self.memory.image(chip))

        files = {f"hw/{self.name}/chip{chip}": image(chip) for chip in range(self.memory.chips)}
        return files | {f"hw/{self.name}/ctl/set": DeviceFile(store=self._set_word)}
