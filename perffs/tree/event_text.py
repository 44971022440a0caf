"""The text of an event's `attr` and `status` files."""

from collections.abc import Mapping

from perffs.abi import constants as c
from perffs.abi.attr import BIT_FIELDS, WORDS
from perffs.core.explain import why_not_counting
from perffs.text import key_values
from perffs.tree.kernel import Slot

_HEX = ("config", "config1", "config2", "config3", "sample_type", "read_format")
_ALSO_HEX = ("branch_sample_type", "sample_regs_user", "sample_regs_intr")
_HIDDEN = ("flags", "reserved_1", "reserved_2", "reserved_3")


def _bit_names(mask: int, names: Mapping[str, int]) -> str:
    return ",".join(name for name, bit in names.items() if mask & bit) or "-"


def attr_text(slot: Slot) -> str:
    attr = slot.opened().attr
    unions = {
        "sample_period": "sample_freq" if attr.freq else "sample_period",
        "wakeup_events": "wakeup_watermark" if attr.watermark else "wakeup_events",
    }
    fields: dict[str, object] = {}
    for name in (*WORDS, *BIT_FIELDS):
        if name not in _HIDDEN:
            value = getattr(attr, name)
            fields[unions.get(name, name)] = hex(value) if name in _HEX + _ALSO_HEX else value
    fields["sample_type_names"] = _bit_names(attr.sample_type, c.SAMPLE_BITS)
    fields["read_format_names"] = _bit_names(attr.read_format, c.FORMAT_BITS)
    return key_values(fields)


def status_text(slot: Slot) -> str:
    event, core = slot.event, slot.kernel.core
    if event is None:
        return key_values({"state": "FREE", "why": "no event has been opened here"})
    core.state.sync_event(event)
    fields: dict[str, object] = {
        "state": event.state.name,
        "pmu": event.pmu.name,
        "counter": event.counter or "-",
        "pid": event.task.tid if event.task else -1,
        "cpu": event.cpu,
        "cgroup": event.cgroup or "-",
        "leader": event.leader,
        "copies": len(event.children),
    }
    if sampler := event.sampler:
        fields |= {"period": sampler.period, "throttled": int(sampler.throttled)}
        fields |= {"refresh": sampler.budget}
    ring = event.ring
    fields |= {
        "ring_size": ring.size if ring else 0,
        "head": ring.head if ring else 0,
        "tail": ring.tail if ring else 0,
        "lost": event.lost,
        "paused": int(bool(ring and ring.paused)),
        "why": why_not_counting(core.state, event) or "-",
    }
    return key_values(fields)
