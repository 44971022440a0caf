"""An s390 task's kernel stacks and registers, and what a sample taken there says."""

from collections.abc import Sequence
from typing import NamedTuple

from perffs import limits
from perffs.abi.arch import Arch
from perffs.errors import invalid, quoted
from perffs.text import U64, parse_int, parse_pairs, split_words
from perffs.world.symbols import SIE_EXIT, Symbols
from perffs.world.workload import GUEST_IPS, GUEST_KERNEL, GUEST_USER, KERNEL, Location

_FRAME_BYTES, _REGISTERS_BYTES, _STACK_BYTES = 160, 176, 16 * limits.KIB
_REGISTER_KEYS = ("r15", "ip", "guest_user", "guest_kernel", "async_stack", "thread_stack")


class Registers(NamedTuple):
    """Where the kernel was interrupted."""

    r15: int = 0
    ip: int | None = None  # None: where the task's stacks say
    guest_user: int | None = None  # the address in the guest's PSW, by the guest's mode
    guest_kernel: int | None = None
    async_stack: int = 0x10000
    thread_stack: int = 0x20000

    def __str__(self) -> str:
        return " ".join(
            f"{key}={value:#x}"
            for key, value in self._asdict().items()
            if key == "r15" or value != self._field_defaults[key]
        )


class Frame(NamedTuple):
    address: int
    back: int = 0
    ret: int = 0
    r15: int = 0  # of the register block that follows the frame

    def __str__(self) -> str:
        block = f" r15={self.r15:#x}" if self.r15 else ""
        return f"{self.address:#x} back={self.back:#x} ret={self.ret:#x}{block}"


Line = Registers | Frame


def parse_line(symbols: Symbols, line: str) -> Line:
    def address(text: str, what: str) -> int:
        name, plus, offset = text.partition("+")
        if name in symbols.kernel:
            return symbols.kernel[name].address + parse_int(offset if plus else "0", what) & U64
        return parse_int(text, what)

    first, *rest = words = split_words(line) or [""]
    if any("=" not in word for word in rest):
        raise invalid(f"{quoted(line)} must be r15=ADDR, or ADDR back=ADDR ret=ADDR [r15=ADDR]")
    if "=" not in first:
        pairs = parse_pairs(rest, ("back", "ret", "r15"))
        return Frame(parse_int(first, "a frame"), **{k: address(v, k) for k, v in pairs.items()})
    pairs = parse_pairs(words, _REGISTER_KEYS)
    if "guest_user" in pairs and "guest_kernel" in pairs:
        raise invalid("a guest is in one mode; give guest_user or guest_kernel")
    return Registers(**{key: address(text, key) for key, text in pairs.items()})


class Frames:
    """Memory that no line describes reads as zero. A later line replaces an earlier one."""

    def __init__(
        self, arch: Arch, symbols: Symbols, lines: Sequence[Line], earlier: "Frames | None" = None
    ) -> None:
        if arch.family != "s390":
            raise invalid(f"frames are the kernel stacks of s390, and this machine is {arch.name}")
        self.lines: tuple[Line, ...] = (*earlier.lines, *lines) if earlier else tuple(lines)
        limits.check(len(self.lines), limits.FRAMES, "frames")
        self._mask = arch.address_mask
        self._sie_exit = symbols.kernel[SIE_EXIT].address
        self._registers: Registers = earlier._registers if earlier else Registers()
        self._frames: dict[int, Frame] = earlier._frames.copy() if earlier else {}
        for line in lines:
            if isinstance(line, Registers):
                self._registers = line
            else:
                self._frames[line.address] = line

    def _at(self, address: int) -> Frame:
        return self._frames.get(address) or Frame(address)

    def callchain(self) -> tuple[int, ...]:
        """perf_callchain_kernel: neither the sampled address nor the first frame is recorded."""
        registers = self._registers
        chain: list[int] = []
        if registers.r15 and (pointer := self._at(registers.r15).back):
            for low in (registers.async_stack, registers.thread_stack):
                pointer = self._walk(pointer, low, low + _STACK_BYTES, chain)
        return tuple(chain)

    def _walk(self, pointer: int, low: int, high: int, chain: list[int]) -> int:
        """One stack. Returns the pointer that left it. `low` only rises, so this ends."""
        while low <= (pointer := pointer & self._mask) <= high - _FRAME_BYTES:
            frame = self._at(pointer)
            chain.append(frame.ret & self._mask)
            if frame.back & self._mask:
                low, pointer = pointer + 1, frame.back
                continue
            block = pointer + _FRAME_BYTES
            if block > high - _REGISTERS_BYTES:
                return block
            chain.append(frame.ret & self._mask)
            low, pointer = block, frame.r15
        return pointer

    def locate(self, ip: int) -> Location:
        """A kernel-mode sample. Exactly at sie_exit it is the guest's, by the block at r15."""
        registers = self._registers
        ip = ip if registers.ip is None else registers.ip
        if ip != self._sie_exit or not registers.r15:
            return Location(KERNEL, ip, self.callchain())
        if registers.guest_kernel is not None:
            return Location(GUEST_KERNEL, registers.guest_kernel)
        given = registers.guest_user
        return Location(GUEST_USER, GUEST_IPS[GUEST_USER] if given is None else given)
