"""perf record, unmodified."""

import pytest

from tests.run.reports import profile, record_counts
from tests.support.commands import require

RECORD = ("--", "perf", "record", "--no-bpf-event", "-N", "-o", "perf.data", "-e", "cycles")


@pytest.fixture(autouse=True)
def _perf():
    require("perf")


def assert_three_to_one(user, within=5):
    shares = profile(user, "--no-children")
    assert shares["heavy"] == pytest.approx(75, abs=within), shares
    assert shares["light"] == pytest.approx(25, abs=within), shares


def test_samples_have_true_addresses_and_callers(anyone):
    anyone.run(*RECORD, "-g", anyone.public / "split", 500)

    assert_three_to_one(anyone)
    assert profile(anyone, "--children")["main"] > 95


def test_no_record_is_lost_at_exit(anyone):
    anyone.run("--rate", "cycles=1e9", *RECORD, "-c", 1_000_000, anyone.public / "split", 100)

    records = record_counts(anyone)
    assert (records["EXIT"], records.get("LOST", 0)) == (1, 0)
    assert 100 <= records["SAMPLE"] <= 130


def test_without_host_events_ptrace_finds_the_addresses(anyone):
    anyone.run(*RECORD, "-g", anyone.public / "split", 2000, without="host-events")

    assert_three_to_one(anyone, within=10)
    assert profile(anyone, "--children")["main"] > 90


def test_a_step_gives_an_exact_number_of_samples_at_true_addresses(me):
    step = ("--step", "1s", "--rate", "cycles=1e9")

    me.run(*step, *RECORD, "-c", 500_000, me.public / "split", 400)

    assert record_counts(me)["SAMPLE"] == 2000
    assert_three_to_one(me, within=6)


def test_stack_dumps_can_be_unwound(me):
    me.run(*RECORD, "-c", 4_000_000, "--call-graph", "dwarf,2048", me.public / "split", 200)

    assert profile(me, "--children")["main"] > 90


def test_children_are_followed_through_fork_and_exec(me):
    me.run(*RECORD, "sh", "-c", f"{me.public}/split 200 & {me.public}/split 200; wait")

    records = record_counts(me)
    assert (records["FORK"], records["EXIT"]) == (2, 3)
    assert_three_to_one(me, within=7)


def test_a_running_process_can_be_attached_to(me):
    script = (
        f"{me.public}/split 1500 & exec perf record --no-bpf-event -N -o perf.data -e cycles -p $!"
    )

    me.run("sh", "-c", script)

    assert_three_to_one(me, within=12)


def test_a_system_wide_profile_has_simulated_and_real_tasks(me):
    me.run("--uid", 0, *RECORD, "-a", "-F", 500, me.public / "split", 200)

    samples = me.native("perf", "script", "-i", "perf.data", "-F", "comm,pid").stdout.split()
    assert {"4242", "4300", "4400", "split"} <= set(samples)


def test_a_machine_with_other_pages_than_the_hosts_can_be_sampled(me):
    me.run("--machine", "power9", "--cpus", 4, *RECORD, me.public / "split", 50)

    assert "heavy" in profile(me)
