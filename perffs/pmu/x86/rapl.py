"""RAPL: each socket's 32-bit energy registers, read in units of 2**-32 J."""

from collections.abc import Mapping

from perffs.abi.attr import Attr
from perffs.config.pmus import RaplSpec
from perffs.errors import invalid, unknown
from perffs.kernel.driver import Event, Platform
from perffs.pmu.base import DeviceFile
from perffs.pmu.device import Watch, WordPmu
from perffs.pmu.masks import Collectors
from perffs.text import NS_PER_S, ONE, U32, parse_int, parse_pairs, split_words

_RAM = 3


class RaplPmu(WordPmu):
    """The kernel's timer reads a register before it can wrap twice, so no tick is ever lost."""

    spec: RaplSpec
    feature = "driver.rapl"
    init_rule = "rapl_pmu_event_init"

    def __init__(self, spec: RaplSpec, platform: Platform) -> None:
        super().__init__(spec, platform)
        self.collectors = Collectors(self.world, spec.cpumask)
        self.sockets = max(cpu.socket for cpu in self.world.cpus) + 1
        self.domains = {name: attr.config for name, attr in self.strings().encoded().items()}
        self._added: dict[tuple[int, int], int] = {}  # ticks from ctl/set, by socket and domain

    def source(self, attr: Attr) -> str:
        if attr.config not in self.domains.values():
            present = ", ".join(self.domains) or "none"
            reason = f"{self.name} has no energy domain {attr.config:#x}; it has {present}"
            raise invalid(reason, rule=self.init_rule)
        return self._source(attr.config)

    def _source(self, domain: int) -> str:
        return f"{self.name}/config={domain:#x}/"

    def event_init(self, event: Event[Watch]) -> None:
        super().event_init(event)
        event.hw = Watch(self.world.cpus[event.cpu].socket, event.attr.config)

    def _shift(self, domain: int) -> int:
        """rapl_scale: how far a count of ticks is shifted to be in units of 2**-32 J."""
        unit = self.spec.ram_energy_unit if domain == _RAM else None
        return 32 - (self.spec.energy_unit if unit is None else unit)

    def _ticks(self, socket: int, domain: int, time: int) -> int:
        energy = self.lookup_rate(self._source(domain)) * time // (ONE * NS_PER_S)
        return (energy >> self._shift(domain)) + self._added.get((socket, domain), 0)

    def word(self, chip: int, address: int, time: int) -> int:
        return self._ticks(chip, address, time) << self._shift(address)

    def _registers(self) -> str:
        return "".join(
            f"socket={socket} event={name}"
            f" value={self._ticks(socket, domain, self.world.now) & U32:#x}\n"
            for socket in range(self.sockets)
            for name, domain in self.domains.items()
        )

    def _set(self, line: str) -> None:
        pairs = parse_pairs(split_words(line), ("socket", "event", "value"))
        if "event" not in pairs or "value" not in pairs:
            raise invalid("needs an event and a value, as in: socket=0 event=energy-pkg value=16")
        if pairs["event"] not in self.domains:
            raise unknown("event", pairs["event"], self.domains)
        key = (
            parse_int(pairs.get("socket", "0"), "socket", high=self.sockets - 1),
            self.domains[pairs["event"]],
        )
        value = parse_int(pairs["value"], "value", high=U32)
        # A register only ever rises, so a lower value is reached through a wrap.
        forward = (value - self._ticks(*key, self.world.now)) & U32
        self._added[key] = self._added.get(key, 0) + forward

    def files(self) -> Mapping[str, DeviceFile]:
        return {
            f"hw/{self.name}/registers": DeviceFile(self._registers),
            f"hw/{self.name}/ctl/set": DeviceFile(store=self._set),
        }
