"""The pace at which ptrace samples a thread, where the host has no event to do it."""

import time
from itertools import accumulate, islice, pairwise, repeat
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import trio

from perffs.run import ticker
from perffs.run.ticker import Ticker, pauses

US = 1000


@pytest.mark.parametrize("delay", [0, 100 * US, 600 * US])
def test_samples_keep_step_with_no_loop(delay):
    """The thread runs for a pause, and for the `delay` that the daemon takes to stop it."""
    times = list(accumulate(pause + delay for pause in islice(pauses(), 1000)))

    for period in range(100 * US, 10_000 * US, 50 * US):
        in_first_quarter = sum(moment % period < period // 4 for moment in times)
        assert in_first_quarter == pytest.approx(250, abs=60), period


async def times_of_samples(count):
    times, thread, daemon = [], Mock(), Mock(after_change=[])
    thread.meter.ask_position = lambda: times.append(time.monotonic_ns())
    daemon.system.world.timers = []
    threads = SimpleNamespace(sampled_by_ptrace={thread}, watched=set())
    async with trio.open_nursery() as nursery:
        nursery.start_soon(Ticker(daemon, threads, Mock()).run)
        while len(times) < count and not daemon.crashed.called:
            await trio.sleep(0.01)
        nursery.cancel_scope.cancel()
    daemon.crashed.assert_not_called()
    return times


def test_a_pause_can_be_shorter_than_the_millisecond_that_trio_rounds_to(monkeypatch):
    monkeypatch.setattr(ticker, "pauses", lambda: repeat(200 * US))

    times = trio.run(times_of_samples, 200)

    gaps = [later - earlier for earlier, later in pairwise(times)]
    # A busy host stretches many gaps, and with rounding a stray one can still be short.
    assert min(gaps) >= 200 * US and sum(gap < 1000 * US for gap in gaps) >= 10
