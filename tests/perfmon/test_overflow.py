"""Samples, notification and restart."""

import struct

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.perfmon.support import (
    CYCLES,
    INSTRUCTIONS,
    SYSTEM_WIDE,
    count_of,
    create,
    worked_session,
)
from tests.support.machine import MS, InProcess, key_values

HOUR = 3600 * 1000 * MS


def state_of(tree, pid):
    return key_values(tree.text(f"tasks/{pid}/status"))["state"]


def test_the_worked_session(ia64):
    def entry(offset):
        _, _, loaded, _, _, mask, _, pmd5 = struct.unpack_from("<II6Q", context.buffer, offset)
        return loaded, mask, pmd5, count_of(context.buffer)

    context = worked_session(ia64)
    for count, offset in enumerate((56, 112, 168), 1):
        assert (context.status["frozen"], context.text("notify")) == (0, "")
        ia64.advance(1000)
        assert entry(offset) == (0xFFFFFFFFFFFFFC18, 0x10, 2000, count)
    assert (context.status["frozen"], context.text("notify")) == (1, "100 0x10\n")

    ia64.advance("1s")
    assert context.pmds == {4: 0, 5: 2000}

    context.ctl("restart")
    assert entry(168) == (0xFFFFFFFFFFFFFC18, 0x10, 2000, 0)
    ia64.advance(4999)
    assert count_of(context.buffer) == 0
    ia64.advance(1)
    assert entry(56) == (0xFFFFFFFFFFFFEC78, 0x10, 10000, 1)


def test_counters_that_wrap_together_make_one_entry(ia64):
    context = create(ia64, 100, "entries=8").start(
        [f"4 {CYCLES}", f"6 {INSTRUCTIONS}"], ["4 -1000", "6 -2000"]
    )
    ia64.advance(1000)

    assert [(one["overflowed"], one["loaded"]) for one in context.samples] == [(0x50, -1000)]


def test_without_a_buffer_every_overflow_notifies(ia64):
    context = create(ia64, 100, "notify=self").sample(1000, "notify")
    for _ in range(2):
        ia64.advance("1ms")
        context.ctl("restart")

    assert context.text("notify") == "100 0x10\n" * 2


def test_without_notification_a_full_buffer_starts_again(ia64):
    context = create(ia64, 100, "entries=3").sample(1000)
    ia64.advance(4000)

    assert [one["stamp"] for one in context.samples] == [4000]
    assert context.status["frozen"] == 0


def test_a_buffer_that_is_already_full_drops_the_sample(ia64):
    parent = create(ia64, 100, "entries=1 flags=inherit_all notify=self").sample(1000, "notify")
    ia64.advance(500)
    child = parent.fork(101, options="cpu=2")
    ia64.advance(HOUR + 1)

    assert [one["pid"] for one in parent.samples] == [100]
    assert (child.status["frozen"], child.pmds) == (0, {4: -999})


def test_a_blocking_task_sleeps_from_the_overflow_until_restart(ia64):
    context = create(ia64, 100, "entries=500 flags=notify_block notify=200").sample(999, "notify")
    ia64.advance("1s")
    assert (context.status["blocked"], state_of(ia64, 100)) == (1, "sleeping")
    assert key_values(ia64.text("tasks/100/status"))["runtime"] == 500 * 999

    context.ctl("restart")
    assert (context.status["blocked"], state_of(ia64, 100)) == (0, "running")


def test_a_task_that_notifies_itself_never_blocks(ia64):
    context = create(ia64, 100, "flags=notify_block notify=self").sample(1000, "notify")
    ia64.advance("1ms")

    assert (context.status["frozen"], state_of(ia64, 100)) == (1, "running")


def test_with_the_notified_task_gone_counters_freeze_and_nothing_blocks(ia64):
    context = create(ia64, 100, "flags=notify_block notify=200").sample(1000, "notify")
    ia64.rmdir("tasks/200")
    ia64.advance("1ms")

    assert (context.status["frozen"], state_of(ia64, 100)) == (1, "running")
    assert context.text("notify") == ""


def test_anothers_restart_waits_until_the_task_next_runs(ia64):
    parent = create(ia64, 100, "flags=inherit_once,notify_block notify=self").sample(1000, "notify")
    child = parent.fork(101)
    parent.ctl("stop")
    ia64.advance("5ms")
    assert (parent.text("notify"), child.status["blocked"]) == ("101 0x10\n", 1)

    child.ctl("restart caller=100")
    ia64.advance(3 * MS - 1)
    assert (child.status["frozen"], state_of(ia64, 101)) == (1, "runnable")

    ia64.advance(11)
    assert (child.status["frozen"], child.pmds) == (0, {4: -990})


def test_system_wide_samples_name_the_task_that_ran(ia64):
    ia64.write("tasks/200/cpu", 0)
    context = create(ia64, 100, "entries=9 flags=system_wide cpus=0")
    context.start([f"4 {CYCLES | SYSTEM_WIDE}"], ["4 -2e6 short=-2e6"])
    ia64.advance("10ms")

    assert [one["pid"] for one in context.samples] == [100, 100, 200, 200, 100]


def test_addresses_follow_the_weights_of_the_stacks(ia64):
    ia64.write("tasks/100/stacks", "main;a 70\nmain;b 30")
    context = create(ia64, 100, "entries=2001").sample(1000)
    ia64.advance("2ms")

    addresses = [one["ip"] for one in context.samples]
    assert 0.66 < addresses.count(min(addresses)) / 2000 < 0.74


def test_an_hour_of_short_periods_is_passed_in_closed_form(ia64):
    """Taken one by one, these 7e9 overflows would outlast the test's time limit."""
    context = create(ia64, 100, "entries=97").start(
        [f"4 {CYCLES} reset=0x40", f"5 {CYCLES}", f"6 {INSTRUCTIONS}"],
        ["4 -1009 short=-1009", "5 -997 short=-997", "6 -1e6 short=-1e6"],
    )
    ia64.advance(HOUR)

    assert context.status["count"] == (HOUR // 1009 + HOUR // 997 - HOUR // (1009 * 997)) % 97
    since = HOUR % 1009
    assert context.pmds == {4: since - 1009, 5: HOUR % 997 - 997, 6: 2 * since - 10**6}


def test_so_is_an_hour_of_heirs_that_take_turns(ia64):
    parent = create(ia64, 100, "entries=97 flags=inherit_all").sample(1000)
    parent.fork(101).fork(102).fork(103, options="cpu=2")
    ia64.advance(HOUR)

    assert parent.status["count"] == 2 * HOUR // 1000 % 97


def test_timers_do_not_pile_up_as_the_overflow_is_brought_nearer(ia64):
    context = create(ia64, 100, "notify=self").sample(10**12, "notify")
    for period in range(10**12, 10**9, -2 * 10**9):
        context.write("pmd", f"4 -{period}")
        ia64.advance(1)
    assert len(ia64.system.world.timers) <= 80

    ia64.advance(2 * 10**9 - 2)
    assert context.text("notify") == ""
    ia64.advance(1)
    assert context.text("notify") == "100 0x10\n"


def test_the_journal_replays_a_session(ia64, boot):
    context = worked_session(ia64)
    for _ in range(2):
        ia64.advance("1ms")
        context.ctl("restart")
    assert context.text("notify")
    ia64.advance("1ms")

    replay = boot(ia64.text("journal"), machine="ia64")
    replay.advance("3ms")

    for file in ("buffer", "pmd", "status", "notify"):
        assert replay.bytes(f"{context.path}/{file}") == ia64.bytes(f"{context.path}/{file}")


# Counter n + 4: (event, first period, later periods, mask of companions, notify)
COUNTER = st.tuples(
    st.sampled_from([CYCLES, INSTRUCTIONS]),
    st.integers(1, 60),
    st.integers(1, 40) | st.just(2**64),
    st.sampled_from([0, 0, 0, 0x10, 0x20, 0x40, 0xF0]),
    st.sampled_from([0, 0, 0, 0, 1]),
)
COUNTERS = st.lists(COUNTER, min_size=1, max_size=4)


def programmed(tree, request, counters, scale=1, bits=0):
    numbered = list(enumerate(counters, 4))
    return create(tree, 100, f"notify=200 pmds=0xf0 {request}").start(
        [f"{n} {c[0] | bits} reset={c[3]} notify={c[4]}" for n, c in numbered],
        [f"{n} {-c[1] * scale} short={-c[2] * scale % 2**64}" for n, c in numbered],
    )


def event_by_event(counters, entries, ns):
    """An instruction every half nanosecond, and a cycle every whole one."""
    values = [-counter[1] for counter in counters]
    slots, count = {}, 0
    for half in range(1, 2 * ns + 1):
        moved = [n for n, one in enumerate(counters) if one[0] == INSTRUCTIONS or half % 2 == 0]
        values = [value + (n in moved) for n, value in enumerate(values)]
        if wrapped := [n for n in moved if values[n] == 0]:
            slots[count] = (half // 2, sum(16 << n for n in wrapped))
            count += 1
            if count == entries and any(counters[n][4] for n in wrapped):
                break
            count %= entries
            for n, counter in enumerate(counters):
                if n in wrapped or any(counters[w][3] & 16 << n for w in wrapped):
                    values[n] = -counter[2]
    return [value % 2**64 for value in values], count, slots


@settings(max_examples=150)
@given(COUNTERS, st.integers(1, 7), st.integers(1, 1500))
def test_it_agrees_with_a_twin_that_takes_every_event(counters, entries, ns):
    tree = InProcess(machine="ia64")
    tree.spawn(100), tree.spawn(200)
    context = programmed(tree, f"entries={entries}", counters)
    tree.advance(ns)

    values, count, slots = event_by_event(counters, entries, ns)
    buffer = context.buffer
    assert [value % 2**64 for value in context.pmds.values()] == values
    assert count_of(buffer) == count
    assert {n: struct.unpack_from("<Q8xQ", buffer, 72 + 80 * n) for n in slots} == slots


@settings(max_examples=40)
@given(
    COUNTERS,
    st.integers(0, 5),
    st.sampled_from(["inherit_all", "inherit_all,notify_block", "system_wide cpus=0-1"]),
    st.sampled_from([1e9, 7e8]),
)
def test_cutting_an_advance_into_pieces_changes_nothing(counters, entries, flags, rate):
    def after(pieces):
        tree = InProcess(machine="ia64")
        tree.spawn(100, cpu=0, kernel=0.1)
        tree.spawn(200, cpu=0, rates={"cycles": rate})
        bits = SYSTEM_WIDE if "system" in flags else 0
        context = programmed(tree, f"entries={entries} flags={flags}", counters, 100_003, bits)
        context.fork(101).fork(102, options="cpu=1")
        for piece in pieces:
            tree.advance(piece)
            context.text("status")
        paths = [f"perfmon/contexts/{pid}" for pid in tree.listdir("perfmon/contexts")]
        files = [f"{path}/{file}" for path in paths for file in ("pmd", "status", "notify")]
        files += ["tasks/100/status", "tasks/101/status", *["perfmon/mapped/1"][:entries]]
        return {file: tree.bytes(file) for file in files}

    assert after([50 * 1_300_001]) == after([1_300_001] * 50)
