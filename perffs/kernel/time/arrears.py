"""Making up to a one-shot event for the time that its signal was late.

A profiler that re-arms its event in the signal's handler loses only the handler's own time on
Linux. Here an overflow is found only when the stretch that holds it is reported, and until then
the task has run on with the event off. The handler's calls are slow too. Neither is the program's
doing, so that time is owed to the event's group. It is paid once the event is armed again, by
shortening its next periods.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from perffs.kernel.event import Event
from perffs.kernel.sched.context import Contexts
from perffs.world.task import Task
from perffs.world.workload import Stretch

_MOST_OWED_NS = 100_000_000


class _Debt:
    def __init__(self) -> None:
        self.ns = 0
        self.payable = False  # the event has overflowed since the last payment

    def add(self, ns: int) -> None:
        self.ns = min(_MOST_OWED_NS, self.ns + ns)


class Arrears:
    def __init__(self, contexts: Contexts) -> None:
        self._contexts = contexts
        self.owed: WeakKeyDictionary[Task, dict[Event, _Debt]] = WeakKeyDictionary()

    def next_payment(self, event: Event, left: int) -> int:
        """By how much the next stretch will shorten the event's period, if so much is left."""
        debt = self.owed.get(event.task, {}).get(event) if event.task else None
        return _payment(debt, left) if debt and _is_armed(event) else 0

    def concern(self, task: Task) -> bool:
        """Whether the task's stretches need `over`."""
        ctx = self._contexts.by_task.get(task)
        return task in self.owed or (ctx is not None and any(map(_is_armed, ctx.events)))

    @contextmanager
    def over(self, task: Task, stretch: Stretch) -> Iterator[None]:
        """The body runs the stretch."""
        ctx = self._contexts.by_task.get(task)
        armed = {event: event.age() for event in ctx.events if _is_armed(event)} if ctx else {}
        debts = self.owed.pop(task, {})
        for event, debt in list(debts.items()):
            if event in armed:
                _pay(event, debt)
                armed[event] = event.age()
            elif event.enabled or event.detached:
                del debts[event]  # it is no longer used that way
            else:
                debt.add(stretch.overhead)
        yield
        for event, age in armed.items():
            if not event.enabled:
                until_overflow = event.age() - age
                debt = debts.setdefault(event, _Debt())
                debt.add(stretch.cpu_time - until_overflow)
                debt.payable = True
        if debts:
            self.owed[task] = debts


def _is_armed(event: Event) -> bool:
    """Whether an overflow will turn it off, and a signal say so."""
    has_budget = event.sampler is not None and event.sampler.budget > 0
    return has_budget and event.enabled and event.waitq.signals_overflows


def _payment(debt: _Debt, left: int) -> int:
    """A quarter of the period is left to be run, so that the program always gets on."""
    return min(debt.ns, left * 3 // 4) if debt.payable else 0


def _pay(event: Event, debt: _Debt) -> None:
    sampler = event.sampler
    assert sampler is not None
    paid = _payment(debt, sampler.time_to_overflow or 0)
    debt.ns, debt.payable = debt.ns - paid, False
    sampler.progress += sampler.rate * paid
    for member in event.group() if event.is_leader else [event]:
        if member.enabled:
            tally = member.tally
            tally.count += tally.rate * paid
            tally.truth += tally.rate * paid
            tally.time_enabled += paid
            tally.time_running += paid
