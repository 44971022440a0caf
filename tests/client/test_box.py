import errno
import inspect
import select
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import pytest

import perffs
from perffs import records
from tests.support.machine import MS, fails_with


def test_eight_events_share_four_counters(box):
    events = [box.open("cycles", pid=100) for _ in range(8)]

    box.advance("32ms")

    assert {event.read() for event in events} == {perffs.Reading(16 * MS, 32 * MS, 16 * MS)}
    assert events[0].read().scaled == events[0].truth() == 32 * MS


def test_an_event_that_never_ran_has_no_estimate():
    assert perffs.Reading(value=0, time_enabled=5, time_running=0).scaled is None


def test_a_duration_is_text_a_timedelta_or_nanoseconds(box):
    for duration in ("1ms", timedelta(milliseconds=1), 1_000_000, 1e6):
        box.advance(duration)

    assert box.now() == 4 * MS


@pytest.mark.parametrize("duration", [0.5, -1, "soon", "", None])
def test_a_bad_duration_is_refused(shared, duration):
    with fails_with(errno.EINVAL, "an advance"):
        shared.advance(duration)


@pytest.mark.parametrize(
    ("kind", "event", "fields", "reason"),
    [
        (FileNotFoundError, "cylces", {"pid": 100}, "did you mean 'cycles'"),
        (ProcessLookupError, "cycles", {"pid": 7}, "7"),
        (PermissionError, "cycles", {"cpu": 0, "uid": 1000}, "perf_event_paranoid"),
        (OSError, "cycles", {"pid": 100, "pined": True}, "did you mean 'pinned'"),
    ],
)
def test_a_refusal_is_the_matching_oserror_and_leaves_no_slot(shared, kind, event, fields, reason):
    with pytest.raises(OSError, match=reason) as caught:
        shared.open(event, **fields)

    assert caught.type is kind
    assert shared.events() == []
    assert shared.refusals()[-1][2:] == (caught.value.errno, caught.value.strerror)


def test_a_line_break_cannot_smuggle_a_second_request(shared):
    with pytest.raises(ValueError, match="one line"):
        shared.open("cycles\ninstructions", pid=100)


def test_a_missing_file_is_named_with_the_nearest_one(shared):
    with pytest.raises(FileNotFoundError, match="did you mean 'clock'"):
        shared.read_text("clok/now")


def test_no_path_leads_out_of_the_tree(shared):
    with pytest.raises(FileNotFoundError):
        shared.read_text("../../etc/passwd")


def test_keywords_become_the_words_of_a_request(box):
    leader = box.open("cycles", pid=box.task(100), disabled=True, pinned=False, inherit=None)
    member = box.open("instructions:u", pid=100, group=leader, read_format=["id", "group"])

    assert (leader.attr()["disabled"], leader.attr()["pinned"]) == (1, 0)
    assert member.attr()["read_format"] == 0xC
    assert member.status().leader == leader.name


def test_generated_names_pass_over_those_in_use(box):
    box.mkdir("events/e1")

    assert box.open("cycles", pid=100).name == "e2"
    with pytest.raises(FileExistsError):
        box.open("cycles", pid=100, name="e2")
    with fails_with(errno.EBADF):
        box.event("e1").read()


def test_the_ioctls_act_on_an_event_or_on_its_group(box):
    leader = box.open("cycles", pid=100, disabled=True)
    member = box.open("cycles", pid=100, group=leader)
    assert leader.status().why == "it is disabled"

    leader.enable()
    box.advance("2ms")
    leader.reset()
    box.advance("1ms")
    leader.disable(group=True)
    box.advance("1ms")

    assert (leader.read().value, member.read().value) == (1 * MS, 3 * MS)
    assert member.status().state == "OFF"


def test_an_event_closes_at_the_end_of_a_with_statement(box):
    with box.open("cycles", pid=100) as event:
        assert box.listdir("events") == [event.name]

    event.close()
    assert box.listdir("events") == []


def test_records_stay_until_they_are_drained(box):
    event = box.open("cycles", pid=100, sample_period=MS, sample_type="tid,time")
    box.advance("3ms")

    assert [(sample.tid, sample.time) for sample in event.samples()] == [
        (100, n * MS) for n in (1, 2, 3)
    ]
    assert event.records() == event.drain() != []
    assert event.drain() == []


def test_a_ring_larger_than_a_socket_buffer_arrives_whole(box):
    event = box.open("cycles", pid=100, sample_period=100_000, sample_type="time", pages=1024)
    box.advance("10s")

    assert len(event.read_bytes("ring")) == 100_000 * 16


def test_sampling_can_be_limited_retimed_paused_and_redirected(box):
    ring = box.open("dummy", pid=100, pages=1)
    event = box.open("cycles", pid=100, sample_period=MS, sample_type="time", disabled=True, cpu=-1)
    other = box.open("cycles", pid=100, disabled=True)
    other.set_output(ring)
    assert other.status().ring_size == 4096
    other.set_output(None)
    assert other.status().ring_size == 0

    event.set_period(2 * MS)
    event.refresh(2)
    box.advance("10ms")
    event.pause_output()

    assert [sample.time for sample in event.samples()] == [2 * MS, 4 * MS]
    assert event.status().paused is True


def test_poll_waits_for_a_wakeup_and_then_for_the_hang_up(box):
    event = box.open("cycles", pid=100, sample_period=MS, wakeup_events=1)
    assert event.poll(0) == 0

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(event.poll, 60)
        box.advance("1ms")
        assert waiting.result() == select.POLLIN
    box.task(100).exit()

    assert event.poll() == select.POLLHUP


def test_a_life_is_told_in_typed_records(box):
    event = box.open("dummy", cpu=0, comm=True, task=True, mmap=True, mmap2=True)
    child = box.task(100).fork(101)
    child.exec("/usr/bin/my tool")
    child.mmap("7000-8000 r-xp 00000000 08:02 9 /lib/x.so")
    child.reap()

    first, second, *_, mapped, last = event.drain()
    assert (type(first), first.pid, first.ppid) == (records.Fork, 101, 100)
    assert (type(second), second.comm) == (records.Comm, "my tool")
    assert (type(mapped), mapped.addr, mapped.filename) == (records.Mmap2, 0x7000, "/lib/x.so")
    assert (type(last), last.tid) == (records.Exit, 101)


def test_sideband_and_injected_records_reach_the_ring(box):
    event = box.open("dummy", pid=100, comm=True)

    event.emit_sideband(100, ["comm"])
    event.inject("LOST", id=1, lost=7)

    comm, lost = event.drain()
    assert (comm.comm, lost.lost) == ("app", 7)


def test_a_task_without_a_pid_gets_a_free_one(box):
    task = box.spawn(comm="other", threads=[9001])
    thread = task.clone(cpu=2)

    assert (task.status().comm, task.status().pid) == ("other", task.tid)
    assert (thread.status().pid, thread.status().cpu) == (task.tid, 2)
    assert {one.tid for one in box.tasks()} == {100, task.tid, thread.tid, 9001}


@pytest.mark.parametrize("rate", [0.1, "0.1", Decimal("0.1"), Fraction(1, 10)])
def test_a_rate_is_exact_however_it_is_spelled(shared, rate):
    task = shared.spawn(rates={"cycles": rate})

    assert task.read_text("rates") == "cycles 0.1\n"
    task.reap()


def test_a_task_changes_rate_sleeps_and_moves(box):
    task, event = box.task(100), box.open("cycles", pid=100)

    task.set_rates({"cycles": 2e9})
    task.sleep(1)  # a nanosecond, where the file's 1 means for good
    box.advance(1001)
    task.sleep()
    box.advance("1s")
    task.wake()
    task.migrate(3)

    assert event.read().value == 2000
    assert task.status().cpu == 3


def test_a_fault_fails_the_calls_that_it_names(box):
    box.fault("open", errno.EBUSY, skip=1, times=1)

    box.open("cycles", pid=100)
    with fails_with(errno.EBUSY, "faults"):
        box.open("cycles", pid=100)
    box.open("cycles", pid=100)


def test_a_fault_takes_conditions(box):
    box.fault("open", if_=["sample_period>0", "sample_period<128"])

    box.open("cycles", pid=100)
    box.open("cycles", pid=100, sample_period=128)
    with fails_with(errno.EINVAL, "faults"):
        box.open("cycles", pid=100, sample_period=127)


def test_settings_are_written_by_name_or_by_path(box):
    box.sysctl("perf_event_paranoid", -1)
    box.set_online(2, False)
    box.write("tasks/100/stacks", ["main;a 1", "main;b 1"])
    box.write(Path("tasks/100/stacks"), "main;c 1", append=True)

    assert box.read_text("proc/sys/kernel/perf_event_paranoid") == "-1\n"
    assert box.read_text("sys/devices/system/cpu/online") == "0-1,3\n"
    assert len(box.read_text("tasks/100/stacks").splitlines()) == 3


def test_the_journal_replays_what_python_did(box, perffs_boot, tmp_path):
    event = box.open("cycles", pid=100)
    box.advance("5ms")
    (tmp_path / "journal.toml").write_text(box.read_text("journal"))

    again = perffs_boot(scenario=tmp_path / "journal.toml", rates={"cycles": 1e9}, mount=False)
    again.advance("5ms")

    assert again.event(event.name).read() == (5 * MS, 5 * MS, 5 * MS)


def test_threads_can_share_a_box(box):
    with ThreadPoolExecutor(8) as pool:
        events = list(pool.map(lambda _: box.open("task-clock", pid=100), range(64)))
        list(pool.map(box.advance, ["1ms"] * 64))

    assert len({event.id() for event in events}) == 64
    assert box.now() == 64 * MS


def test_methods_keep_their_signatures_and_documentation(shared):
    assert list(inspect.signature(shared.advance).parameters) == ["duration"]
    assert "perf_event_open" in perffs.Box.open.__doc__
    assert inspect.iscoroutinefunction(perffs.AsyncBox.open)


def test_status_has_a_field_for_each_line_of_the_file(box):
    event = box.open("cycles", pid=100, sample_period=MS)

    # These are only for an event with an AUX area, and for one whose counts are executed.
    unusual = {"aux_size", "aux_head", "aux_tail", "counts"}

    for subject in (event, box.task(100)):
        keys = {line.split()[0] for line in subject.read_text("status").splitlines()}
        assert keys == set(subject.status().__struct_fields__) - unusual
