"""The pace at which ptrace samples a thread, where the host has no event to do it."""

from itertools import accumulate, islice

import pytest

from perffs.run.ticker import pauses

US = 1000


@pytest.mark.parametrize("delay", [0, 100 * US, 600 * US])
def test_samples_keep_step_with_no_loop(delay):
    """The thread runs for a pause, and for the `delay` that the daemon takes to stop it."""
    times = list(accumulate(pause + delay for pause in islice(pauses(), 1000)))

    for period in range(100 * US, 10_000 * US, 50 * US):
        in_first_quarter = sum(time % period < period // 4 for time in times)
        assert in_first_quarter == pytest.approx(250, abs=60), period
