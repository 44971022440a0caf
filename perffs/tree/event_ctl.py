"""events/NAME/ctl: each file turns a line into one ioctl."""

import struct
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.errors import invalid, quoted
from perffs.text import U32, encode, parse_bits, parse_bool, parse_int, parse_pairs, split_words
from perffs.tree.caller import TreeCaller
from perffs.tree.nodes import File, Node, Work
from perffs.tree.tree import Slot
from perffs.world.task import Cpu, Task


class Arguments(NamedTuple):
    caller: TreeCaller
    argument: int = 0  # a value, or the address of the caller's data


def _event_or_group(slot: Slot, text: str) -> Arguments:
    if text.lower() not in ("1", "group"):
        raise invalid(f"write 1, or group for the whole group, not {quoted(text)}")
    return Arguments(TreeCaller(slot.tree), 0 if text == "1" else c.IOC_FLAG_GROUP)


def _overflows(slot: Slot, text: str) -> Arguments:
    overflows = parse_int(text, "the number of overflows", high=2**31 - 1)
    return Arguments(TreeCaller(slot.tree), overflows)


def _period(slot: Slot, text: str) -> Arguments:
    return Arguments(TreeCaller(slot.tree, struct.pack("Q", parse_int(text, "period"))))


def _output(slot: Slot, text: str) -> Arguments:
    caller = TreeCaller(slot.tree)
    name = text if text in slot.tree.slots else " ".join(split_words(text))
    return Arguments(caller, -1 if name == "-1" else caller.fd_of(name, "output"))


def _paused(slot: Slot, text: str) -> Arguments:
    return Arguments(TreeCaller(slot.tree), parse_bool(text, "pause_output"))


def _filter(slot: Slot, text: str) -> Arguments:
    return Arguments(TreeCaller(slot.tree, encode(text) + b"\0"))


def _usual_caller(slot: Slot, cpu: Cpu) -> Task:
    """The event's own task, which makes the call when its turn comes, or else whoever runs."""
    own, status = slot.opened().task, slot.tree.kernel.cpu_status(cpu)
    return own if own and own in status.runnable else status.current


def _sideband(slot: Slot, text: str) -> Arguments:
    pairs = parse_pairs(split_words(text), ("pid", "flags", "caller", "cpu", "uid"))
    if "pid" not in pairs or "flags" not in pairs:
        raise invalid("needs a pid and flags, as in: pid=4242 flags=fork,namespaces,comm,mmap")
    pid = parse_int(pairs["pid"], "pid", -1, U32) & U32
    names = c.EMIT_BITS | {"all": sum(c.EMIT_BITS.values())}
    flags = parse_bits(pairs["flags"], "flags", names, "perf_event_emit_")
    if flags > U32:
        raise invalid(f"emit flags {flags:#x} does not fit in 32 bits")
    world, uid = slot.tree.world, 0
    cpu = world.online_cpu(parse_int(pairs["cpu"], "cpu")) if "cpu" in pairs else None
    if "caller" not in pairs:
        task = _usual_caller(slot, cpu or slot.opened().current_cpu)
    elif tid := parse_int(pairs["caller"], "caller"):
        task = world.live_task(tid)
        uid = task.uid
    else:
        task = (cpu or slot.opened().current_cpu).idle
    uid = parse_int(pairs.get("uid", str(uid)), "uid", high=U32 - 1)
    data = struct.pack("II", pid, flags)
    return Arguments(TreeCaller(slot.tree, data, uid=uid, task=task, cpu=cpu))


Parser = Callable[[Slot, str], Arguments]
_REQUESTS: dict[str, tuple[int, Parser]] = {
    "enable": (c.IOC_ENABLE, _event_or_group),
    "disable": (c.IOC_DISABLE, _event_or_group),
    "reset": (c.IOC_RESET, _event_or_group),
    "refresh": (c.IOC_REFRESH, _overflows),
    "period": (c.IOC_PERIOD, _period),
    "set_output": (c.IOC_SET_OUTPUT, _output),
    "pause_output": (c.IOC_PAUSE_OUTPUT, _paused),
    "filter": (c.IOC_SET_FILTER, _filter),
    "emit_sideband": (c.IOC_EMIT_SIDEBAND, _sideband),
}


def _file(request: int, parse: Parser, slot: Slot) -> Node:
    def wait(text: str) -> Work:
        if step := slot.tree.step:
            yield from step.before_ioctl(slot.opened(), request, parse(slot, text).argument)

    def store(text: str) -> None:
        file = slot.opened()
        caller, argument = parse(slot, text)
        file.ioctl(caller, request, argument)

    return File(store=store, before_store=wait)


def _straddle(slot: Slot) -> Node:
    def store(text: str) -> None:
        if text != "1":
            raise invalid(f"write 1, not {quoted(text)}")
        slot.opened().straddle(may_skip=not slot.name.startswith("@"))

    return File(store=store)


def _trace(slot: Slot) -> Node:
    def store(text: str) -> None:
        try:
            data = bytes.fromhex(text)
        except ValueError:
            raise invalid(f"write pairs of hex digits, not {quoted(text)}") from None
        slot.opened().feed_trace(data)

    return File(store=store)


FILES: dict[str, Callable[[Slot], Node]] = {
    **{name: partial(_file, *request) for name, request in _REQUESTS.items()},
    "straddle": _straddle,
    "trace": _trace,
}
