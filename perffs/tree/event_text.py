"""The text of an event's `attr` and `status` files."""

from collections.abc import Mapping

from perffs.abi import constants as c
from perffs.abi.attr import BIT_FIELDS, WORDS
from perffs.text import key_values
from perffs.tree.tree import Slot
from perffs.world.workload import Measuring

_HEX = (
    *("config", "config1", "config2", "config3"),
    *("sample_type", "read_format", "branch_sample_type", "sample_regs_user", "sample_regs_intr"),
)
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
            fields[unions.get(name, name)] = hex(value) if name in _HEX else value
    fields["sample_type_names"] = _bit_names(attr.sample_type, c.SAMPLE_BITS)
    fields["read_format_names"] = _bit_names(attr.read_format, c.FORMAT_BITS)
    return key_values(fields)


def status_text(slot: Slot) -> str:
    file = slot.file
    if past := slot.past:
        place = {"pmu": past.pmu.name, "pid": past.tid, "cpu": past.cpu, "lost": past.lost}
        return key_values({"state": "CLOSED", **place, "why": "its program has closed it"})
    if file is None:
        return key_values({"state": "FREE", "why": "no event has been opened here"})
    status = file.status()
    fields: dict[str, object] = {
        "state": status.state,
        "pmu": file.pmu,
        "counter": status.counter or "-",
        "pid": file.task.tid if file.task else -1,
        "cpu": file.cpu,
        "cgroup": file.cgroup or "-",
        "leader": status.leader,
        "copies": status.copies,
    }
    if file.task and isinstance(file.task.workload, Measuring):
        fields["counts"] = file.task.workload.origin(file.source)
    if status.sampling:
        fields |= {name: int(value) for name, value in status.sampling._asdict().items()}
    fields |= {
        "ring_size": status.ring.size,
        "head": status.ring.head,
        "tail": status.ring.tail,
        "lost": status.lost,
        "paused": int(status.ring.paused),
        **file.aux_status(),
        "why": status.why or "-",
    }
    return key_values(fields)
