"""Overflow signals of a real program: one for each overflow, and none lost to perffs's delays."""

import pytest


@pytest.fixture
def overflows(me):
    def run(*arguments, flags=(), **options):
        command = (me.public / "overflows", *arguments)
        return list(map(int, me.run("--uid", 0, *flags, *command, **options).stdout.split()))

    return run


def test_a_profiler_that_rearms_in_its_handler_loses_nothing(overflows):
    signals, not_hangups = overflows("rearm", 200)

    assert 180 <= signals <= 201 and not_hangups == 0


def test_the_counts_that_a_handler_adds_up_are_nearly_all_of_the_time(overflows):
    (milliseconds,) = overflows("total", 200)

    assert 180 <= milliseconds <= 201


def test_without_the_hosts_events_a_timer_of_the_daemon_brings_the_signals(overflows):
    signals, not_hangups = overflows("rearm", 200, without="host-events")

    # How many depends on how soon a loaded host lets the daemon run.
    assert 20 <= signals <= 201 and not_hangups == 0


def test_sigtrap_reaches_the_thread_that_overflowed_with_its_data(overflows):
    in_thread, in_main, wrong = overflows("sigtrap")

    assert 19 <= in_thread <= 21 and in_main == wrong == 0


def test_sigtrap_does_not_follow_a_process_into_its_next_program(overflows):
    assert overflows("exec") == [0]


def test_queued_signals_come_one_for_each_overflow(overflows):
    signals, periods = overflows("queued", 50_000)

    assert signals == periods > 3900


def test_a_step_signals_each_of_its_overflows(overflows):
    assert overflows("queued", 1_000_000, flags=("--step", "1s")) == [1000, 1000]


def test_a_signal_that_does_not_queue_is_not_absorbed_by_the_one_before(overflows):
    signals, periods = overflows("plain", 1_000_000)

    assert 0.75 * periods <= signals <= periods


def test_a_handler_that_makes_calls_lets_the_program_finish(overflows):
    (signals,) = overflows("toggle")

    assert signals > 0


def test_a_flood_of_overflows_leaves_a_thread_time_for_its_own_code(overflows):
    (signals,) = overflows("flood")

    assert 0 < signals < 200  # in 100 ms
