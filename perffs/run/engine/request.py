"""What the engine is to do for a thread, given the events that see it."""

from perffs.abi import constants as c
from perffs.kernel import Kernel, Outlook
from perffs.run.engine import protocol
from perffs.run.engine.protocol import Kind
from perffs.run.engine.slot import Alarm, Counter, Request, bit_set
from perffs.run.engine.sources import CLOCKS
from perffs.run.engine.workload import ExecutedWorkload
from perffs.world.activity import BranchFilter
from perffs.world.task import Task

_WITH_REGISTERS = c.SAMPLE_REGS_USER | c.SAMPLE_REGS_INTR | c.SAMPLE_STACK_USER


def needs_of(kernel: Kernel, task: Task, workload: ExecutedWorkload) -> Request:
    """What to count and to record. The models are slow, so they run only if an event needs them."""
    events = [event for event in kernel.events_seeing(task) if event.id]  # the watchdog has none
    measured = (workload.sources.kind(event.source, event.detail.accesses) for event in events)
    kinds = [kind for kind in measured if kind is not None]
    if any(event.source in CLOCKS for event in events):
        kinds.append(Kind.CYCLES)

    samplers = [event for event in events if event.sampling]
    attrs = [event.attr for event in samplers]
    max_stack = kernel.sysctl("perf_event_max_stack")
    chains = [a.sample_max_stack or max_stack for a in attrs if a.sample_type & c.SAMPLE_CALLCHAIN]
    stacks = [a.sample_stack_user for a in attrs if a.sample_type & c.SAMPLE_STACK_USER]
    filters = [event.detail.branches for event in samplers if event.detail.branches]
    workload.wants_registers = any(attr.sample_type & _WITH_REGISTERS for attr in attrs)
    workload.wants_accesses = any(
        event.detail.accesses or attr.sample_type & c.SAMPLE_ADDR
        for event, attr in zip(samplers, attrs, strict=True)
    )
    if any(event.detail.accesses for event in samplers):
        kinds.append(Kind.L1_MISSES)  # for the level
    if filters:
        kinds.append(Kind.BRANCH_MISSES)  # for the flag
    needs = Request(bit_set(kinds), max(chains, default=0), max(stacks, default=0))
    return with_branches(needs, filters)


def with_branches(needs: Request, filters: list[BranchFilter]) -> Request:
    """A thread has one branch stack. Events whose filters clash take turns, and so set it."""
    if not filters:
        return needs
    return needs._replace(
        branch_filter=bit_set(kind for one in filters for kind in one.kinds),
        call_stack=any(one.call_stack for one in filters),
    )


def alarms_for(outlook: Outlook, workload: ExecutedWorkload, *, batched: bool) -> tuple[Alarm, ...]:
    alarms = []
    for source, accesses, after, period in outlook.overflows:
        kind = workload.sources.kind(source, accesses)
        if kind is not None and after < protocol.FARTHEST:
            repeats = batched and period < protocol.FARTHEST
            alarms.append(Alarm(kind, workload.counts[kind] + after, period if repeats else 0))
    if outlook.cpu_time is not None:
        at = workload.clock.cycles(workload.now + outlook.cpu_time)
        alarms.append(Alarm(Kind.CYCLES, min(at, protocol.FARTHEST)))
    if len(alarms) > protocol.ALARMS:
        earliest = {alarm.kind: alarm.at for alarm in sorted(alarms, reverse=True)}
        alarms = [Alarm(kind, at) for kind, at in earliest.items()]
    return tuple(alarms)


def counters_of(kernel: Kernel, task: Task, workload: ExecutedWorkload) -> tuple[Counter, ...]:
    """Those of the task's own events that rdpmc can read, and that the engine counts."""
    counters = []
    for event in kernel.events_on(task):
        if not event.has_ring or event.attr.exclude_user or not (shown := event.user_counter):
            continue
        if (kind := workload.sources.kind(event.source, event.detail.accesses)) is not None:
            number, value, mask = shown
            counters.append(Counter(number, kind, (value - workload.counts[kind]) & mask, mask))
    return tuple(counters[: protocol.COUNTERS])
