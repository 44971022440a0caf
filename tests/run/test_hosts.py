"""Hosts that forbid something: what still works, and what perffs says."""

import platform
import sys
from pathlib import Path

import pytest

from tests.run.reports import values
from tests.run.test_against_linux import outcomes, probe_as_expected
from tests.run.test_container import confined
from tests.support.commands import require

CPUINFO = Path("/proc/cpuinfo")
STAT = ("--step", "1s", "--", "perf", "stat", "-x,", "-e")

# The hosts that the manual names: whether each is a default container, and what else it lacks, in
# the words of clients/restricted.c.
HOSTS = {
    "this host": (False, None),
    "no pidfd_getfd or process_vm_readv": (False, "pidfd_getfd,process_vm"),
    "Linux 5.10": (False, "killable-waits"),
    "Ubuntu 24.04": (False, "namespaces,host-events"),
    "no CPUID faulting": (False, "cpuid-faulting"),
    "no ptrace": (False, "ptrace"),
    "Docker": (True, None),
    "Docker 20.10 on Linux 5.10": (True, "process_vm,killable-waits"),
}
# Without ptrace, the probe's cases that look straight after a fork, an exec, an exit or an mmap
NOTICED_LATE = {
    *("exec_enables", "inherit_adds_children", "poll_after_exit"),
    *("record_fork", "record_exit", "record_mmap", "record_mmap2"),
}


def run_on(host, user, *command):
    in_a_container, lacking = HOSTS[host]
    return (confined(user) if in_a_container else user).run("--", *command, without=lacking)


@pytest.fixture(autouse=True)
def _perf():
    require("perf")


@pytest.mark.parametrize("host", list(HOSTS)[1:])  # the other tests are of this one
def test_the_probe_and_perf_work_on_every_host(me, host):
    script = f"""
        {sys.executable} {me.public}/probe.py > probed
        perf stat -x, -e task-clock:u {me.public}/split 50
        perf record -q -N --no-bpf-event -o data -e cycles:u {me.public}/split 150
    """

    done = run_on(host, me, "sh", "-ec", script)

    printed, expected = outcomes((me.home / "probed").read_text()), probe_as_expected(me.public)
    late = NOTICED_LATE if host == "no ptrace" else set()
    assert {name: printed[name] for name in expected if name not in late} == {
        name: outcome for name, outcome in expected.items() if name not in late
    }
    assert float(values(done)[0]) > 0
    assert "heavy" in me.native("perf", "script", "-i", "data", "-F", "ip,sym").stdout
    assert done.stderr.count("perffs:") == (host == "no ptrace"), done.stderr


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

    lacks_faulting = platform.machine() == "x86_64" and "cpuid_fault" not in CPUINFO.read_text()
    assert done.stdout.splitlines() == lacking + ["CPUID faulting"] * lacks_faulting


def test_a_mount_of_the_host_may_have_a_carriage_return_in_its_name(me):
    (me.home / "a\rb").mkdir()
    unshare = ["unshare", "--mount", *(["--map-root-user"] if me.uid else [])]
    script = 'mount -t tmpfs none a?b && exec "$@" run echo started'

    assert me.native(*unshare, "sh", "-c", script, "-", *me.perffs).stdout == "started\n"
