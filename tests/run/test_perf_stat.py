"""perf list and perf stat, unmodified."""

import re
import sys

import pytest

from tests.run.reports import counts, values
from tests.support.commands import require

STAT = ("--", "perf", "stat", "-x,")
EXACT = ("--step", "1200ms", "--rate", "cycles=1e9")
OPEN_TO_ALL = ("--set", "proc/sys/kernel/perf_event_paranoid=0")


@pytest.fixture(autouse=True)
def _perf():
    require("perf")


def test_a_step_gives_exact_counts(anyone):
    done = anyone.run(*EXACT, *STAT, "-e", "cycles,task-clock", "true")

    assert values(done) == ["1200000000", "1200.00"]


def test_six_events_on_four_counters_each_run_two_thirds_of_the_time(anyone):
    done = anyone.run(*EXACT, *STAT, "-e", ",".join(["cycles"] * 6), "true")

    assert [count.running for count in counts(done)] == [800_000_000] * 6


def test_groups_take_turns_whole(anyone):
    groups = "{cycles,instructions,branches},{cycles,cache-misses}"

    done = anyone.run(*EXACT, *STAT, "-e", groups, "true")

    assert [count.running for count in counts(done)] == [600_000_000] * 5


def test_a_step_is_the_same_however_the_program_forks(me):
    script = "true & /bin/true & wait; /bin/echo | cat"

    done = me.run(*EXACT, *STAT, "-e", "cycles,page-faults", "sh", "-c", script)

    assert values(done) == ["1200000000", "1200"]


def test_each_repeat_is_one_step(me):
    done = me.run(*EXACT, "--", "perf", "stat", "-r", "3", "-e", "cycles", "true")

    assert re.search(r"1200000000 +cycles", done.stderr)


def test_each_interval_is_one_step(anyone):
    done = anyone.run(*EXACT, *STAT, "-I", "20", "-e", "cycles", "sleep", "0.5")

    assert values(done, leading=1)[:3] == ["1200000000"] * 3


def test_system_wide_counts_add_up_the_busy_cpus(anyone):
    done = anyone.run(*EXACT, *OPEN_TO_ALL, *STAT, "-a", "-e", "cycles,cpu-clock", "true")

    assert values(done) == ["3600000000", "4800.00"]


def test_counts_are_grouped_by_the_simulated_sockets(anyone):
    machine = ("--machine", "intel-skylake", *EXACT, *OPEN_TO_ALL)

    done = anyone.run(*machine, *STAT, "-a", "--per-socket", "-e", "cycles", "true")

    rows = [line.split(",")[:3] for line in done.stderr.splitlines()]
    assert rows == [["S0", "24", "3600000000"], ["S1", "24", "0"]]


def test_an_uncore_event_has_its_scale_and_unit(anyone):
    machine = ("--machine", "intel-skylake", "--step", "1s", *OPEN_TO_ALL)
    rate = ("--rate", "uncore_imc_0/cas_count_read/=16384")  # 64 bytes each

    done = anyone.run(*machine, *rate, *STAT, "-a", "-e", "uncore_imc_0/cas_count_read/", "true")

    assert counts(done)[0][:2] == ("2.00", "MiB")


@pytest.mark.parametrize(
    ("cpu", "busy", "idle"), [(4, "cpu_core", "cpu_atom"), (20, "cpu_atom", "cpu_core")]
)
def test_each_half_of_a_hybrid_cpu_counts_its_own_cores(anyone, cpu, busy, idle):
    stat = ("taskset", "-c", cpu, *STAT[1:], "-e", "cycles", "true")

    done = anyone.run("--machine", "intel-hybrid", *EXACT, "--", *stat)

    by_pmu = {count.event.split("/")[0]: count.value for count in counts(done)}
    assert by_pmu == {busy: "1200000000", idle: "<not counted>"}


def test_the_list_has_the_machines_events_and_none_of_the_hosts(anyone):
    listed = anyone.run("perf", "list").stdout

    assert set(re.findall(r"(\w+)/[\w-]+/ ", listed)) == {"cpu", "nest_mem"}
    assert "Tracepoint" not in listed


def test_in_real_time_counts_follow_the_cpu_time_used(anyone):
    job = f"sleep 0.3; {anyone.public}/split 200"
    in_both_modes = ("--uid", 0, "--rate", "cycles=1e9")  # or perf would fall back to cycles:u

    done = anyone.run(*in_both_modes, *STAT, "-e", "cycles,task-clock", "sh", "-c", job)

    cycles, milliseconds = map(float, values(done))
    assert 200 <= milliseconds < 290
    assert cycles / 1e6 == pytest.approx(milliseconds, abs=0.01)


def test_in_real_time_a_cpu_counts_the_programs_on_it(me):
    idle = ("--scenario", "idle", "--rate", "cycles=1e9", *OPEN_TO_ALL)

    done = me.run(*idle, *STAT, "-a", "-e", "cycles", me.public / "split", "200")

    assert 200e6 <= int(values(done)[0]) < 300e6


def test_a_rate_replaces_the_real_page_faults(me):
    touch = (sys.executable, "-c", "b'x' * 2**20")
    events = ("-e", "page-faults,minor-faults")

    done = me.run("--rate", "page-faults=0", *STAT, *events, *touch)

    given, real = map(int, values(done))
    assert given == 0 and real > 256


def test_the_simulated_user_meets_perf_event_paranoid(me):
    done = me.run("--uid", 1000, *STAT, "-a", "-e", "cycles", "true", check=False)

    assert done.returncode and "perf_event_paranoid setting is 2" in done.stderr


def test_an_ordinary_user_can_be_the_simulated_root(nobody):
    done = nobody.run("--uid", 0, *EXACT, *STAT, "-a", "-e", "cycles:k", "true")

    assert values(done) == ["420000000"]  # a quarter of one program's time and a tenth of another's
