"""POWER nest PMUs: an event's config is the offset of a word in its chip's counter memory."""

import errno
from collections.abc import Mapping, Sequence

from perffs import limits
from perffs.abi.attr import Attr
from perffs.config.pmus import NestSpec
from perffs.errors import PerfError, invalid
from perffs.kernel.driver import Event, Platform
from perffs.pmu.base import DeviceFile, Driver
from perffs.pmu.device import Watch, WordPmu
from perffs.pmu.masks import Collectors
from perffs.pmu.power.nest_memory import NestMemory
from perffs.text import U32, U64, parse_int, parse_pairs, split_words
from perffs.world.task import Cpu

_MAX_UNITS_2015 = 32
_SHARED_SETTINGS = ("rules", "region_size", "chips")


def _next_higher(collector: Cpu, changed: Cpu, online: Sequence[Cpu]) -> Cpu:
    """The rule of 2015: when the collector leaves, the next higher CPU takes over.

    A CPU that comes back takes the role again if it and the collector are the chip's lowest two.
    """
    if collector.online:
        return changed if list(online[:2]) == [changed, collector] else collector
    return next((cpu for cpu in online if cpu.index > collector.index), online[0])


def _highest(collector: Cpu, changed: Cpu, online: Sequence[Cpu]) -> Cpu:
    """ppc_nest_imc_cpu_offline: the highest CPU takes over, or the lowest if that one left."""
    if collector.online:
        return collector
    return online[-1] if online[-1].index > collector.index else online[0]


class NestPmu(WordPmu):
    spec: NestSpec
    domain = "chip"
    init_rule = "nest_imc_event_init"

    def __init__(self, spec: NestSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self.imc = spec.rules == "imc"
        self._check_settings()
        self.update_on_stop = spec.update_on_stop
        self.reads_matter = not spec.update_on_stop
        self.memory = NestMemory(self.world, spec)
        self.collectors = Collectors(
            self.world, spec.cpumask, _highest if self.imc else _next_higher
        )

    def _check_settings(self) -> None:
        spec = self.spec
        limits.check(
            spec.region_size, limits.NEST_REGION_BYTES, "bytes of region_size", errno.EINVAL
        )
        if self.imc and not spec.update_on_stop:
            raise invalid('update_on_stop = false is a defect of rules = "2015" only')
        first = next(other for other in self.world.machine.pmu if isinstance(other, NestSpec))
        for key in _SHARED_SETTINGS:
            if getattr(spec, key) != getattr(first, key):
                raise invalid(f"nest PMUs share one memory, so {key} must be as for {first.name}")

    def register(self, others: Sequence[Driver]) -> None:
        self.platform.faults.check("register", self.name)
        units = [pmu for pmu in others if isinstance(pmu, NestPmu)]
        if not self.imc:
            limits.check(len(units) + 1, _MAX_UNITS_2015, "nest PMUs", errno.EINVAL)
        if units:
            self.memory = units[0].memory
        self.memory.add_unit(self.name, self.strings(), self.spec.default_rate)
        self.load_rates()  # again, since only now do its words have their names
        for key, rate in self.spec.rates.items():
            self.memory.set_default_rate(self.encode(key).config & U32, rate)
        self.world.log(f"{self.name} performance monitor hardware support registered")

    def source(self, attr: Attr) -> str:
        return self.memory.source(attr.config & U32)

    def event_init(self, event: Event[Watch]) -> None:
        """Unlike an uncore event, it stays on the CPU that it was opened on."""
        attr = event.attr
        self.require_own_type(attr)
        self.refuse_sampling(attr, self.init_rule)
        if not self.imc:
            self.refuse_excludes(attr)
        self.require_cpu(event)
        offset = attr.config & U32
        self.memory.check_offset(offset)
        chip = self.world.cpus[event.cpu].socket
        if chip >= self.memory.chips:
            raise PerfError(errno.ENODEV, f"chip {chip} has no counter memory", rule=self.init_rule)
        if self.imc:
            if not self.memory.engines[chip].users:
                self.platform.faults.check("engine", self.name)
            self.refuse_excludes(attr)
        event.source, event.hw = self.source(attr), Watch(chip, offset)

    def opened(self, event: Event[Watch]) -> None:
        self.memory.engines[event.hw.chip].hold(event, self.world.now)

    def closed(self, event: Event[Watch]) -> None:
        """nest_imc_counters_release."""
        self.memory.engines[event.hw.chip].release([event], self.world.now)

    def word(self, chip: int, address: int, time: int) -> int:
        return self.memory.word(chip, address, time)

    def hotplug(self, cpu: Cpu) -> tuple[Cpu, Cpu] | None:
        """When a chip's last CPU goes, its engine stops."""
        chip_is_offline = all(other.socket != cpu.socket for other in self.world.online())
        if chip_is_offline and cpu.socket < self.memory.chips:
            engine = self.memory.engines[cpu.socket]
            engine.release(list(engine.users), self.world.now)
        return super().hotplug(cpu)

    def _set_word(self, line: str) -> None:
        pairs = parse_pairs(split_words(line), ("chip", "offset", "value"))
        if "offset" not in pairs or "value" not in pairs:
            raise invalid("needs an offset and a value, as in: chip=0 offset=0x118 value=1000")
        chip = parse_int(pairs.get("chip", "0"), "chip", high=self.memory.chips - 1)
        value = parse_int(pairs["value"], "value", low=-(2**63)) & U64
        self.memory.set_word(chip, parse_int(pairs["offset"], "offset"), value)

    def _engines(self) -> str:
        return "".join(
            f"chip={chip} running={int(bool(engine.users))} events={len(engine.users)}\n"
            for chip, engine in enumerate(self.memory.engines)
        )

    def files(self) -> Mapping[str, DeviceFile]:
        def image(chip: int) -> DeviceFile:
            return DeviceFile(lambda: self.memory.image(chip))

        files = {f"chip{chip}": image(chip) for chip in range(self.memory.chips)}
        files["ctl/set"] = DeviceFile(store=self._set_word)
        if self.imc:
            files["engines"] = DeviceFile(self._engines)
        return {f"hw/{self.name}/{name}": file for name, file in files.items()}
