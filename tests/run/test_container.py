"""perffs run with no added capability: under Docker's default profile, and without namespaces."""

import copy
import json
import os
import platform
import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.run.conftest import NOBODY
from tests.run.reports import profile, record_counts, values
from tests.run.test_against_linux import outcomes, probe_as_expected
from tests.run.test_other_clients import papi_cycles, scrapes_of_node_exporter
from tests.support.commands import REPO, require, run
from tests.support.manual import check_python

EXACT = ("--step", "1s", "--rate", "cycles=1e9", "--")
STAT = ("perf", "stat", "-x,", "-e", "cycles")


def confined(user):
    """The same user, whose perffs starts under scripts/as-container."""
    script = shutil.copy(REPO / "scripts/as-container", user.home)
    inside = copy.copy(user)
    inside.perffs = [user.perffs[0], script, *user.perffs]
    return inside


@pytest.fixture(autouse=True)
def _perf():
    require("perf")


def test_the_stand_in_refuses_what_docker_refuses(anyone):
    python, script = confined(anyone).perffs[:2]

    for command in (("perf", "stat", "true"), ("unshare", "--user", "true")):
        assert anyone.native(python, script, *command, check=False).returncode


def test_perf_stat_counts_exactly_and_nothing_is_said(anyone):
    done = confined(anyone).run(*EXACT, *STAT, "true")

    assert values(done) == ["1000000000"]
    assert len(done.stderr.splitlines()) == 1, done.stderr


def test_root_is_as_privileged_as_anywhere_else(me):
    command = (*EXACT, "perf", "stat", "-x,", "-a", "-e", "nest_mem/read/", "true")
    root = ("--uid", 0) if me.uid else ()

    assert values(confined(me).run(*root, *command)) == values(me.run(*root, *command))


def test_perf_record_finds_true_addresses_and_callers(anyone):
    record = ("perf", "record", "--no-bpf-event", "-N", "-o", "perf.data", "-g", "-e", "cycles")

    done = confined(anyone).run("--", *record, anyone.public / "split", 700)

    shares = profile(anyone, "--children")
    assert shares["heavy"] == pytest.approx(75, abs=15) and shares["main"] > 85, shares
    assert record_counts(anyone)["EXIT"] == 1
    assert "perffs" not in done.stderr


AS_NOBODY = ("setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it uses x86's instructions")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")


@as_root
def test_a_program_that_changes_its_user_is_served_as_before(me, public_python):
    job = f"cat /sys/devices/system/cpu/online >&2; {public_python} {me.public}/probe.py"

    done = confined(me).run("--uid", 0, "--", *AS_NOBODY, "sh", "-c", job)

    assert (outcomes(done.stdout), done.stderr) == (probe_as_expected(me.public), "0-3\n")


@on_x86
@pytest.mark.parametrize("who", ["me", "nobody", pytest.param("changing", marks=as_root)])
def test_the_program_learns_of_its_machine_as_anywhere_else(me, who, request):
    flags = ("-m", "intel-skylake", "--cpus", 8, "-s", "idle", "--kernel", "5.15", "--step", "1ms")
    # Without CPUID faulting, the fourth number is that of whichever real CPU it runs on.
    where = f"{me.public}/identity where | cut -d' ' -f1-3"
    script = f"""
        uname -r; grep -c ^cpu /proc/stat
        taskset -c 5 sh -c "{where}; grep Cpus_allowed /proc/self/status"
        {me.public}/identity everywhere
        {me.public}/self_read 1 3
        /usr/bin/python3 {me.public}/pfm.py INST_RETIRED CYCLES
    """
    user = request.getfixturevalue("nobody") if who == "nobody" else me
    changing = AS_NOBODY if who == "changing" else ()

    found = confined(user).run(*flags, "--", *changing, "sh", "-ec", script)

    assert (found.stdout, found.stderr) == (me.run(*flags, "sh", "-ec", script).stdout, "")
    assert found.stdout.startswith("5.15.0\n9\n5 5 ") and "skx" in found.stdout


@on_x86
@as_root
def test_executed_counts_are_exact_after_a_change_of_user(me):
    require("valgrind")
    million = me.public / "million"
    run("cc", "-nostdlib", "-static", REPO / "tests/engine/programs/million.S", "-o", million)
    stat = ("perf", "stat", "-x,", "-e", "instructions:u", million)
    with_the_built_engine = {"HOME": Path.home()}

    done = confined(me).run("--counts", "executed", *AS_NOBODY, *stat, env=with_the_built_engine)

    assert done.stderr.splitlines()[-1].startswith("1000000,")


@pytest.mark.parametrize("call", ["event", "words, earlier"])
def test_a_process_that_is_not_dumpable_is_told_why_its_perf_calls_fail(me, call):
    source = f"""from probe import *
earlier = event()
libc("prctl", 4, 0, 0, 0, 0)  # PR_SET_DUMPABLE
rename("hidden")
print(Path("/proc/self/comm").read_text().strip(), bool(os.sched_getaffinity(0)), flush=True)
print(attempt({call}) != "ok", attempt({call}) != "ok")
"""

    done = confined(me).run(me.perffs[0], "-c", source)

    assert done.stdout == "hidden True\nTrue True\n"
    assert done.stderr.count("not dumpable") == 1 and "--cap-add SYS_PTRACE" in done.stderr


def test_ctl_changes_the_files_and_the_report_has_the_event(anyone):
    ctl = " ".join([*anyone.perffs, "ctl"])
    cpus = "devices/system/cpu"
    job = f"{ctl} sys/{cpus}/cpu2/online 0; cat /sys/{cpus}/online; {' '.join(STAT)} true"

    done = confined(anyone).run("--report", "report.json", *EXACT, "sh", "-ec", job)

    (event,) = json.loads((anyone.home / "report.json").read_text())["events"]
    assert (done.stdout, event["value"]) == ("0-1,3\n", 1_000_000_000)


def test_sweep_gives_each_condition_its_machine(nobody):
    sweep = ("sweep", "--json", "--only", "baseline", "--only", "no-pmu", "--")

    done = nobody.native(*confined(nobody).perffs, *sweep, "test", "-e", "/sys/devices/cpu")

    assert [row["status"] for row in json.loads(done.stdout)] == [0, 1]


MARKED = """
import probe, pytest

@pytest.mark.perffs(step="1s", rates={"cycles": 1e9})
def test_it(perffs_box):
    assert open("/sys/devices/system/cpu/online").read() == "0-3\\n"
    assert probe.words(probe.event(type=0, config=0)) == [1_000_000_000]
"""


def test_a_marked_test_reaches_its_machine(anyone):
    (anyone.home / "test_marked.py").write_text(MARKED)
    python, script = confined(anyone).perffs[:2]
    command = (python, script, python, "-m", "pytest", "-q", "-p", "perffs.pytest_plugin")

    done = anyone.native(*command, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}, check=False)

    assert "1 passed in" in done.stdout, done.stdout + done.stderr


def test_asking_for_the_hosts_events_gets_a_warning_and_the_simulated_ones(me):
    done = confined(me).run("--host-events", *EXACT, *STAT, "true")

    warning, counted = done.stderr.splitlines()
    assert "--host-events can give no event" in warning and counted.startswith("1000000000,")


def test_papi_counts_one_step(nobody):
    assert papi_cycles(confined(nobody)) == ["1000000000"]


def test_node_exporter_counts_on_every_cpu(nobody):
    first, _ = scrapes_of_node_exporter(confined(nobody))

    assert [first["page_faults", cpu] for cpu in range(4)] == [1000, 1000, 1000, 0]


def test_the_cookbook_passes(tmp_path):
    page, counters = REPO / "docs/cookbook.md", REPO / "tests/cookbook/counters.c"

    check_python(page, counters, tmp_path, under=[REPO / "scripts/as-container"])


# Each line must print the same with a mount namespace and without. None writes, even if it could.
LOOKING_AROUND = """
for top in bus/event_source devices/system/cpu devices/system/node; do
    find /sys/$top -printf '%p %y %l\\n' | sort
done
ls -U /sys/bus/event_source/devices /sys/devices/cpu_core/events /sys/devices/system/cpu
ls /sys/bus /sys/devices /sys/devices/system /sys/kernel/tracing
cat /proc/cpuinfo /proc/self/../cpuinfo /proc/sys/kernel/perf_event_paranoid
cat //sys/./devices/cpu_atom/cpus
cd /sys; cat bus/event_source/devices/cpu_core/type class/net/lo/mtu
grep -r . devices/cpu_atom | sort
cd /sys/bus/event_source/devices/cpu_atom; env pwd -P; readlink /proc/self/cwd
realpath events/../..
cat type ../system/cpu/online ../virtual/net/lo/mtu ../../../sys/devices/cpu_core/cpus
cd -P ../virtual; env pwd -P; cat ../cpu_atom/type; cd ../cpu_atom
cat missing missing/../type type/ type/x; ls -l type >/dev/null; stat -c '%s %F %a' type
for file in type . missing; do for how in -r -w -x; do env test $how $file; echo $?; done; done
for file in type new /proc/sys/kernel/nmi_watchdog; do true >>$file; done
mkdir events new; rm -f type
"""


@pytest.mark.parametrize("host", ["a container", "no namespaces"])
def test_the_files_are_those_of_a_mount_namespace(anyone, host):
    command = ("--machine", "intel-hybrid", "--", "sh", "-c", f"exec 2>&1\n{LOOKING_AROUND}\ntrue")
    expected = anyone.run(*command)

    if host == "a container":
        found = confined(anyone).run(*command)
    else:
        found = anyone.run(*command, without="namespaces")

    assert "/sys/devices/cpu_atom\n/sys/devices/cpu_atom\n/sys/devices\n" in expected.stdout
    assert (found.stdout, found.stderr) == (expected.stdout, "")


def in_a_read_only_container(me, shared_memory, *arguments):
    """Only /dev/shm can be written to, and it has that size."""
    script = f"""
        mount -t tmpfs -o size={shared_memory} none /dev/shm
        for place in /tmp /var/tmp /usr/share; do
            mount --rbind $place $place; mount -o remount,bind,ro $place
        done
        cd /usr/share; TMPDIR=/tmp exec "$@"
    """
    private = ("unshare", "--map-root-user", "--mount", "sh", "-ec", script, "sh")
    return me.native(*private, *confined(me).perffs, *arguments, check=False)


def test_a_read_only_root_will_do(me):
    done = in_a_read_only_container(me, "64m", "run", *EXACT, *STAT, "true")

    assert values(done) == ["1000000000"]


def test_with_no_place_for_the_machines_files_the_remedy_is_given(me):
    done = in_a_read_only_container(me, "4m", "run", "true")

    assert done.returncode == 1 and done.stderr.endswith("name another place in $TMPDIR\n")


def test_perffs_can_be_a_containers_first_process(me):
    first = ("unshare", "--map-root-user", "--pid", "--fork", "--mount-proc")
    job = f"{' '.join(STAT)} true; kill -SEGV $$"

    done = me.native(*first, *confined(me).perffs, "run", *EXACT, "sh", "-c", job, check=False)

    assert (values(done), done.returncode) == (["1000000000"], 128 + signal.SIGSEGV)


def test_signals_do_not_fail_calls_on_paths_but_still_end_the_open_of_a_fifo(me):
    printed = confined(me).script(
        """
        libc = ctypes.CDLL(None, use_errno=True)
        signal.signal(signal.SIGALRM, lambda *_: None)  # without SA_RESTART
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        paths = [b"/etc/passwd", b"/sys/devices/cpu/type"] * 1000
        print(sum(libc.access(path, 0) or libc.close(libc.open(path, 0)) for path in paths))
        os.mkfifo("fifo")
        print(libc.open(b"fifo", 0), errno.errorcode[ctypes.get_errno()])
        signal.setitimer(signal.ITIMER_REAL, 0)
        """
    )

    assert printed == ["0", "-1 EINTR"]


def test_an_open_leaves_signals_as_they_were(me):
    printed = confined(me).script(
        """
        signal.signal(signal.SIGSYS, lambda *_: print("handled"))
        event()
        signal.raise_signal(signal.SIGSYS)
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        event()
        print(signal.SIGSYS in signal.pthread_sigmask(signal.SIG_BLOCK, []))
        """
    )

    assert printed == ["handled", "True"]


@pytest.mark.parametrize(
    "debugger", ["strace -o calls", "strace -f -o calls", "gdb -q -batch -nx -ex run --args"]
)
def test_under_a_debugger_an_open_fails_with_a_warning_and_no_signal(me, debugger):
    require(debugger.split()[0])

    done = confined(me).run("--", *debugger.split(), *STAT, "true", check=False)

    assert "No permission to enable cycles" in done.stderr
    assert done.stderr.count("under a debugger can open no event") == 1
    calls = (me.home / "calls").read_text() if "calls" in debugger else ""
    assert "SIGSYS" not in done.stdout + done.stderr + calls
    assert not calls or re.search(r"perf_event_open.* = -1 EPERM", calls)


def test_what_a_debugger_does_not_follow_can_open_events(me):
    require("strace")
    job = f"{' '.join(STAT)} true; true"

    done = confined(me).run(*EXACT, "strace", "-o", "calls", "sh", "-c", job)

    assert values(done) == ["1000000000"]


def test_with_perffs_itself_under_strace_an_open_fails_with_a_warning(me):
    require("strace")
    strace = ("strace", "-f", "-o", "calls", "-e", "trace=none")

    done = me.native(*strace, *confined(me).perffs, "run", "--", *STAT, "true", check=False)

    assert "can open no event" in done.stderr and "--cap-add PERFMON" in done.stderr
    assert "No permission to enable cycles" in done.stderr
    assert "SIGSYS" not in (me.home / "calls").read_text()
