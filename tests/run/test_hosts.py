"""Hosts that forbid something: what still works, and what perffs says."""

import sys

import pytest

from tests.run.reports import values
from tests.support.commands import require

STAT = ("--step", "1s", "--", "perf", "stat", "-x,", "-e")


@pytest.fixture(autouse=True)
def _perf():
    require("perf")


def test_counting_needs_no_host_events(anyone):
    done = anyone.run(*STAT[2:], "task-clock", anyone.public / "split", 100, without="host-events")

    assert float(values(done)[0]) >= 100 and "perffs" not in done.stderr


def test_without_namespaces_perf_still_finds_the_machine(anyone):
    done = anyone.run("--uid", 0, *STAT, "nest_mem/read/", "-a", "true", without="namespaces")

    assert "MiB,nest_mem/read/" in done.stderr and "perffs" not in done.stderr


def test_a_filtered_perf_event_open_with_no_ptrace_is_reported_with_its_remedy(me):
    done = me.run("echo", "ran", without="perf_event_open,ptrace")

    assert done.stdout == "ran\n"
    assert "can open no event" in done.stderr and "--cap-add PERFMON" in done.stderr


def test_without_ptrace_a_long_program_is_still_counted(me):
    job = ("sh", "-c", f"sleep 0.1; {me.public}/split 300; true")

    done = me.run(*STAT[2:], "task-clock", *job, without="ptrace")

    assert float(values(done)[0]) > 150
    assert "noticed late" in done.stderr


def test_a_run_inside_a_run_is_refused_with_the_reason(me):
    done = me.run(*me.perffs, "run", "true", check=False)

    assert done.returncode == 1 and "outside any other perffs run" in done.stderr


def test_an_unknown_architecture_is_named(me):
    source = "import perffs.host.arch as a, perffs.cli as cli; a.HOST.calls = {}; cli.main()"

    done = me.native(sys.executable, "-c", source, "run", "true", check=False)

    assert "no program can run" in done.stderr


@pytest.mark.parametrize(
    ("without", "lacking"),
    [
        ("namespaces", ["private mount namespaces"]),
        ("ptrace", ["ptrace"]),
        ("host-events", ["software perf events"]),
        ("perf_event_open", ["an unfiltered perf_event_open", "software perf events"]),
    ],
)
def test_the_probe_of_abilities_finds_what_is_forbidden(me, without, lacking):
    source = "from perffs.run.abilities import probe\nfor a in probe(): a.ok or print(a.name)"

    done = me.native(me.public / "restricted", without, sys.executable, "-c", source)

    assert done.stdout.splitlines() == lacking
