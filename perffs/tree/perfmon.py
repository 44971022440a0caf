"""perfmon/: IA-64's perfmonctl as files."""

import select
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple

from perffs import limits
from perffs.abi.words import set_bits
from perffs.errors import invalid, quoted, unknown
from perffs.perfmon.buffer import Buffer
from perffs.perfmon.commands import PLAIN_COMMANDS, Call, Request
from perffs.perfmon.context import Context, Flag, Signals
from perffs.perfmon.monitor import Monitor
from perffs.perfmon.registers import PMDS, Pmc
from perffs.text import (
    U64,
    format_cpu_list,
    key_values,
    parse_bits,
    parse_bool,
    parse_cpu_list,
    parse_int,
    parse_pairs,
    plain_number,
    split_words,
)
from perffs.tree.nodes import Content, Dir, File, Link, Node, Scope, Stream

_SIGNALS = ".signals"
_FLAGS = {name.lower(): int(flag) for name, flag in Flag.__members__.items()}
_CREATE_KEYS = ("pid", "caller", "entries", "pmds", "flags", "notify", "cpus", "allowed")


# Requests


def _words(text: str, keys: Collection[str]) -> tuple[list[str], dict[str, str]]:
    """A line's plain words, and its key=value pairs. A key by itself is a pair, as `notify` is."""
    alone, keyed = [], []
    for word in split_words(text):
        if "=" in word or word in keys:
            keyed.append(word)
        else:
            alone.append(word)
    return alone, parse_pairs(keyed, keys)


def _call(monitor: Monitor, pid: int, pairs: Mapping[str, str]) -> Call:
    caller = parse_int(pairs["caller"], "caller", high=limits.PID) if "caller" in pairs else None
    return Call(monitor, pid, caller)


def _pid(pairs: Mapping[str, str]) -> int:
    if "pid" not in pairs:
        raise invalid("needs pid=, the task that the call is aimed at")
    return parse_int(pairs["pid"], "pid", -(2**31), 2**31 - 1)


def _value(text: str, what: str) -> int:
    """A register's bits. As in C, -1000 is 1000 short of wrapping."""
    return parse_int(text, what, -(2**63)) & U64


def _mask(text: str, what: str) -> int:
    if "," in text:
        raise invalid(f"{what} is a mask, as 0x30 is for PMDs 4 and 5, not {quoted(text)}")
    return parse_int(text, what)


def _cpus(text: str) -> list[int]:
    """A CPU list such as 0-3, or a mask that starts with 0x or 0b."""
    if not text.lower().startswith(("0x", "0b")):
        return parse_cpu_list(text, "cpus")
    return set_bits(parse_int(text, "cpus"))


def _create(monitor: Monitor, text: str) -> None:
    pairs = parse_pairs(split_words(text), _CREATE_KEYS, bare="pid")
    pid, notify = _pid(pairs), pairs.get("notify", "0")
    request = Request(
        flags=parse_bits(pairs.get("flags", ""), "flags", _FLAGS, "pfm_fl_"),
        entries=parse_int(pairs.get("entries", "0"), "entries"),
        pmds=_mask(pairs.get("pmds", "0"), "pmds"),
        notify=pid if notify == "self" else parse_int(notify, "notify"),
        cpus=_cpus(pairs.get("cpus", "")),
        allowed=_cpus(pairs["allowed"]) if "allowed" in pairs else None,
    )
    _call(monitor, pid, pairs).create(request)


def _command(monitor: Monitor, context: Context | None, text: str) -> None:
    """A line of a context's ctl or, with no context, of perfmon/ctl, where pid= names the task."""
    alone, pairs = _words(text, ("caller",) if context else ("pid", "caller"))
    name, *rest = alone or [""]
    if name != "read" and name not in PLAIN_COMMANDS:
        raise unknown("command", name, [*PLAIN_COMMANDS, "read"])
    if name == "read" and not rest:
        raise invalid("read needs the numbers of PMDs, as in: read 4 5")
    if name != "read" and rest:
        raise invalid(f"{name} takes no {quoted(rest[0])}; write one command a line")
    limits.check(len(rest), PMDS, "PMDs in one read")
    numbers = [parse_int(word, "a PMD's number") for word in rest]
    call = _call(monitor, context.task.tid if context else _pid(pairs), pairs)
    if name == "read":
        call.read(numbers)
    else:
        PLAIN_COMMANDS[name](call)


def _register(text: str, keys: Collection[str], example: str) -> tuple[int, int, dict[str, str]]:
    alone, pairs = _words(text, (*keys, "caller"))
    if len(alone) != 2:
        raise invalid(f"{quoted(text)} must be a register's number and value, as in: {example}")
    return parse_int(alone[0], "a register's number"), _value(alone[1], "its value"), pairs


class Entry(NamedTuple):
    monitor: Monitor
    context: Context


def _write_pmc(entry: Entry, text: str) -> None:
    number, value, pairs = _register(text, ("notify", "reset"), "4 0x1208 notify reset=0x20")
    notify = parse_bool(pairs.get("notify", "0"), "notify")
    pmc = Pmc(value, notify, _mask(pairs.get("reset", "0"), "reset"))
    _call(entry.monitor, entry.context.task.tid, pairs).write_pmc(number, pmc)


def _write_pmd(entry: Entry, text: str) -> None:
    number, value, pairs = _register(text, ("short", "long"), "4 -1000 short=-1000 long=-5000")
    short, long = (_value(pairs.get(key, "0"), key) for key in ("short", "long"))
    _call(entry.monitor, entry.context.task.tid, pairs).write_pmd(number, value, short, long)


# What the files show


def _signed(value: int) -> int:
    return value - 2**64 if value >= 2**63 else value


def _pmcs(context: Context) -> str:
    return "".join(
        f"{number} {pmc.value:#x} notify={pmc.notify:d} reset={pmc.companions:#x}\n"
        for number, pmc in sorted(context.registers.pmcs.items())
    )


def _pmds(context: Context) -> str:
    return "".join(
        f"{number} {_signed(pmd.value)} short={_signed(pmd.short)} long={_signed(pmd.long)}\n"
        for number, pmd in enumerate(context.registers.pmds)
        if number in context.registers.used
    )


def _last_read(context: Context) -> str:
    return "".join(f"{number} {_signed(value)}\n" for number, value in context.last_read)


def _samples(buffer: Buffer) -> str:
    lines = []
    for entry, values in buffer.valid_entries():
        recorded = zip(buffer.recorded, values, strict=True)
        lines.append(
            f"pid={entry.pid} cpu={entry.cpu} loaded={_signed(entry.last_loaded)}"
            f" stamp={entry.timestamp} ip={entry.ip:#x} overflowed={entry.overflowed:#x}"
            + "".join(f" pmd{number}={_signed(value)}" for number, value in recorded)
            + "\n"
        )
    return "".join(lines)


def _status(entry: Entry) -> str:
    monitor, context = entry
    buffer = context.buffer
    notified = context.notify if context.can_notify else None
    return key_values(
        {
            "enabled": int(context.enabled),
            "started": int(context.started),
            "frozen": int(context.frozen),
            "blocked": int(context in monitor.blocked),
            "restarting": int(context in monitor.restarting),
            "protected": int(context.protected),
            "overflowed": hex(context.overflowed),
            "flags": hex(context.flags),
            "cpus": format_cpu_list(context.cpus) or "-",
            "creator": context.creator.tid,
            "notify": notified.tid if notified else 0,
            "buffer": buffer.id if buffer else "-",
            "address": hex(context.address if buffer and buffer.mapped else 0),
            "entries": buffer.entries if buffer else 0,
            "count": buffer.count if buffer else 0,
        }
    )


def _sessions(monitor: Monitor) -> str:
    sessions = monitor.sessions
    counts = {"per_task": sessions.per_task, "system_wide": len(sessions.owners)}
    owners = {f"cpu{cpu}": task.tid for cpu, task in sorted(sessions.owners.items())}
    return key_values(counts | owners)


def _buffers(monitor: Monitor) -> str:
    return "".join(
        f"id={buffer.id} size={buffer.size} references={buffer.references}"
        f" mapped={buffer.mapped:d} queued={buffer.queued_on.tid if buffer.queued_on else 0}\n"
        for buffer in monitor.allocator.buffers.values()
    )


def _current(monitor: Monitor, show: Callable[[], Content]) -> Callable[[], Content]:
    """`show`, after the counters have been brought up to now."""

    def synced() -> Content:
        monitor.sync()
        return show()

    return synced


def _buffer_file(monitor: Monitor, buffer: Buffer) -> File:
    return File(_current(monitor, buffer.contents), sized=True, lasting=True)


class SignalReader:
    """An open `notify` file. It tells `consumed` of each read, for the journal."""

    def __init__(self, signals: Signals, consumed: Callable[[int], None]) -> None:
        self._signals = signals
        self._consumed = consumed

    def read(self, size: int) -> bytes:
        if taken := self._signals.take(size):
            self._consumed(len(taken))
        return taken

    def poll(self, waiter: Callable[[], None] | None) -> int:
        signals = self._signals
        if waiter:
            signals.waiters[self] = waiter
        readable = select.POLLIN if signals.unread else 0
        hung_up = select.POLLHUP if signals.closed else 0
        return readable | hung_up

    def close(self) -> None:
        self._signals.waiters.pop(self, None)


def _notify_path(context: Context) -> str:
    return f"perfmon/contexts/{context.task.tid}/notify"


def consume_signals(monitor: Monitor, path: str, length: int) -> str:
    """Replay a journal's read of a `notify` file. Returns the path that the journal notes."""
    pid = parse_int(path.removeprefix("perfmon/contexts/").removesuffix("/notify"), "the pid")
    context = monitor.contexts.get(monitor.world.task(pid))
    if context is None:
        raise invalid(f"task {pid} has no context")
    context.signals.take(length)
    return _notify_path(context)


# Directories


def _context_dir(entry: Entry, scope: Scope) -> Dir:
    monitor, context = entry
    files: dict[str, Node] = {
        "ctl": File(store=partial(_command, monitor, context)),
        "pmc": File(partial(_pmcs, context), partial(_write_pmc, entry)),
        "pmd": File(_current(monitor, partial(_pmds, context)), partial(_write_pmd, entry)),
        "read": File(partial(_last_read, context)),
        "status": File(_current(monitor, partial(_status, entry))),
        "error": File(lambda: scope.error, sized=True),
        "notify": Link(f"../../{_SIGNALS}/{context.task.tid}/notify"),
    }
    if context.buffer and context.creator is context.task:
        files["buffer"] = _buffer_file(monitor, context.buffer)
        files["samples"] = File(_current(monitor, partial(_samples, context.buffer)))
    return Dir(files, scope=scope)


def _signals_dir(entry: Entry, scope: Scope) -> Dir:
    stream = Stream(partial(SignalReader, entry.context.signals), _notify_path(entry.context))
    return Dir({"notify": stream}, scope=scope)


def perfmon_dir(monitor: Monitor, top: Scope) -> Dir:
    scopes: dict[Context, Scope] = {}

    def released(context: Context) -> None:
        if scope := scopes.pop(context, None):
            scope.gone = True

    monitor.on_release = released

    def finder(directory: Callable[[Entry, Scope], Dir]) -> Callable[[str], Dir | None]:
        def find(name: str) -> Dir | None:
            task = monitor.world.tasks.get(plain_number(name))
            context = monitor.contexts.get(task) if task else None
            if context is None:
                return None
            return directory(Entry(monitor, context), scopes.setdefault(context, Scope()))

        return find

    def mapped() -> dict[str, Buffer]:
        return {str(n): buffer for n, buffer in monitor.allocator.buffers.items() if buffer.mapped}

    def find_mapped(name: str) -> File | None:
        buffer = mapped().get(name)
        return _buffer_file(monitor, buffer) if buffer else None

    return Dir(
        {
            "create": File(store=partial(_create, monitor)),
            "ctl": File(store=partial(_command, monitor, None)),
            "error": File(lambda: top.error, sized=True),
            "sessions": File(partial(_sessions, monitor)),
            "buffers": File(partial(_buffers, monitor)),
            "contexts": Dir(
                names=lambda: map(str, sorted(task.tid for task in monitor.contexts)),
                find=finder(_context_dir),
                volatile=True,
            ),
            "mapped": Dir(names=mapped, find=find_mapped, volatile=True),
            # Where `notify` links lead. It lists as empty, so that no walk consumes a line.
            _SIGNALS: Dir(names=tuple, find=finder(_signals_dir), volatile=True),
        }
    )
