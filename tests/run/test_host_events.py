"""--host-events. Every test observes only processes that it started."""

import errno
import json
import os
import re
from pathlib import Path

import pytest

import perffs
from perffs.config import host_events
from perffs.config.options import Options, load
from perffs.errors import StartError
from tests.run.conftest import NOBODY, User
from tests.run.reports import values
from tests.support.commands import missing, require

ON = "--host-events"
WRITE = "syscalls:sys_enter_write"
DD = ("dd", "if=/dev/zero", "of=/dev/null", "bs=1", "status=none")


@pytest.fixture(scope="module")
def write_id(public, tmp_path_factory):
    """perffs mounts tracefs for the program, in its own namespace."""
    if os.geteuid() or not host_events.host_type("uprobe"):
        missing("root, and a kernel with tracepoints and uprobes")
    user = User(tmp_path_factory.mktemp("tracefs"), public)
    return int(user.run(ON, "cat", "/sys/kernel/tracing/events/syscalls/sys_enter_write/id").stdout)


@pytest.fixture
def root(me, write_id):
    require("perf")
    return me


def test_each_case_prints_what_it_does_on_linux(root, write_id):
    command = (root.public / "traced", "cases", write_id)

    on_linux = root.native(*command).stdout.splitlines()

    assert root.run(ON, *command).stdout.splitlines() == on_linux
    assert {"inheritance: 1 111", "watchpoint: 1000", "linking: 8 11 3"} < set(on_linux)


@pytest.mark.parametrize(
    "giving_up",
    [(f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"), ("--bounding-set=-all",)],
)
def test_a_program_that_gives_up_privileges_gets_only_what_the_host_would_give(
    root, write_id, giving_up
):
    command = ("setpriv", *giving_up, root.public / "traced", "unprivileged", write_id)

    on_linux = root.native(*command).stdout

    assert root.run(ON, "--uid", 0, *command).stdout == on_linux
    assert on_linux.split()[1] == "EACCES"


def test_an_ordinary_user_gets_what_the_host_gives_such_a_user(nobody, write_id):
    command = (nobody.public / "traced", "unprivileged", write_id)

    assert nobody.run(ON, "--uid", 0, *command).stdout == nobody.native(*command).stdout


# Real tools


def test_a_group_counts_simulated_instructions_and_true_writes(root):
    events = ("-e", f"{{instructions,{WRITE}}}", "-e", "sched:sched_process_exec")
    exact = ("--step", "1s", "--rate", "instructions=1e9")

    done = root.run(ON, *exact, "perf", "stat", "-x,", *events, *DD, "count=12345")

    assert values(done) == ["1000000000", "12345", "1"]


def test_a_cpus_tracepoint_counts_the_programs_processes_through_a_filter(root):
    filtered = ("-e", WRITE, "--filter", 'count == 1 && comm == "dd"')

    done = root.run(ON, "perf", "stat", "-x,", "-a", *filtered, *DD, "count=500")

    assert values(done) == ["500"]


def test_perf_trace_shows_each_call_with_its_arguments_and_result(root):
    done = root.run(ON, "perf", "trace", "-e", "write", *DD, "count=20")

    assert len(re.findall(r"write\(fd: 1.*count: 1\b.* = 1\n", done.stderr)) == 20


def test_perf_record_has_hits_and_simulated_samples_in_one_ring(root):
    record = ("perf", "record", "-N", "--no-bpf-event", "-o", "perf.data")
    events = ("-e", "cycles/period=1000000/", "-e", WRITE)
    work = f"{root.public}/traced spin 30; {' '.join(DD)} count=40"

    root.run(ON, *record, *events, "sh", "-c", work)

    lines = root.native("perf", "script", "-F", "comm,event").stdout.splitlines()
    assert sum(line.split() == ["dd", f"{WRITE}:"] for line in lines) == 40
    assert sum("traced" in line and "cycles" in line for line in lines) > 20


def test_perfs_own_tests_of_breakpoints_and_tracepoints_pass(root):
    names = ("Breakpoint overflow", "Detect openat", "Read samples using the mmap")

    said = root.run(ON, "perf", "test", *names).stderr

    assert re.findall(r": (Ok|Skip|FAILED)", said) == ["Ok"] * 5, said


def test_bpftrace_runs_profile_hardware_and_interval_probes_on_its_child(root):
    require("bpftrace")
    script = """
        profile:hz:500 /pid == cpid/ { @profile = count(); }
        hardware:cycles:1000000 /pid == cpid/ { @hardware = count(); }
        interval:ms:20 { printf("tick\\n"); }
    """
    child = f"{root.public}/traced spin 200"

    said = root.run(ON, "--rate", "cycles=1e9", "bpftrace", "-e", script, "-c", child).stdout

    counts = {name: int(count) for name, count in re.findall(r"@(\w+): (\d+)", said)}
    assert counts == pytest.approx({"profile": 100, "hardware": 200}, rel=0.4)
    assert said.count("tick") >= 5


# The option


def test_without_the_option_each_refusal_names_it(me):
    source = """
        for fields in ({"type": 2}, {"type": 5}, {"config": 10}):
            print(attempt(event, **fields))
        print(attempt(ioctl, fd := event(period=MS), 0x40042408, 0))
        link = ctypes.create_string_buffer(struct.pack("III", 0, fd, 41), 64)
        SYS_BPF = {"x86_64": 321, "aarch64": 280}[platform.machine()]
        print(attempt(libc, "syscall", SYS_BPF, 28, ctypes.addressof(link), 64))
    """

    assert me.script(source, "--trace", "calls") == ["ENOENT"] * 3 + ["EINVAL"] * 2

    calls = map(json.loads, (me.home / "calls").read_text().splitlines())
    assert [ON in call["reason"] for call in calls if "errno" in call] == [True] * 5


def test_the_tree_cannot_open_an_event_of_the_host(write_id):
    with perffs.boot(host_events=True, mount=False) as box, pytest.raises(OSError) as refusal:
        box.open(f"tracepoint/config={write_id}/", cpu=0)

    assert refusal.value.errno == errno.ENOENT and "real program" in str(refusal.value)


def test_the_host_is_never_asked_about_a_simulated_task(root):
    """To the host, its id is that of another process."""
    source = """
        print(attempt(event, config=10, pid=4242), attempt(event, type=5, pid=4242))
        print(attempt(ioctl, event(period=MS, pid=4242), 0x40042408, 0))
    """

    assert root.script(source, ON, "--trace", "calls") == ["ENOENT ENOENT", "EINVAL"]
    assert "the host refused" not in (root.home / "calls").read_text()


def test_bpf_output_must_pass_the_simulated_kernels_permissions_too(root):
    source = "print(attempt(event, config=10, pid=-1, cpu=0, bits=EXCLUDE_KERNEL))"

    assert root.script(source, ON, "--uid", 1000) == ["EACCES"]


@pytest.fixture
def large_host(tmp_path, monkeypatch):
    Path(tmp_path, "possible").write_text("0-11\n")
    monkeypatch.setattr(host_events, "_CPUS", tmp_path)


@pytest.mark.usefixtures("large_host")
def test_the_machine_has_at_least_the_hosts_cpus():
    def cpus(**options):
        return load(Options(host_events=True, **options)).options.cpus

    assert (cpus(), cpus(cpus=16), cpus(machine="intel-hybrid")) == (12, 16, None)
    with pytest.raises(StartError, match="at least the host's 12 CPUs"):
        cpus(cpus=4)


@pytest.mark.parametrize("without", [None, "namespaces"])
def test_older_tools_find_the_tracepoints_under_debugfs(me, without):
    ids = [f"/sys/kernel/{at}/events/sched/sched_switch/id" for at in ("tracing", "debug/tracing")]

    new, old = me.run("--tracepoints", "cat", *ids, without=without).stdout.split()

    assert new == old


def test_the_hosts_are_there_too(root, write_id):
    old = "/sys/kernel/debug/tracing/events/syscalls/sys_enter_write/id"

    assert int(root.run(ON, "cat", old).stdout) == write_id
