"""Contexts, states, groups and the two times."""

import errno
import struct

import pytest

from perffs.tree.nodes import finish
from tests.support.machine import MS, fails_with


def run_30_sleep_50_run_10_elsewhere(box):
    box.advance("30ms")
    box.write("tasks/100/ctl/sleep", "50ms")
    box.write("tasks/100/cpu", 1)
    box.advance("60ms")


@pytest.mark.parametrize(("cpu", "times"), [(-1, (40, 40)), (1, (40, 10))])
def test_a_task_context_follows_the_task(box, cpu, times):
    event = box.open(f"cycles pid=100 cpu={cpu}")

    run_30_sleep_50_run_10_elsewhere(box)

    assert event.ms() == times
    assert event.value == event.truth == times[1] * MS


def test_an_idle_cpu_counts_only_its_clock(box):
    cycles, clock = box.open("cycles cpu=1"), box.open("cpu-clock cpu=1")

    box.advance("5ms")

    assert cycles.count() == (0, 5 * MS, 5 * MS)
    assert clock.count() == (5 * MS, 5 * MS, 5 * MS)


def test_a_siblings_times_freeze_with_its_leader(box):
    leader = box.open("cycles pid=100 disabled")
    sibling = box.open(f"cycles pid=100 group={leader}")

    for request in ("enable", "disable", "reset"):
        box.advance("10ms")
        leader.ctl(request)

    assert sibling.ms() == (10, 10)
    assert sibling.status["state"] == "INACTIVE"
    assert sibling.status["why"] == f"its leader, {leader}, is disabled"


def test_a_cgroups_clock_runs_while_a_descendant_has_the_cpu(box):
    event = box.open("cycles cpu=0 cgroup=/web")

    box.advance("7ms")
    box.write("tasks/100/cgroup", "/web/worker")
    box.advance("6ms")
    box.write("tasks/100/cgroup", "/webmail")
    box.advance("7ms")

    assert event.count() == (6 * MS, 6 * MS, 6 * MS)
    assert "outside the cgroup /web" in event.status["why"]


def test_a_late_event_keeps_its_own_history(box):
    box.open("cycles pid=100")
    box.write("tasks/100/cpu", 1)
    box.advance("10ms")
    event = box.open("cycles pid=100 cpu=1")

    box.advance("5ms")
    box.write("tasks/100/cpu", 0)
    box.advance("20ms")

    assert event.ms() == (25, 5)


def test_tasks_that_share_a_cpu_take_turns(box):
    box.spawn(101, cpu=0, rates={"cycles": 3e9})
    first, second, both = (box.open(f"cycles {who}") for who in ("pid=100", "pid=101", "cpu=0"))
    switches = box.open("context-switches cpu=0")

    box.advance("1h")

    assert first.count() == (1800 * 10**9,) * 3
    assert second.value == 5400 * 10**9
    assert both.value == 7200 * 10**9
    assert switches.value == 3600 * 250


def test_migrations_are_counted(box):
    event = box.open("cpu-migrations pid=100")

    for cpu in (1, 1, 2):
        box.write("tasks/100/cpu", cpu)

    assert event.value == 2


def test_a_count_is_rounded_down_only_when_read(box):
    box.write("tasks/100/rates", "cycles 0.7")
    event = box.open("cycles pid=100")

    values = []
    for _ in range(10):
        box.advance("1s")
        values.append(event.value)

    assert values == [0, 1, 2, 2, 3, 4, 4, 5, 6, 7]


def test_exclude_bits_take_their_share_from_hardware_but_not_from_clocks(box):
    box.write("tasks/100/modes", "kernel=0.25 guest=0.5")
    expected = {
        "cycles:u": 75,
        "cycles:k": 25,
        "cycles:H": 50,
        "cycles:uH": 25,
        "task-clock:u": 100,
    }
    events = {name: box.open(f"{name} pid=100") for name in expected}

    box.advance(100)

    assert {name: event.value for name, event in events.items()} == expected


def test_every_spelling_of_an_event_has_one_rate(box):
    box.write("tasks/100/rates", "cpu/event=0xc0/ 5e9")
    spellings = ["instructions", "cpu/instructions/", "r00c0", "cpu/config=192/"]
    events = [box.open(f"{name} pid=100") for name in spellings]

    box.advance(100)

    assert [event.value for event in events] == [500] * 4
    assert box.text("tasks/100/rates") == "instructions 5000000000\n"


@pytest.mark.parametrize(
    ("member", "code"),
    [
        ("cycles pid=100 group=nothing", errno.EBADF),
        ("cycles pid=100 group=sibling", errno.EINVAL),
        ("cycles pid=100 cpu=0 group=leader", errno.EINVAL),
        ("cycles pid=100 clockid=monotonic group=leader", errno.EINVAL),
        ("cycles pid=100 inherit group=leader", errno.EINVAL),
        ("cycles pid=100 pinned group=leader", errno.EINVAL),
        ("cycles pid=100 exclusive group=leader", errno.EINVAL),
        ("cycles pid=101 group=leader", errno.EINVAL),
    ],
)
def test_a_member_must_match_its_leader(box, member, code):
    box.spawn(101)
    box.open("cycles pid=100", "leader")
    box.open("cycles pid=100 group=leader", "sibling")

    with fails_with(code):
        box.open(member)


def test_a_group_cannot_span_two_hardware_pmus(box):
    with fails_with(errno.EINVAL, "two hardware PMUs"):
        box.open(f"nest_mem/read/ cpu=0 group={box.open('cycles cpu=0')}")


def test_a_group_must_fit_an_empty_pmu_but_disabled_siblings_do_not_count(box):
    leader, sibling, *_ = box.group(4, "cycles pid=100")
    box.open(f"task-clock pid=100 group={leader}")

    with fails_with(errno.EINVAL, "4 general counters"):
        box.open(f"cycles pid=100 group={leader}")
    sibling.ctl("disable")
    assert box.open(f"cycles pid=100 group={leader}").status["state"] == "ACTIVE"


def test_a_group_read_stops_at_16_kib(box):
    request = "dummy pid=100 read_format=group,id,total_time_enabled,total_time_running"
    leader, *_ = box.group(1022, request)

    with fails_with(errno.E2BIG):
        box.open(f"{request} group={leader}")
    assert len(leader.bytes("read")) == 24 + 1022 * 16


def test_software_members_share_a_mixed_groups_fate(box):
    clock = box.open("task-clock pid=100")
    for _ in range(4):
        box.open(f"cycles pid=100 group={clock}")
    box.group(4, "cycles pid=100")

    box.advance("16ms")

    assert clock.count() == (8 * MS, 16 * MS, 8 * MS)


def test_the_siblings_of_a_closed_leader_keep_counting(box):
    leader, sibling = box.group(2, "task-clock pid=100")
    leader.close()

    box.advance("5ms")

    assert sibling.ms() == (5, 5)


def test_those_of_a_disabled_leader_count_from_the_next_pass(box):
    leader, sibling = box.group(2, "task-clock pid=100", leader="disabled")
    leader.close()

    box.advance("5ms")
    assert "next scheduling pass" in sibling.status["why"]
    box.write("tasks/100/cpu", 1)
    box.advance("3ms")

    assert sibling.ms() == (8, 3)


def test_read_has_the_sizes_that_linux_gives_for_every_format(box):
    linux = "8,16,16,24,16,24,24,32,16,24,24,32,24,32,32,40"
    linux += ",16,24,24,32,24,32,32,40,24,32,32,40,32,40,40,48"

    reads = [box.open(f"dummy pid=100 read_format={bits}").bytes("read") for bits in range(32)]

    assert ",".join(str(len(data)) for data in reads) == linux


def test_a_group_read_lists_the_leader_first_from_any_member(box):
    leader = box.open("cycles pid=100")
    sibling = box.open(f"instructions pid=100 group={leader} read_format=31")
    box.advance(10)

    words = struct.unpack("=9Q", sibling.bytes("read"))

    assert words == (2, 10, 10, 10, leader.id, 0, 30, sibling.id, 0)


def test_the_group_flag_reaches_the_whole_group_from_any_member(box):
    leader, sibling = box.group(2, "cycles pid=100 disabled")

    leader.ctl("enable")
    assert [leader.status["state"], sibling.status["state"]] == ["ACTIVE", "OFF"]
    leader.ctl("enable", "group")
    assert sibling.status["state"] == "ACTIVE"
    sibling.ctl("disable", "group")
    assert [leader.status["state"], sibling.status["state"]] == ["OFF", "OFF"]


def test_real_time_leaves_a_cpu_that_only_rotates_until_it_is_looked_at(box):
    events = [box.open("cycles pid=100") for _ in range(8)]
    sampled = box.open("cpu-clock cpu=1 sample_period=4000000 pages=8")
    world, kernel = box.system.world, box.kernel

    for now in range(4 * MS, 3201 * MS, 4 * MS):
        finish(box.system.time.keep_up(now))

    assert world.cpus[0].time.ns < 200 * MS
    assert world.cpus[1].time.ns == 3200 * MS, "its samples may be waited for"
    steps = kernel.stats()["steps"]
    assert [event.ms() for event in events] == [(3200, 1600)] * 8
    assert kernel.stats()["steps"] - steps <= 16
    assert len(sampled.records("SAMPLE")) == 800
