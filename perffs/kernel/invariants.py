"""What is true of the kernel's state between any two calls, even on a CPU that lags.

The twin and the fuzzers check this after every step. It simulates nothing and settles nothing,
so it cannot hide a fault of lazy time by mending it.
"""

from collections.abc import Sequence

from perffs.kernel.core import Core
from perffs.kernel.event import ACTIVE, EXIT, INACTIVE, Event
from perffs.kernel.ring.aux_area import AuxArea
from perffs.kernel.ring.buffer import Ring
from perffs.kernel.sched.context import Context
from perffs.kernel.sched.scheduler import Scheduler


def check_invariants(core: Core, opened: Sequence[Event]) -> None:
    events = [copy for event in opened for copy in event.family()]
    assert len(events) == core.stats.events, "events have leaked, or were freed twice"
    contexts = [*core.contexts.by_cpu, *core.contexts.by_task.values()]
    attached = {event for ctx in contexts for event in ctx.events if event.id}
    assert attached == {event for event in events if not event.detached}
    for event in events:
        _check_event(core, event)
    for ctx in contexts:
        _check_context(ctx)
    for engine in core.time.engines:
        assert engine.cpu.time.ns <= core.world.now, "a CPU is ahead of the clock"
        assert not engine.out_of_turn and not engine.switching
        _check_cpu(core, engine.scheduler)
    _check_rings(core, opened)


def _check_event(core: Core, event: Event) -> None:
    tally, leader = event.tally, event.leader
    assert 0 <= tally.time_running <= tally.time_enabled, f"{event} ran while it was not enabled"
    assert tally.stamp <= tally.clock.ns, f"{event} was settled in the future"
    assert leader.is_leader and event in leader.group(), f"{event} is not in its group"
    can_fail = event.attr.pinned or event.dies_with_leader
    assert can_fail or not event.in_error, f"{event} is in error, but not pinned"
    assert event.state is not EXIT or event.detached
    assert event.state < INACTIVE or not event.detached, f"{event} is enabled in no context"
    if event.state is ACTIVE:
        scheduler = core.time.engines[core.time.cpu_of(event).index].scheduler
        assert leader.state is ACTIVE, f"{event} counts without its leader"
        assert event.ctx in (scheduler.cpu_ctx, scheduler.task_ctx), f"{event} counts no one"
        assert event.cpu in (-1, scheduler.cpu.index), f"{event} counts on the wrong CPU"
        task = event.task or scheduler.cpu.current
        assert tally.rate == event.pmu.rate(event, task), f"{event} has a stale rate"
    else:
        assert event.counter is None, f"{event} holds a counter that it does not use"
    if event.sampler:
        assert event.sampler.progress < event.sampler.due, f"{event} has missed an overflow"


def _check_context(ctx: Context) -> None:
    assert ctx.events or not ctx.task, "a task keeps an empty context"
    queued = []
    for pmu_ctx in ctx.by_pmu.values():
        leaders = [leader for queue in pmu_ctx.queues.values() for leader in queue]
        queued += leaders
        assert all(member.pmu_ctx is pmu_ctx for leader in leaders for member in leader.group())
        assert pmu_ctx.nr_pinned == sum(leader.attr.pinned for leader in leaders)
        assert pmu_ctx.nr_cgroups == sum(leader.cgroup is not None for leader in leaders)
        listed = {*pmu_ctx.active[False], *pmu_ctx.active[True]}
        assert listed == {leader for leader in leaders if leader.state is ACTIVE}
        for queue in pmu_ctx.queues.values():
            indexes = [leader.group_index for leader in queue]
            assert indexes == sorted(indexes), "a queue is out of order"
    assert len(queued) == len(set(queued)) and set(queued) == set(ctx.leaders())


def _check_cpu(core: Core, scheduler: Scheduler) -> None:
    cpu = scheduler.cpu
    assert cpu.current is (cpu.queue[0] if cpu.queue else cpu.idle)
    assert scheduler.task_ctx is core.contexts.by_task.get(cpu.current)
    present = [*scheduler.cpu_ctx.events, *core.contexts.events_on(cpu.current)]
    active = [event for event in present if event.state is ACTIVE]
    active.sort(key=lambda event: event.id)
    assert scheduler.samplers == [event.sampler for event in active if event.sampler]
    assert set(scheduler.tracers) == {event.tracer for event in active if event.tracer}
    assert all(leader.state is ACTIVE for leader in scheduler.exclusive.values())
    if any(pmu_ctx.rotate_necessary for pmu_ctx in scheduler.pmu_ctxs()):
        assert scheduler.may_rotate, "the engine would skip a rotation"
    for pmu in core.pmus.values():
        if not pmu.unlimited:
            placed = pmu.placed(cpu)
            assert set(placed) == {event for event in active if event.pmu is pmu}
            assert pmu.fits(placed), f"{pmu.name} holds more than it has counters for"


def _check_rings(core: Core, opened: Sequence[Event]) -> None:
    rings = {event.ring for event in opened if event.ring}
    areas = [ring.aux for ring in rings if ring.aux]
    buffers: set[Ring | AuxArea] = {*rings, *areas}
    assert buffers == core.rings.charges.keys(), "a ring has leaked, or is not paid for"
    assert core.stats.ring_bytes == sum(buffer.size for buffer in buffers)
    for area in areas:
        assert area.mappers, "nobody maps an AUX area"
        assert not area.writer or area.writer.event.state is ACTIVE, "a transaction was left open"
    for event in opened:
        assert event in event.ring.wakeups.events if event.ring else not event.mmap_count
    for ring in rings:
        assert any(writer.mmap_count for writer in ring.wakeups.events), "nobody maps a ring"
        assert all(writer.ring is ring for writer in ring.wakeups.events)
