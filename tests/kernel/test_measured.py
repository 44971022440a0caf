"""Stretches whose hardware events were counted one by one."""

import pytest

from perffs.kernel import NextOverflow
from perffs.world.workload import USER, Location, Stretch
from tests.support.machine import MS

MEASURED = ("instructions", "branches")


class Measuring:
    """A workload that runs one instruction a nanosecond, at the address that is its number."""

    when_asleep = "waiting for the test"

    def __init__(self, box, task):
        self.box, self.task = box, task
        self.share = task.model.share
        self.now = self.began = 0
        self.pending = []

    def rate(self, source):
        return 0 if source in MEASURED else None

    def sites(self, modes):
        return self

    def stretches(self):
        while self.pending:
            yield self.pending.pop()

    @property
    def clock(self):
        return self.began, self.now

    def count(self, source, accesses):
        return self.now - self.began if source in MEASURED else 0

    def locate(self, source, accesses, events):
        return [Location(USER, self.began + nth, time=self.began + nth) for nth in events]

    def outlook(self):
        return self.box.kernel.outlook(self.task, self.now)

    def run(self, instructions, idle=0, takes_time=True):
        """In as few stretches as the kernel allows."""
        end = self.now + instructions
        while self.now < end:
            overflows, cpu_time, _ = self.outlook()
            stops = [one.after for one in overflows if not one.period]
            length = min(end - self.now, cpu_time or end, *stops)
            self.began, self.now = self.now, self.now + length
            self.box.system.time.jump(self.box.system.world.now + length + idle)
            self.pending.append(Stretch(length * takes_time, measured=self))
            self.box.kernel.account(self.task)
            self.box.kernel.check_invariants()


@pytest.fixture
def thread(box):
    box.spawn(200, cpu=1)
    world = box.system.world
    task = world.tasks[200]
    world.sleep(task)
    world.set_workload(task, Measuring(box, task))
    return task.workload


def test_measured_events_are_all_in_user_mode_and_others_keep_their_rates(box, thread):
    names = ["instructions", "instructions:u", "instructions:k", "task-clock"]
    events = [box.open(f"{name} pid=200") for name in names]
    of_cpu = box.open("branches:u cpu=1")

    thread.run(12345)

    assert [event.value for event in events] == [12345, 12345, 0, 12345]
    assert thread.outlook() == ([], None, [])
    assert of_cpu.count()[0] == 12345


@pytest.mark.parametrize("idle", [0, 777, 3 * MS + 1])
def test_rotation_follows_the_workloads_clock(box, thread, idle):
    events = [box.open("branches pid=200") for _ in range(5)]

    for _ in range(3):
        thread.run(3 * MS, idle)

    # Four counters, and turns of 4, 4 and 1 ms.
    running = [4 * MS + 1 * MS, 8 * MS, 9 * MS, 9 * MS, 5 * MS]
    assert [event.count() for event in events] == [(ns, 9 * MS, ns) for ns in running]


def test_events_take_turns_even_where_the_code_takes_no_time(box, thread):
    events = [box.open("branches pid=200") for _ in range(5)]

    thread.run(20 * MS, takes_time=False)

    assert [event.count() for event in events] == [(16 * MS, 0, 0)] * 5


def test_samples_of_two_events_are_where_and_when_they_happened(box, thread):
    first = box.open("instructions pid=200 sample_period=300 sample_type=ip pages=8")
    box.open(f"branches pid=200 sample_period=500 sample_type=ip output={first}")

    thread.run(100)
    assert thread.outlook().overflows == [
        NextOverflow("instructions", None, after=200, period=300),
        NextOverflow("branches", None, after=400, period=500),
    ]
    thread.run(1000)

    assert [record["ip"] for record in first.records()] == [300, 500, 600, 900, 1000]


def test_a_backward_ring_has_its_newest_sample_first(box, thread):
    event = box.open("instructions pid=200 sample_period=100 sample_type=ip pages=8 write_backward")

    thread.run(400)

    assert [record["ip"] for record in event.records()] == [400, 300, 200, 100]


def test_a_refresh_budget_ends_a_stretch_and_then_the_counting(box, thread):
    event = box.open("instructions pid=200 sample_period=100 sample_type=ip pages=8 disabled=1")
    event.ctl("refresh", 2)

    thread.run(1000)

    assert event.value == 200
    assert [record["ip"] for record in event.records()] == [100, 200]


def test_what_a_full_ring_cannot_take_is_lost_and_nothing_is_throttled(box, thread):
    event = box.open("instructions pid=200 sample_period=1 sample_type=ip pages=1")

    thread.run(1000)

    assert [record["ip"] for record in event.records()] == list(range(1, 256))
    assert box.kernel.events_on(thread.task)[0].status().lost == 1000 - 255
