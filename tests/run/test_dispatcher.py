"""The loop that serves trapped calls takes turns with the daemon's other work."""

import os
from types import SimpleNamespace

import trio

from perffs.run.trap.dispatcher import Dispatcher


async def turns_that_end_overdue(fd):
    """For each of several sleeps beside endless streaks, the turns that end after its deadline."""
    crashes, turn_ends, overdue = [], [], []
    dispatcher = Dispatcher(SimpleNamespace(is_undisturbed=True, crashed=crashes.append))

    def serve_streak(_):
        for _ in dispatcher.while_only(fd):
            pass

    dispatcher.add(fd, serve_streak)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(dispatcher.run, lambda: turn_ends.append(trio.current_time()))
        for _ in range(20):  # trio runs the tasks that are ready in a random order
            due = trio.current_time() + 0.01
            await trio.sleep_until(due)
            overdue.append(sum(end > due for end in turn_ends))
        nursery.cancel_scope.cancel()
    assert not crashes
    return overdue


def test_work_that_is_due_runs_before_the_next_streak():
    always_readable = os.eventfd(1)

    overdue = trio.run(turns_that_end_overdue, always_readable)

    os.close(always_readable)
    assert max(overdue) == 1
