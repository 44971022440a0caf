"""The counter library's own suite. Every test passes."""

import contextlib
import errno
from concurrent.futures import ThreadPoolExecutor

import counterlib
import pytest
from counterlib import Counter

pytestmark = pytest.mark.perffs(rates={"cycles": 1e9, "instructions": 2e9})


@pytest.mark.parametrize(("name", "count"), [("cycles", 5_000_000), ("instructions", 10_000_000)])
def test_a_block_is_counted(perffs_box, name, count):
    with Counter(name) as counter:
        perffs_box.advance("5ms")

    assert counter.value == perffs_box.events()[0].truth() == count


@pytest.mark.perffs(machine="intel-hybrid", step="1s")
def test_a_step_on_a_hybrid_machine():
    with Counter("cycles") as counter:
        pass

    assert counter.value == 1_000_000_000
    assert {"cpu_atom", "cpu_core"} <= set(counterlib.pmus())


def test_shared_counters_are_scaled(perffs_box):
    with contextlib.ExitStack() as stack:
        counters = [stack.enter_context(Counter("cycles")) for _ in range(8)]
        perffs_box.advance("32ms")

    assert {(one.raw, one.value) for one in counters} == {(16_000_000, 32_000_000)}


def test_no_counter_is_not_a_count_of_0(perffs_box):
    with perffs_box.occupy(), Counter("cycles") as counter:
        perffs_box.advance("5ms")

    assert counter.value is None


def test_a_thread_counts_for_itself(perffs_box):
    def count():
        with Counter("cycles") as counter:
            perffs_box.advance("2ms")
        return counter.value

    with ThreadPoolExecutor() as pool:
        assert pool.submit(count).result() == 2_000_000


@pytest.mark.perffs(cpus=272, set={"programs/cpu": 200})
def test_each_thread_knows_its_cpu():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(counterlib.libc.sched_getcpu).result() == 200
    assert counterlib.libc.sched_getcpu() == 200


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(errno.ENOENT, marks=pytest.mark.perffs("vm-no-pmu")),
        pytest.param(errno.EACCES, marks=pytest.mark.perffs(paranoid=3, uid=1000)),
    ],
)
def test_a_refusal_is_raised(code):
    with pytest.raises(OSError) as refusal:
        Counter("cycles")

    assert refusal.value.errno == code
