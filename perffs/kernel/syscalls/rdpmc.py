"""The rdpmc instruction: who may use it, and which event it reads. See ring/user_counter.py."""

from collections.abc import Iterator
from contextlib import contextmanager

from perffs.kernel.caller import Caller
from perffs.kernel.core import Core
from perffs.kernel.event import Event
from perffs.kernel.pmu import Pmu
from perffs.kernel.ring.user_counter import PMC_MASK, UserCounter
from perffs.kernel.syscalls.read import read_value
from perffs.world.task import Task

_NEVER, _ALWAYS = 0, 2  # values of the sysfs file; with 1, a process needs a mapped event


def event_mapped(core: Core, event: Event, caller: Caller) -> None:
    """x86_pmu_event_mapped."""
    if event.pmu.attr_rdpmc and caller.can_rdpmc and event.ring and not event.user_counter:
        event.user_counter = UserCounter(event, event.ring, caller.mm, core.step)
        core.user_counters[event] = event.user_counter
        event.user_counter.note_placement()
        event.update_user_page()
        show_placement(core, event.task)


def withdraw(core: Core, task: Task) -> None:
    """From now on the pages of the task's process tell their readers to use read(2)."""
    for event, counter in list(core.user_counters.items()):
        if counter.mm is task.memory:
            core.time.catch_up_event(event)
            core.user_counters.pop(event).withdraw()


def _counters_of(core: Core, task: Task) -> list[UserCounter]:
    return [event.user_counter for event in core.contexts.events_on(task) if event.user_counter]


def show_placement(core: Core, task: Task | None) -> None:
    """A real thread's pages must name its counters even though it is off its simulated CPU."""
    if core.user_counters and task and task.real and task.alive and _counters_of(core, task):
        with core.stretches.borrow_cpu(task):
            for counter in _counters_of(core, task):
                if counter.cpu is not task.cpu:  # here its event may have no PMU to place it
                    counter.cpu = task.cpu
                    counter.note_placement()
                    counter.publish()


def follow_migrations(core: Core) -> None:
    for event, counter in list(core.user_counters.items()):
        if event.task and counter.cpu is not event.task.cpu:
            show_placement(core, event.task)


def _within_reach(core: Core, task: Task) -> list[UserCounter]:
    """The task's own, and those of the CPU that it is on."""
    of_cpu = (event.user_counter for event in core.contexts.by_cpu[task.cpu.index].events)
    return [*_counters_of(core, task), *filter(None, of_cpu)]


def counter_at(core: Core, task: Task, index: int) -> UserCounter | None:
    """The one whose page sent the task to this counter."""
    candidates = _within_reach(core, task)
    return next((one for one in candidates if one.shown.index_field == index + 1), None)


@contextmanager
def holding_pages(core: Core, task: Task) -> Iterator[None]:
    counters = _within_reach(core, task)
    for counter in counters:
        counter.held = True
    try:
        yield
    finally:
        for counter in counters:
            if counter.held and counter.event.user_counter is counter:
                counter.release()


def rdpmc(core: Core, task: Task, index: int) -> int | None:
    """None stands for a general protection fault."""
    pmus = (pmu for pmu in core.pmus.values() if pmu.core and pmu.covers(task.cpu.index))
    if not (pmu := next(pmus, None)) or pmu.attr_rdpmc == _NEVER:
        return None
    has_mapping = any(counter.mm is task.memory for counter in core.user_counters.values())
    if pmu.attr_rdpmc != _ALWAYS and not has_mapping:  # cr4_update_pce_mm
        return None
    with holding_pages(core, task):
        counter = counter_at(core, task, index)
        with core.stretches.borrow_cpu(task):
            value = _read_counter(core, pmu, task, index, counter)
        if counter:
            counter.after_rdpmc()
    return value


def _read_counter(
    core: Core, pmu: Pmu, task: Task, index: int, counter: UserCounter | None
) -> int | None:
    if counter:
        read_value(core, counter.event)  # it ends a measurement, as any read does
    if (value := pmu.read_register(index, task)) is not None:
        return value
    if counter:
        return counter.raw()
    for event in pmu.placed(task.cpu):
        if pmu.event_idx(event) == index + 1:
            return event.reading(copies=False).value & PMC_MASK
    return 0 if pmu.has_counter(index) else None
