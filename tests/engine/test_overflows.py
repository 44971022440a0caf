"""Samples and signals under --counts executed."""

import itertools
import os
from collections import Counter

import pytest

from tests.engine.conftest import executed
from tests.support.commands import run


def numbers(done):
    return [list(map(int, line.split())) for line in done.stdout.splitlines()]


def test_three_to_one_with_the_same_addresses_twice(program, record):
    command = [program("work.c"), "split", "4000000"]
    first, second = (
        record("-e instructions -c 10000 -g", *command, fields="comm,sym") for _ in "12"
    )

    assert first == second
    stacks = Counter((sample[0], *sample[2:5:2]) for sample in first)
    assert stacks["work", "heavy", "main"] in (2400, 2401)
    assert stacks["work", "light", "main"] in (800, 801)
    assert len(first) < 3200 + 30  # the loader's


def test_only_the_programs_own_name_and_mappings_are_announced(program, record):
    record("-e instructions -c 100000", program("work.c", "-static"), "split", "1")
    shown = run("perf", "script", "-i", record.data, "--show-task-events", "--show-mmap-events")
    news = [line.split("PERF_RECORD_")[1] for line in shown.stdout.splitlines() if "RECORD" in line]
    news = news[next(at for at, line in enumerate(news) if line.startswith("COMM exec")) :]

    assert [line.split("(")[0].split()[0] for line in news] == ["COMM", "MMAP2", "EXIT"]
    assert news[0].startswith("COMM exec: work:")
    assert news[1].endswith(program("work.c", "-static"))


@pytest.mark.parametrize(
    "event", ["cycles", pytest.param("task-clock", marks=pytest.mark.slow_engine)]
)
def test_frequency_mode_and_clocks_repeat(program, record, event):
    command = [program("work.c"), "split", "10000000"]
    first, second = (record(f"-e {event} -F 4000", *command, fields="period,sym") for _ in "12")

    assert first == second
    weights = Counter()
    for period, _, symbol in first:
        weights[symbol] += int(period)
    assert 2.8 < weights["heavy"] / weights["light"] < 3.2


@pytest.mark.parametrize(
    ("event", "culprit"), [("cache-misses", "stride"), ("branch-misses", "gamble")]
)
def test_a_profile_of_misses_points_at_the_instruction(program, record, event, culprit):
    samples = record(f"-e {event} -c 500", program("work.c", "-static"), "misses", "200000")
    (_, symbol), hits = Counter(map(tuple, samples)).most_common(1)[0]
    assert symbol == culprit
    assert hits > 0.97 * len(samples)


@pytest.mark.slow_engine
def test_registers_and_stacks_unwind_without_frame_pointers(program, record):
    command = [program("work.c", "-fomit-frame-pointer"), "split", "1000000"]
    samples = record("-e branches -c 100000 -g --call-graph dwarf,1024", *command)
    assert Counter(tuple(sample[1:4:2]) for sample in samples)["heavy", "main"] == 30


def test_code_made_at_run_time_has_its_name(program, record):
    samples = record("-e branches -c 100000", program("work.c"), "jit", "1000000")
    os.unlink(record.printed.strip())
    assert [symbol for _, symbol in samples].count("made_at_run_time") == 10


def test_a_signal_enters_its_handler_at_the_overflow(program):
    signalled, sampled, (count,) = numbers(executed("--", program("monitor.c"), "own-signals"))

    assert signalled == sampled
    assert count == 50_000
    # The handler's own branches count too, as on Linux.
    assert len({a - b for a, b in itertools.pairwise(signalled)}) == 1
    assert 0 < signalled[0] - 90_000 < 10
    assert 0 < signalled[4] - 50_000 < 20


def test_so_does_a_sigtrap_with_its_siginfo(program):
    trapped, sampled = numbers(executed("--", program("monitor.c"), "own-traps"))
    assert trapped == sampled
    assert len(trapped) == 5


def test_the_monitor_can_be_another_process(program):
    (signalled,) = numbers(executed("--", program("monitor.c"), "signals-to-child"))
    assert len(signalled) == 50
    (gap,) = {a - b for a, b in itertools.pairwise(signalled)}
    assert 9990 < gap < 10_000


def test_a_period_can_change_while_the_thread_runs(program):
    (rounds_left,) = numbers(executed("--", program("monitor.c"), "running-child"))
    gaps = [a - b for a, b in itertools.pairwise(rounds_left)]
    runs = [(gap, len(list(same))) for gap, same in itertools.groupby(gaps)]

    # The gap in between is the part of the old period that had run, and a whole new one.
    assert [gap for gap, length in runs if length > 1] == [70_001, 30_001]
    assert len(runs) <= 3


def test_cpuid_names_the_machine(program):
    done = executed("--machine", "intel-skylake", "--", program("monitor.c"), "cpuid")
    assert numbers(done) == [[85, 4]]


def test_rdpmc_is_exact(program):
    (first, _), (second, to_read), (third, _) = numbers(
        executed("--machine", "intel-skylake", "--", program("monitor.c"), "rdpmc")
    )
    assert (second - first, third - second) == (2000, 2000)
    assert 2000 < first < 2050
    assert 0 < to_read < 50


@pytest.mark.slow_engine
@pytest.mark.parametrize(
    ("machine", "added"),
    [
        ("intel-skylake", {0xC0: 2000, 0x01C4: 1000, 0x20C4: 1000, 0x10C4: 0, 0x81D0: 0}),
        ("intel-sapphirerapids", {0x11C4: 1000, 0x01C4: 1000, 0x02C4: 0}),
        ("amd-zen4", {0xC0: 2000, 0xC2: 1000, 0xC4: 1000, 0xD1: 1000, 0xC8: 0}),
    ],
)
def test_raw_codes(program, machine, added):
    binary = program("monitor.c", "-static")  # or the first call would bind its symbol
    done = executed("--machine", machine, "--", binary, "raw", *added)
    assert numbers(done) == [list(added.values())]
