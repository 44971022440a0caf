"""What a sample says: where the task was, and the fields that the attr selects."""

from typing import Any

from perffs.abi import constants as c
from perffs.abi import readformat
from perffs.abi.constants import RecordType
from perffs.abi.records import MAX_RECORD
from perffs.core.event import Event
from perffs.core.output import sample_id
from perffs.core.sampler import Sampler
from perffs.core.shared import Shared
from perffs.text import U64
from perffs.world.task import Task
from perffs.world.workload import KERNEL, USER, Location

GOLDEN = 0x9E3779B97F4A7C15
MIX = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
_MAX_PLANS = 64
_MAX_REAL_TEMPLATES = 1024
_NOWHERE = Location(USER, 0)


def splitmix(key: int, index: int) -> int:
    """The hash behind every random choice."""
    x = key + index * GOLDEN & U64
    x = (x ^ x >> 30) * MIX[0] & U64
    x = (x ^ x >> 27) * MIX[1] & U64
    return x ^ x >> 31


def read_values(event: Event) -> dict[str, Any]:
    """What a sample or a READ record embeds: this copy's own totals."""
    read_format = event.attr.read_format
    group = event.group() if read_format & c.FORMAT_GROUP else [event]
    return readformat.to_fields(read_format, [one.reading(copies=False) for one in group])


class Plan:
    """The samples of one event in one task. They differ only in location, time and period."""

    def __init__(self, shared: Shared, sampler: Sampler, task: Task) -> None:
        self.shared = shared
        self.sampler = sampler
        self.event = event = sampler.event
        self.task = task
        self.choices = task.choices(sampler.modes)
        self.made_for = _identity(sampler, task)
        self.key = splitmix(splitmix(shared.seed, 1), event.id)
        # Otherwise each record has to be encoded afresh.
        self.templated = task.trail is None and not event.attr.sample_type & c.SAMPLE_READ
        self._templates: dict[int, bytes] = {}
        self._real_templates: dict[object, bytes] = {}
        locations = [_NOWHERE] if task.trail else self.choices.locations
        depths = [len(self._callchain(location)) for location in locations]
        self.min_size = len(self.encode(locations[depths.index(min(depths))], 0, 0))
        self.max_size = self.min_size + 8 * (max(depths) - min(depths))

    def _callchain(self, location: Location) -> list[int]:
        attr, room = self.event.attr, self.sampler.max_stack
        chain: list[int] = []
        if not attr.sample_type & c.SAMPLE_CALLCHAIN:
            return chain
        if location.mode == KERNEL and not attr.exclude_callchain_kernel:
            chain += [c.CONTEXT_KERNEL, *location.kernel_frames[:room]]
            room -= len(chain) - 1
        if location.user_frames and not attr.exclude_callchain_user:
            chain += [c.CONTEXT_USER, *location.user_frames[:room]]
        return chain

    def encode(self, location: Location, time: int, period: int) -> bytes:
        event, attr = self.event, self.event.attr
        fields = sample_id(event, self.task, self.task.cpu, time)
        fields.update(
            ip=location.ip,
            period=period,
            ips=self._callchain(location),
            data_src=c.MEM_NA,
            cgroup=self.shared.cgroup_ids.get(self.task.cgroup, 1),
            code_page_size=self.shared.world.machine.page_size,
        )
        fields.update(event.pmu.sample_fields(event))
        if attr.sample_type & c.SAMPLE_READ:
            fields["values"] = read_values(event)
        if registers := location.registers:
            masks = {"regs_user": attr.sample_regs_user, "regs_intr": attr.sample_regs_intr}
            for name, mask in masks.items():
                chosen = [registers.get(bit, 0) for bit in range(64) if mask >> bit & 1]
                fields[name] = {"abi": c.REGS_ABI_64, "regs": chosen}
        misc = location.mode | (c.MISC_EXACT_IP if attr.precise_ip and event.pmu.max_precise else 0)
        record = event.layout.encode(RecordType.SAMPLE, misc, fields, {})
        if location.stack and attr.sample_type & c.SAMPLE_STACK_USER:
            size = min(attr.sample_stack_user, MAX_RECORD - len(record) - 8)
            data = location.stack[:size]
            fields["stack_user"] = {"data": data.ljust(size, b"\0").hex(), "dyn_size": len(data)}
            record = event.layout.encode(RecordType.SAMPLE, misc, fields, {})
        return record

    def template(self, choice: int) -> bytes:
        if choice not in self._templates:
            self._templates[choice] = self.encode(self.choices.locations[choice], 0, 0)
        return self._templates[choice]

    def _real_template(self, location: Location) -> bytes:
        """A real task, too, is mostly found where it has been before."""
        place, known = location[:4], self._real_templates
        if place not in known:
            if len(known) >= _MAX_REAL_TEMPLATES:
                known.clear()
            known[place] = self.encode(location, 0, 0)
        return known[place]

    def record(self, index: int, time: int, period: int, runtime: int) -> tuple[bytes, int] | None:
        """The event's sample number `index`, and its time. None if its mode is excluded."""
        if trail := self.task.trail:
            location = trail.locate(runtime, self.sampler.modes)
            if location is None:
                return None
            time = time if location.time is None else location.time
            if location.registers or location.stack or self.event.attr.sample_type & c.SAMPLE_READ:
                return self.encode(location, time, period), time
            template = self._real_template(location)
        else:
            choice = self.choices.pick(splitmix(self.key, index))
            if not self.templated:
                return self.encode(self.choices.locations[choice], time, period), time
            template = self.template(choice)
        record, layout = bytearray(template), self.event.layout
        if layout.time_offset:
            layout.word.pack_into(record, layout.time_offset, time + self.event.time_offset & U64)
        if layout.period_offset:
            layout.word.pack_into(record, layout.period_offset, period)
        return bytes(record), time


def _identity(sampler: Sampler, task: Task) -> tuple[object, ...]:
    group = len(sampler.event.leader.siblings)
    return (
        task.choices(sampler.modes),
        task.cpu,
        task.pid,
        task.tid,
        task.cgroup,
        task.trail,
        group,
    )


def plan_for(shared: Shared, sampler: Sampler, task: Task) -> Plan:
    plan = sampler.plans.get(task)
    if plan is None or plan.made_for != _identity(sampler, task):
        if len(sampler.plans) >= _MAX_PLANS:
            sampler.plans.clear()
        plan = sampler.plans[task] = Plan(shared, sampler, task)
    return plan
