"""events/NAME/ctl: the ioctls."""

from collections.abc import Callable
from functools import partial

from perffs.abi import constants as c
from perffs.core.event import Caller, Event
from perffs.errors import invalid, quoted
from perffs.text import U32, parse_bits, parse_bool, parse_int, parse_pairs, split_words
from perffs.tree.kernel import Kernel, Slot
from perffs.tree.nodes import File, Node

Request = Callable[[Kernel, Event, str], None]


def _is_group(text: str) -> bool:
    if text.lower() not in ("1", "group"):
        raise invalid(f"write 1, or group for the whole group, not {quoted(text)}")
    return text != "1"


def _set_output(kernel: Kernel, event: Event, text: str) -> None:
    name = text if text in kernel.slots else " ".join(split_words(text))
    kernel.core.set_output(event, None if name == "-1" else kernel.slot(name, "output").opened())


def _emit_sideband(kernel: Kernel, event: Event, text: str) -> None:
    pairs = parse_pairs(split_words(text), ("pid", "flags", "caller", "cpu", "uid"))
    if "pid" not in pairs or "flags" not in pairs:
        raise invalid("needs a pid and flags, as in: pid=4242 flags=fork,namespaces,comm,mmap")
    tid = parse_int(pairs["pid"], "pid", -1, U32) & U32
    names = c.EMIT_BITS | {"all": sum(c.EMIT_BITS.values())}
    flags = parse_bits(pairs["flags"], "flags", names, "perf_event_emit_")
    world, core = kernel.world, kernel.core
    cpu = world.online_cpu(parse_int(pairs["cpu"], "cpu")) if "cpu" in pairs else None
    uid = 0
    if caller := parse_int(pairs.get("caller", "0"), "caller"):
        task = world.live_task(caller)
        uid = task.uid
    else:
        where = cpu or core.state.cpu_of(event)
        core.state.sync(where)
        task = where.idle if "caller" in pairs else where.current
        if event.task in where.queue and "caller" not in pairs:
            task = event.task or task  # it makes the call when its turn comes
    uid = parse_int(pairs.get("uid", str(uid)), "uid", high=U32 - 1)
    core.emit_sideband(event, tid, flags, Caller(uid, task), cpu or task.cpu)


_REQUESTS: dict[str, Request] = {
    "enable": lambda kernel, event, text: kernel.core.enable(event, group=_is_group(text)),
    "disable": lambda kernel, event, text: kernel.core.disable(event, group=_is_group(text)),
    "reset": lambda kernel, event, text: kernel.core.reset(event, group=_is_group(text)),
    "refresh": lambda kernel, event, text: kernel.core.refresh(
        event, parse_int(text, "the number of overflows", high=2**31 - 1)
    ),
    "period": lambda kernel, event, text: kernel.core.set_period(event, parse_int(text, "period")),
    "set_output": _set_output,
    "pause_output": lambda kernel, event, text: kernel.core.pause_output(
        event, parse_bool(text, "pause_output")
    ),
    "emit_sideband": _emit_sideband,
}


def _file(request: Request, slot: Slot) -> Node:
    return File(store=lambda text: request(slot.kernel, slot.opened(), text))


FILES = {name: partial(_file, request) for name, request in _REQUESTS.items()}
