"""The four passes, constraints and rotation, on 4 counters with 4 ms slices."""

import errno
import json

import pytest

from tests.support.machine import MS, fails_with


def singles(box, count, options=""):
    return [box.open(f"cycles pid=100 {options}") for _ in range(count)]


def running_ms(events):
    return [event.running / MS for event in events]


def states(events):
    return [event.status["state"] for event in events]


def slices(box, events, count):
    """Who is active in each of the next slices, as letters."""
    seen = []
    for _ in range(count):
        active = zip("ABCDEF", states(events), strict=False)
        seen.append("".join(letter for letter, state in active if state == "ACTIVE"))
        box.advance("4ms")
    return seen


def test_six_singles_rotate_one_at_a_time(box):
    events = singles(box, 6)

    assert slices(box, events, 6) == ["ABCD", "BCDE", "CDEF", "ADEF", "ABEF", "ABCF"]
    assert [event.count() for event in events] == [(16 * MS, 24 * MS, 16 * MS)] * 6
    assert [event.truth for event in events] == [24 * MS] * 6


def test_a_short_run_is_unfair(box):
    events = singles(box, 6)

    box.advance("8ms")

    assert running_ms(events) == [4, 8, 8, 8, 4, 0]


def test_the_watchdog_takes_a_counter(box):
    box.sysctl("nmi_watchdog", 1)
    events = singles(box, 6)

    assert slices(box, events, 6) == ["ABC", "BCD", "CDE", "DEF", "AEF", "ABF"]
    assert running_ms(events) == [12] * 6


def test_a_pinned_event_never_rotates(box):
    events = singles(box, 1, "pinned") + singles(box, 5)

    assert slices(box, events, 5) == ["ABCD", "ACDE", "ADEF", "ABEF", "ABCF"]
    assert running_ms(events) == [20, 12, 12, 12, 12, 12]


def test_after_one_failure_later_groups_fail_even_if_they_would_fit(box):
    leaders = [box.group(size, "cycles pid=100")[0] for size in (3, 2, 1)]

    assert slices(box, leaders, 3) == ["A", "BC", "AC"]
    assert running_ms(leaders) == [8, 4, 8]


def test_a_group_can_open_and_never_run(box):
    box.sysctl("nmi_watchdog", 1)
    leaders = [box.group(size, "cycles pid=100")[0] for size in (4, 1)]

    assert slices(box, leaders, 6) == ["", "B"] * 3
    assert running_ms(leaders) == [0, 12]
    assert "rotation cannot free enough" in leaders[0].status["why"]
    assert "nmi_watchdog (pinned)" in leaders[0].status["why"]


def test_pinned_groups_that_fail_in_one_pass_all_enter_error(box):
    box.write("tasks/100/ctl/sleep", 1)
    leaders = [box.group(size, "cycles pid=100", "pinned")[0] for size in (3, 2, 1)]

    box.write("tasks/100/ctl/wake", 1)

    assert states(leaders) == ["ACTIVE", "ERROR", "ERROR"]


def test_a_group_in_error_reads_nothing_until_it_is_enabled_again(box):
    *holders, late = singles(box, 5, "pinned")
    holders[0].close()
    box.advance("8ms")

    assert late.bytes("read") == b""
    assert late.count() == (0, 0, 0)
    assert late.truth == 8 * MS
    assert f"held by {holders[1]} (pinned)" in late.status["why"]
    late.ctl("enable")
    assert states([late]) == ["ACTIVE"]


def test_the_first_slice_may_be_short(box):
    box.advance("3ms")
    events = singles(box, 5)

    box.advance("2ms")

    assert running_ms(events) == [1, 2, 2, 2, 1]


def test_the_interval_is_set_for_each_pmu(box):
    path = "sys/bus/event_source/devices/cpu/perf_event_mux_interval_ms"
    assert box.text(path) == "4\n"
    with fails_with(errno.EINVAL):
        box.write(path, 0)
    box.write(path, 1)
    events = singles(box, 6)

    box.advance("6ms")

    assert running_ms(events) == [4] * 6


def test_freed_counters_wait_for_the_next_pass(box):
    events = singles(box, 5)
    box.advance("1ms")

    events[0].ctl("disable")
    box.advance("4ms")

    assert running_ms(events) == [1, 5, 5, 5, 1]


def test_cpu_groups_can_starve_task_groups(box):
    box.group(4, "cycles cpu=0")
    starved = box.open("cycles pid=100")

    box.advance("1s")

    assert starved.ms() == (1000, 0)


@pytest.mark.parametrize(("option", "state"), [("", "ACTIVE"), ("pinned", "INACTIVE")])
def test_only_a_task_with_pinned_groups_displaces_cpu_groups(box, option, state):
    box.write("tasks/100/ctl/sleep", 1)
    cpu_leader, *_ = box.group(4, "cycles cpu=0")
    singles(box, 1, option)

    box.write("tasks/100/ctl/wake", 1)

    assert states([cpu_leader]) == [state]


def test_an_exclusive_group_has_the_pmu_to_itself_beside_the_watchdog(box):
    box.sysctl("nmi_watchdog", 1)
    events = singles(box, 1, "exclusive") + singles(box, 1)

    assert f"exclusive group of {events[0]}" in events[1].status["why"]
    assert slices(box, events, 4) == ["A", "B", "A", "B"]


@pytest.fixture
def constrained(boot, tmp_path):
    """branch-misses may use only counter 0, and cycles also has a fixed counter."""
    path = tmp_path / "constrained.toml"
    path.write_text(
        'extends = "generic"\n[[pmu]]\nname = "cpu"\nfixed_counters = 1\n'
        "constraints = [{codes = [0xc5], general = [0]}, {codes = [0x3c], fixed = 0}]\n"
    )
    machine = boot(machine=path)
    machine.spawn(100, cpu=0)
    return machine


def test_adding_a_constrained_event_moves_the_others(constrained):
    x = constrained.open("instructions pid=100")
    assert x.status["counter"] == 0

    y = constrained.open("branch-misses pid=100")

    assert (y.status["counter"], x.status["counter"]) == (0, 1)


def test_two_events_that_need_one_counter_alternate_and_cannot_be_grouped(constrained):
    events = [constrained.open("branch-misses pid=100") for _ in range(2)]

    assert slices(constrained, events, 4) == ["A", "B", "A", "B"]
    with fails_with(errno.EINVAL):
        constrained.open(f"branch-misses pid=100 group={events[0]}")


def test_the_watchdog_pushes_cycles_off_the_fixed_counter(constrained):
    event = constrained.open("cycles pid=100")
    assert event.status["counter"] == "fixed0"

    constrained.sysctl("nmi_watchdog", 1)

    assert event.status["counter"] == 0
    assert "cpu=0 counter=fixed0 owner=nmi_watchdog\n" in constrained.text("hw/cpu/counters")


def test_a_pass_visits_only_this_cpus_groups(boot):
    box = boot(cpus=272)
    box.spawn(100, cpu=7)
    events = [[box.open(f"cycles pid=100 cpu={cpu}") for _ in range(6)] for cpu in range(272)]
    before = box.stats()

    box.advance("4ms")

    after = box.stats()
    assert (after["passes"] - before["passes"], after["visits"] - before["visits"]) == (1, 6)
    assert after["most_pass_visits"] == 6
    assert [events[7][0].ms(), events[200][0].ms()] == [(4, 4), (4, 0)]


def test_an_hour_of_rotation_is_skipped_in_closed_form(box):
    events = singles(box, 6)

    box.advance("1h")

    assert [event.count() for event in events] == [(2400 * 10**9, 3600 * 10**9, 2400 * 10**9)] * 6
    assert box.stats()["rotations"] < 50


def test_the_timeline_draws_who_held_each_counter_even_in_skipped_time(box):
    names = [str(event) for event in singles(box, 6)]

    box.advance("240ms")

    spans = [
        one for one in json.loads(box.text("timeline.json"))["traceEvents"] if one["ph"] == "X"
    ]
    on_counter_0 = [one for one in spans if one["args"] == {"cpu": 0, "counter": "cpu 0"}]
    assert box.stats()["leaps"]
    assert [(one["name"], one["ts"], one["dur"]) for one in on_counter_0] == [
        (names[n % 6], 4000 * n, 4000) for n in range(60)
    ]
