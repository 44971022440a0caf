"""Tests whose events count the instructions that really ran."""

import os

import pytest
from counterlib import Counter

pytestmark = pytest.mark.perffs(counts="executed")


@pytest.fixture(scope="module")
def owner():
    return os.getpid()


@pytest.mark.parametrize("rounds", [10_000])
def test_more_work_counts_more(perffs_box, owner, rounds):
    counts = []
    for amount in (rounds, 10 * rounds):
        with Counter("instructions") as counter:
            sum(range(amount))
        counts.append(counter.value)

    assert counts == [event.truth() for event in perffs_box.events()]
    assert 7 < counts[1] / counts[0] < 13
    assert owner == os.getpid()
