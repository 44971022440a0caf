"""Inheritance, exec, exit, hotplug and --step."""

import errno

import pytest

from tests.support.machine import MS, fails_with


def test_only_later_children_inherit_and_reads_sum_live_and_exited_copies(box):
    box.write("tasks/100/ctl/fork", "pid=101 cpu=1")
    event = box.open("cycles pid=100 inherit")
    box.write("tasks/100/ctl/fork", "pid=102 cpu=2")
    box.write("tasks/102/ctl/clone", "tid=103 cpu=3")

    box.advance("2ms")
    box.rmdir("tasks/103")
    box.advance("1ms")

    assert event.count() == (8 * MS,) * 3


def test_inherit_thread_leaves_out_processes(box):
    event = box.open("cycles pid=100 inherit inherit_thread")

    box.write("tasks/100/ctl/fork", 101)
    box.write("tasks/100/ctl/clone", 102)

    assert event.status["copies"] == 1


def test_a_copy_writes_to_the_original_ring_with_its_own_stream_id(box):
    event = box.open("cycles pid=100 cpu=1 inherit sample_period=1e6 sample_type=tid,id,stream_id")
    box.write("tasks/100/ctl/fork", "pid=101 cpu=1")
    event.ctl("period", 1000)  # does not reach the copy

    box.advance("2ms")

    assert [(r["tid"], r["id"], r["stream_id"]) for r in event.records()] == [
        (101, event.id, event.id + 1)
    ] * 2


def test_reset_keeps_the_times_and_what_exited_children_counted(box):
    event = box.open("cycles pid=100 inherit")
    box.write("tasks/100/ctl/fork", "pid=101 cpu=1")
    box.advance(2)
    box.write("tasks/100/ctl/sleep", 1)
    box.advance(3)
    box.rmdir("tasks/101")
    assert event.value == 7

    event.ctl("reset")

    assert event.count() == (5, 7, 7)


def test_enable_on_exec_fires_once_and_in_time_for_the_new_name(box):
    event = box.open("dummy pid=100 disabled enable_on_exec comm mmap")

    box.write("tasks/100/ctl/exec", "/opt/new")
    first, second, *_ = event.records()
    event.ctl("disable")
    box.write("tasks/100/ctl/exec", "/opt/again")

    assert (first["type"], first["misc"], first["comm"]) == ("COMM", 0x2000, "new")
    assert (second["type"], second["filename"]) == ("MMAP", "/opt/new")
    assert event.status["state"] == "OFF"


def test_remove_on_exec_ends_the_event(box):
    event = box.open("cycles pid=100 remove_on_exec")
    box.advance(5)

    box.write("tasks/100/ctl/exec", "/opt/new")
    box.advance(5)

    assert (event.status["state"], event.value) == ("EXIT", 5)


def test_exec_ends_the_other_threads_and_takes_the_leaders_id(box):
    box.write("tasks/100/ctl/clone", "101\n102")

    box.write("tasks/102/ctl/exec", "/opt/new")

    assert box.listdir("tasks") == ["100"]
    assert box.text("tasks/100/comm") == "new\n"


def test_exit_comes_before_the_read_record_of_inherit_stat(box):
    event = box.open("cycles pid=100 cpu=1 inherit inherit_stat task read_format=id")
    box.write("tasks/100/ctl/fork", "pid=101 cpu=1")
    box.advance(9)

    box.write("tasks/101/ctl/exit", 1)

    gone, read = event.records()
    assert (gone["type"], gone["tid"], gone["ptid"]) == ("EXIT", 101, 100)
    assert (read["type"], read["tid"], read["values"]) == (
        "READ",
        101,
        {"value": 9, "id": event.id},
    )


def test_after_exit_values_stay_and_nothing_can_be_opened(box):
    event = box.open("cycles pid=100")
    box.advance(7)

    box.write("tasks/100/ctl/exit", 1)
    event.ctl("enable")
    box.advance(7)

    assert (event.status["state"], event.count()) == ("EXIT", (7, 7, 7))
    assert "state zombie\n" in box.text("tasks/100/status")
    with fails_with(errno.ESRCH):
        box.open("cycles pid=100")


def test_cpu_events_never_resume_after_hotplug_but_task_events_survive(box):
    wide, own = box.open("cpu-clock cpu=0"), box.open("cycles pid=100")
    box.advance(4)

    box.set_online(0, False)
    with fails_with(errno.ENODEV):
        box.open("cycles cpu=0")
    assert box.text("sys/devices/system/cpu/online") == "1-3\n"
    box.set_online(0, True)
    wide.ctl("enable")
    box.advance(4)

    assert (wide.status["state"], wide.count()) == ("OFF", (4, 4, 4))
    assert own.count() == (8, 8, 8)


def test_the_last_cpu_stays_online(boot):
    with fails_with(errno.EBUSY):
        boot(cpus=1).set_online(0, False)


@pytest.fixture
def stepping(boot):
    machine = boot(step="1200ms", rate=["cycles=1e9"])
    machine.spawn(100)
    return machine


def test_with_step_each_scrape_lasts_one_step(stepping):
    events = [stepping.open("cycles pid=100") for _ in range(6)]

    scrapes = [[event.ms() for event in events] for _ in range(2)]

    assert scrapes == [[(1200, 800)] * 6, [(2400, 1600)] * 6]


@pytest.mark.parametrize("path", ["events/e/ctl/disable", "tasks/100/ctl/exit"])
def test_with_step_a_measurement_that_ends_lasted_one_step(stepping, path):
    event = stepping.open("cycles pid=100", "e")
    assert event.truth == 0

    stepping.write(path, 1)

    assert event.count() == event.count() == (1200 * MS,) * 3


def test_with_step_a_read_and_then_a_disable_are_one_measurement(stepping):
    event = stepping.open("cycles pid=100")

    assert event.value == 1200 * MS
    event.ctl("disable")

    assert event.value == 1200 * MS
