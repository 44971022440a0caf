"""The per-chip memory that POWER firmware keeps adding to."""

from collections.abc import Iterable

from perffs.abi.syntax import PmuStrings
from perffs.config.pmus import NestSpec
from perffs.errors import invalid
from perffs.kernel.driver import Event
from perffs.text import NS_PER_S, ONE, U32, U64
from perffs.world.world import World


class Engine:
    """Under IMC, a chip's firmware counts only while some event of the chip is open."""

    def __init__(self) -> None:
        self.users: set[Event] = set()
        self._ran = 0  # how long it had run when `users` last changed
        self._since = 0  # when that was

    def run_time(self, time: int) -> int:
        return self._ran + time - self._since if self.users else self._ran

    def hold(self, event: Event, now: int) -> None:
        self._ran, self._since = self.run_time(now), now
        self.users.add(event)

    def release(self, events: Iterable[Event], now: int) -> None:
        self._ran, self._since = self.run_time(now), now
        self.users.difference_update(events)


class NestMemory:
    """A word is a function of time. One that has no event name and no stated rate stays still."""

    def __init__(self, world: World, spec: NestSpec) -> None:
        self.world = world
        self.size = spec.region_size
        self.chips = min(spec.chips, max(cpu.socket for cpu in world.cpus) + 1)
        self.engines = [Engine() for _ in range(self.chips)]
        self._always_running = spec.rules != "imc"
        self._sources: dict[int, str] = {}
        self._default_rates: dict[int, int] = {}
        self._first_unit = ""
        self._added: dict[tuple[int, int], int] = {}

    def add_unit(self, name: str, strings: PmuStrings, default_rate: int) -> None:
        self._first_unit = self._first_unit or name
        for alias, attr in strings.encoded().items():
            offset = attr.config & U32
            self._sources.setdefault(offset, f"{name}/{alias}/")
            self._default_rates.setdefault(offset, default_rate)

    def set_default_rate(self, offset: int, rate: int) -> None:
        self._default_rates[offset] = rate

    def source(self, offset: int) -> str:
        return self._sources.get(offset) or f"{self._first_unit}/config={offset:#x}/"

    def check_offset(self, offset: int) -> None:
        if offset % 8 or offset + 8 > self.size:
            raise invalid(
                f"offset {offset:#x} is not an aligned 64-bit word"
                f" within the {self.size:#x} bytes of counter memory",
                rule="nest_imc_event_init",
            )

    def word(self, chip: int, offset: int, time: int) -> int:
        rate = self.world.rates.get(self.source(offset), self._default_rates.get(offset, 0))
        time = time if self._always_running else self.engines[chip].run_time(time)
        counted = rate * time // (ONE * NS_PER_S)
        return (counted + self._added.get((chip, offset), 0)) & U64

    def set_word(self, chip: int, offset: int, value: int) -> None:
        self.check_offset(offset)
        change = value - self.word(chip, offset, self.world.now)
        self._added[chip, offset] = self._added.get((chip, offset), 0) + change

    def image(self, chip: int) -> bytes:
        """Words are big-endian, whatever the host is."""
        prefix = f"{self._first_unit}/config="
        keys = [key for key in self.world.rates if key.startswith(prefix)]
        stated = [int(key.removeprefix(prefix).removesuffix("/"), 16) for key in keys]
        memory = bytearray(self.size)
        for offset in {*self._default_rates, *stated, *(offset for _, offset in self._added)}:
            if offset % 8 == 0 and offset + 8 <= self.size:
                memory[offset : offset + 8] = self.word(chip, offset, self.world.now).to_bytes(8)
        return bytes(memory)
