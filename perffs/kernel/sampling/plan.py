"""What a sample says: where the task was, and the fields that the attr selects.

Encoding a sample is slow, but one event's samples in one task differ only in location, time and
period. So a `Plan` encodes each location once, as a template, and patches the other two in.
"""

from typing import Any

from perffs.abi import constants as c
from perffs.abi import readformat
from perffs.abi.constants import RecordType
from perffs.abi.records import MAX_RECORD
from perffs.config.machine import Machine
from perffs.kernel.event import Event
from perffs.kernel.ring.output import sample_id
from perffs.kernel.sampling import extras
from perffs.kernel.sampling.sampler import Sampler
from perffs.kernel.sampling.tracer import aux_sample
from perffs.text import U64
from perffs.world.activity import NO_DETAIL
from perffs.world.task import Task
from perffs.world.workload import KERNEL, USER, Choices, Location, splitmix

_MAX_PLANS = 64  # for one event
_MAX_SEEN_TEMPLATES = 1024
_BRANCH_WORDS = 3
_NOWHERE = Location(USER, 0)


def read_values(event: Event) -> dict[str, Any]:
    """perf_output_read: a sample or a READ record embeds this copy's own totals."""
    read_format = event.attr.read_format
    group = event.group() if read_format & c.FORMAT_GROUP else [event]
    return readformat.to_fields(read_format, [one.reading(copies=False) for one in group])


class Plans:
    """Makes plans, and reuses each for as long as all that went into it stays the same."""

    def __init__(self, seed: int, machine: Machine, cgroup_ids: dict[str, int]) -> None:
        self.key = splitmix(seed, 1)
        self.machine = machine
        self.cgroup_ids = cgroup_ids

    def of(self, sampler: Sampler, task: Task) -> "Plan":
        sites = task.workload.sites(sampler.modes)
        group_size = len(sampler.event.leader.siblings)
        made_for = (sites, task.cpu, task.pid, task.tid, task.cgroup, group_size)
        plan = sampler.plans.get(task)
        if plan is None or plan.made_for != made_for:
            if len(sampler.plans) >= _MAX_PLANS:
                sampler.plans.clear()
            plan = sampler.plans[task] = Plan(self, sampler, task, made_for)
        return plan


class Plan:
    """The samples of one event in one task."""

    def __init__(self, plans: Plans, sampler: Sampler, task: Task, made_for: object) -> None:
        self.event = event = sampler.event
        self.task = task
        self.made_for = made_for
        self.key = splitmix(plans.key, event.id)  # with a sample's number, picks its location
        self._plans = plans
        self._sampler = sampler
        sites = task.workload.sites(sampler.modes)
        self._detail = event.pmu.detail(event)
        if isinstance(sites, Choices) and self._detail != NO_DETAIL:
            sites = task.model.in_detail(sites, self._detail)
        self._sites = sites
        self._reads = bool(event.attr.sample_type & c.INSTANT_FIELDS)
        self._templates: dict[int, bytes] = {}  # by choice
        self._seen_templates: dict[object, bytes] = {}  # by location, where there are no choices
        # What a batch picks from. None if each sample has to be made by itself.
        self.choices = sites if isinstance(sites, Choices) and not self._reads else None
        locations = sites.locations if isinstance(sites, Choices) else [_NOWHERE]
        words = [self._variable_words(location) for location in locations]
        shortest = locations[words.index(min(words))]
        self.min_size = len(self._encode(shortest, 0, 0, with_trace=False))
        self.max_size = self.min_size + 8 * (max(words) - min(words))

    def _variable_words(self, location: Location) -> int:
        """The part of a sample's length that depends on its location."""
        attr = self.event.attr
        words = len(self._callchain(location)) + _BRANCH_WORDS * len(location.branches)
        if attr.sample_type & c.SAMPLE_REGS_USER:
            fields = extras.register_fields(self._plans.machine, attr, self.task, location)
            words += attr.sample_regs_user.bit_count() if fields["regs_user"] else 0
        return words

    def record(
        self, index: int, time: int, period: int, runtime: int, location: Location | None
    ) -> tuple[bytes, int] | None:
        """The event's sample number `index`, and its time. None if its mode is excluded."""
        if location:
            time = time if location.time is None else location.time
            return self._encode(location, time, period), time
        if isinstance(self._sites, Choices):
            choice = self._sites.pick(splitmix(self.key, index))
            if self._reads:
                return self._encode(self._sites.locations[choice], time, period), time
            return self._patched(self.template(choice), time, period), time
        location = self._sites.locate(runtime, self._sampler.modes)
        if location is None:
            return None
        self.event.history.not_seen = self._detail
        if location.time is not None:
            time = location.time
        return self.record_at(location, time, period), time

    def record_at(self, location: Location, time: int, period: int) -> bytes:
        if (
            self._reads
            or location.registers
            or location.stack
            or location.access
            or location.branches
        ):
            return self._encode(location, time, period)
        return self._patched(self._seen_template(location), time, period)

    # Templates

    def template(self, choice: int) -> bytes:
        assert self.choices is not None
        if choice not in self._templates:
            self._templates[choice] = self._encode(self.choices.locations[choice], 0, 0)
        return self._templates[choice]

    def _seen_template(self, location: Location) -> bytes:
        """A running program, too, is mostly found where it has been before."""
        place = (location.mode, location.ip, location.kernel_frames, location.user_frames)
        known = self._seen_templates
        if place not in known:
            if len(known) >= _MAX_SEEN_TEMPLATES:
                known.clear()
            known[place] = self._encode(location, 0, 0)
        return known[place]

    def _patched(self, template: bytes, time: int, period: int) -> bytes:
        record, layout = bytearray(template), self.event.layout
        if layout.time_offset:
            layout.word.pack_into(record, layout.time_offset, time + self.event.clock_offset & U64)
        if layout.period_offset:
            layout.word.pack_into(record, layout.period_offset, period)
        return bytes(record)

    # Encoding

    def _callchain(self, location: Location) -> list[int]:
        """get_perf_callchain: the context marks do not count toward the limit on frames."""
        attr, room = self.event.attr, self._sampler.max_stack
        chain: list[int] = []
        if not attr.sample_type & c.SAMPLE_CALLCHAIN:
            return chain
        if location.mode == KERNEL and not attr.exclude_callchain_kernel:
            frames = location.kernel_frames[:room]
            chain += [c.CONTEXT_KERNEL, *frames]
            room -= len(frames)
        if location.user_frames and not attr.exclude_callchain_user:
            chain += [c.CONTEXT_USER, *location.user_frames[:room]]
        return chain

    def _fields(self, location: Location, time: int, period: int) -> dict[str, Any]:
        """perf_prepare_sample. The layout takes the fields that the attr has selected."""
        event, attr, task = self.event, self.event.attr, self.task
        machine, cgroup_ids = self._plans.machine, self._plans.cgroup_ids
        fields = sample_id(event, task, task.cpu, time)
        fields.update(
            ip=location.ip,
            addr=location.addr,
            period=period,
            raw=location.raw.hex(),
            ips=self._callchain(location),
            data_src=c.MEM_NA,
            cgroup=cgroup_ids.get(task.cgroup) or cgroup_ids["/"],
            code_page_size=machine.page_size,
        )
        fields.update(event.pmu.sample_fields(event, task, location))
        if location.access and fields["addr"]:
            fields.update(extras.page_fields(machine, task, location))
        if attr.sample_type & c.SAMPLE_READ:
            fields["values"] = read_values(event)
        if attr.sample_type & extras.WANTS_REGISTERS:
            fields.update(extras.register_fields(machine, attr, task, location))
        return fields

    def _encode(
        self, location: Location, time: int, period: int, *, with_trace: bool = True
    ) -> bytes:
        """perf_output_sample."""
        event, attr = self.event, self.event.attr
        fields = self._fields(location, time, period)
        misc = location.mode
        if event.pmu.has_exact_ip(event):
            misc |= c.MISC_EXACT_IP
        record = event.layout.encode(RecordType.SAMPLE, misc, fields, {})
        if location.stack and attr.sample_type & c.SAMPLE_STACK_USER:
            # perf_sample_ustack_size: the dump gets what room the other fields leave.
            size = min(attr.sample_stack_user, MAX_RECORD - len(record) - 8)
            data = location.stack[:size]
            fields["stack_user"] = {"data": data.ljust(size, b"\0").hex(), "dyn_size": len(data)}
            record = event.layout.encode(RecordType.SAMPLE, misc, fields, {})
        if attr.aux_sample_size and attr.sample_type & c.SAMPLE_AUX and with_trace:
            fields["aux"] = aux_sample(event, len(record)).hex()
            record = event.layout.encode(RecordType.SAMPLE, misc, fields, {})
        return record
