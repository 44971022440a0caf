"""What a program learns of its machine from CPUID, sched_getcpu, uname and /proc."""

import os
import platform
from pathlib import Path

import pytest

from tests.support.commands import require, run

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="CPUID is x86's")
needs_faulting = pytest.mark.skipif(
    "cpuid_fault" not in Path("/proc/cpuinfo").read_text(), reason="this CPU cannot trap CPUID"
)
on_both_hosts = pytest.mark.parametrize("without", [None, "cpuid-faulting"])

SKYLAKE = ("--machine", "intel-skylake", "--cpus", "8", "--scenario", "idle", "--")
SKYLAKE_MODEL = "GenuineIntel 50654"
PYTHON = "/usr/bin/python3"


def shell(user, script, *flags, **options):
    flags = flags or SKYLAKE
    return user.run(*flags, "sh", "-ec", script, **options).stdout.splitlines()


# CPUID


@needs_faulting
def test_every_thread_and_child_sees_the_model_and_the_hosts_features(nobody, public):
    client = public / "identity"

    lines = shell(nobody, f"{client} everywhere; {client} features")

    assert lines == [SKYLAKE_MODEL] * 3 + nobody.native(client, "features").stdout.splitlines()


@needs_faulting
def test_a_static_program_sees_the_model(me):
    source = Path(__file__).parent / "clients/identity.c"
    run("cc", "-static", source, "-o", me.home / "static")

    assert shell(me, "./static", "--machine", "amd-zen4", "--") == ["AuthenticAMD a10f11"]


@needs_faulting
def test_the_handling_of_sigsegv_is_as_on_linux(me, public):
    cases = ["masked none", "masked one", "masked all", "masked all-default", "masked ignored"]
    script = "; ".join(f"{public}/identity {case} | tail -n 1" for case in [*cases, "own-fault"])

    assert shell(me, script) == me.native("sh", "-c", script).stdout.splitlines()


@pytest.mark.parametrize("debugger", ["strace -o /dev/null", "gdb -q -batch -ex run --args"])
def test_a_debugger_gets_no_fault_of_ours(me, public, debugger):
    require(debugger.split()[0])
    host_model = me.native(public / "identity").stdout.strip()

    lines = shell(me, f"{debugger} {public}/identity; {debugger} {public}/self_read 1 1")

    assert host_model in lines and not [line for line in lines if "SIGSEGV" in line]
    assert any(line.startswith("0 ") for line in lines)  # it is offered no counter


# libpfm4, PAPI and perf


@on_both_hosts
def test_libpfm_has_the_generic_the_models_and_the_uncores_events(nobody, public, without):
    events = "INST_RETIRED CYCLES task-clock skx_unc_imc0::UNC_M_CLOCKTICKS"

    pmus, encoded = shell(nobody, f"{PYTHON} {public}/pfm.py {events}", without=without)

    assert {"skx", "ix86arch", "perf", "skx_unc_imc0"} <= set(pmus.split())
    assert encoded == events


@pytest.mark.parametrize(
    ("machine", "pmu"), [("generic", "skl"), ("amd-zen4", "amd64_fam19h_zen3")]
)
def test_libpfm_sees_the_model_that_the_machine_file_names_for_it(me, public, machine, pmu):
    pmus, encoded = shell(me, f"{PYTHON} {public}/pfm.py CYCLES", "--machine", machine, "--")

    assert pmu in pmus.split() and encoded == "CYCLES"


def test_libpfm_is_forced_to_the_model_under_a_debugger_and_as_the_user_says(me, public):
    client = f"{PYTHON} {public}/pfm.py"

    lines = shell(me, f"strace -o /dev/null {client}; LIBPFM_FORCE_PMU=hsw {client}")

    assert lines[::2] == ["skx", "hsw"]


@on_both_hosts
def test_papi_has_its_cache_presets_and_the_uncore(me, without):
    require("papi_command_line")
    events = ["PAPI_L3_TCM", "perf::TASK-CLOCK", "skx_unc_imc0::UNC_M_CAS_COUNT:RD:cpu=0"]
    flags = ("--step", "1s", "--uid", "0", *SKYLAKE)

    lines = shell(me, "; ".join(f"papi_command_line {e}" for e in events), *flags, without=without)

    counts = dict(line.split()[::2] for line in lines if line.split()[1:2] == [":"])
    assert list(counts) == events and all(int(count) > 0 for count in counts.values())


@on_both_hosts
def test_perf_records_the_model_without_being_told(me, without):
    require("perf")
    record = "env -u PERF_CPUID perf record -qo p --no-bpf-event true"
    script = f"{record}; perf report -i p --header-only"

    assert "# cpuid : GenuineIntel,6,85,4" in shell(me, script, without=without)


def test_perf_lists_events_without_complaint(me):
    assert me.run("--", "perf", "list", "tracepoint").stderr == ""


def test_a_profile_has_the_simulated_kernels_build_id_and_names(me):
    record = ("perf", "record", "-qo", "p", "--no-bpf-event", "-a", "-e", "cycles", "sleep", "0.2")
    me.run("--uid", "0", "--", *record)

    report = me.native("perf", "report", "-i", "p", "--stdio", "-q", "--sort", "sym").stdout

    assert "[k] do_syscall" in report


# rdpmc


def readings(user, *arguments, flags=()):
    done = user.run(*flags, *SKYLAKE, user.public / "self_read", *map(str, arguments))
    return [tuple(map(int, line.split())) for line in done.stdout.splitlines()]


def test_rdpmc_is_a_read_under_step(nobody):
    flags = ("--step", "1ms", "--rate", "branches=1e9", "--set", "proc/sys/kernel/nmi_watchdog=0")

    got = readings(nobody, 1, 3, flags=flags)

    assert got == [(1, n * 10**6, n * 10**6, n * 10**6) for n in (1, 2, 3)]


def test_rdpmc_reads_a_cpu_wide_event_of_the_threads_own_cpu(me):
    got = readings(me, 1, 3, "cpu-wide", flags=("--uid", 0))

    indexes, counts, _, _ = zip(*got, strict=True)
    assert all(indexes) and 0 < counts[0] < counts[1] < counts[2] < 10**10


def test_rdpmc_follows_multiplexing_in_real_time(me):
    got = readings(me, 8, 100, flags=("--rate", "branches=1e9"))

    indexes, *columns = zip(*got, strict=True)
    assert 0 in indexes and set(indexes) & {1, 2, 3, 4}
    assert all(list(column) == sorted(column) for column in columns)
    _, count, enabled, running = got[-1]
    assert 0 < running < enabled and count == pytest.approx(running, rel=0.3)


def test_a_page_names_a_counter_only_on_the_kind_of_core_that_has_it(me, fuse):
    lines = me.script(
        """
        import mmap, os, struct
        attr = struct.pack("IIQ24xQ", 0, 128, 4, 0x20).ljust(128, bytes(1))
        page = mmap.mmap(ctypes.CDLL(None).syscall(298, attr, 0, -1, -1, 0), 4096)
        def move_by_file(cpu):
            with open(f"{os.environ['PERFFS']}/tasks/{os.getpid()}/cpu", "w") as file:
                file.write(str(cpu))
        for move in (move_by_file, lambda cpu: os.sched_setaffinity(0, {cpu})):
            for cpu in (20, 2):
                move(cpu)
                print(struct.unpack_from("12xI", page)[0])
        """,
        *("--machine", "intel-hybrid", "--clock", "manual", "--mount", "tree"),
    )

    assert lines == ["0", "1", "0", "1"]


def test_rdpmc_is_withdrawn_when_a_debugger_comes(me, public):
    parent = "import os, sys; os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:])"

    lines = shell(me, f"{PYTHON} -c '{parent}' {public}/self_read 1 2 traceme")

    assert [line.split()[0] for line in lines] == ["0", "0"]


# CPUs


def test_a_function_that_is_looked_up_late_gives_the_cpu_too(me):
    script = "import ctypes; print(ctypes.CDLL(None).sched_getcpu())"

    assert shell(me, f"taskset -c 6 {PYTHON} -c '{script}'") == ["6"]


def test_a_thread_is_on_the_cpu_that_it_was_moved_to(nobody, public):
    script = f"taskset -c 5 sh -c '{public}/identity where; grep Cpus_allowed /proc/self/status'"

    where, *allowed = shell(nobody, f"{script}; cat /proc/self/status | grep Cpus_allowed_list")

    assert where.split()[:3] == ["5", "5", "1"]
    assert allowed == ["Cpus_allowed:\t20", "Cpus_allowed_list:\t5", "Cpus_allowed_list:\t0-7"]


@pytest.mark.parametrize("without", [None, "namespaces"])
def test_proc_stat_and_the_caches_are_the_machines(me, without):
    script = "cut -d ' ' -f 1 /proc/stat | grep '^cpu\\|btime'; lscpu -C=NAME,ONE-SIZE | tail -n 4"

    lines = shell(me, script, "--offline", "2", *SKYLAKE, without=without)

    assert lines[:9] == ["cpu", *(f"cpu{n}" for n in range(8) if n != 2), "btime"]
    assert " ".join(" ".join(lines[9:]).split()) == "L1d 32K L1i 32K L2 1M L3 16.5M"


def test_a_cpuset_of_the_host_allows_every_cpu(me):
    files = [*Path("/sys/fs/cgroup").glob("cpuset*"), *Path("/sys/fs/cgroup").glob("*/cpuset*")]
    effective = [str(one) for one in files if "effective" in one.name and "cpus" in one.name[6:]]
    if not effective:
        pytest.skip("the host has no cpuset to show through")

    assert shell(me, f"cat {effective[0]}") == ["0-7"]


def test_a_status_file_that_is_kept_open_is_renewed_on_a_manual_clock(me):
    script = """
        import os, time
        fd, deadline = os.open("/proc/self/status", os.O_RDONLY), time.monotonic() + 30
        ctypes.CDLL(None).prctl(15, b"renamed")
        while b"renamed" not in os.pread(fd, 40, 0) and time.monotonic() < deadline:
            time.sleep(0.02)
        print(os.pread(fd, 40, 0).split()[1].decode())
    """

    assert me.script(script, "--clock", "manual") == ["renamed"]


def test_proc_stat_moves_on_for_a_reader_that_keeps_it_open(me):
    lines = me.script("""
        import os, time
        fd = os.open("/proc/stat", os.O_RDONLY)
        first, deadline = os.pread(fd, 40, 0), time.monotonic() + 30
        while os.pread(fd, 40, 0) == first and time.monotonic() < deadline:
            time.sleep(0.02)
        print(os.pread(fd, 40, 0) != first)
    """)

    assert lines == ["True"]


# The kernel


@pytest.mark.parametrize("release", [None, "4.18", "6.12"])
def test_the_release_is_reported_only_if_it_was_chosen(me, release):
    script = "uname -r; cat /proc/sys/kernel/osrelease; cut -d ' ' -f 3 /proc/version; uname -n"

    lines = shell(me, script, *(("--kernel", release) if release else ()), "--")

    assert lines == [f"{release}.0" if release else os.uname().release] * 3 + [os.uname().nodename]


@pytest.mark.parametrize("without", [None, "namespaces"])
def test_a_scenarios_cgroup_can_be_looked_at_and_measured(me, without):
    (me.home / "s.toml").write_text('[[task]]\npid = 7\ncpu = 1\ncgroup = "/simulated/web"\n')
    script = """
        cd /sys/fs/cgroup; test -d simulated; ls simulated; cat simulated/web/cgroup.procs
        perf stat -x, -a -e cycles -G simulated/web true 2>&1 | cut -d, -f1,4
    """
    flags = ("--scenario", "s.toml", "--step", "1s", "--rate", "cycles=1e9", "--uid", "0", "--")

    *files, measured = shell(me, script, *flags, without=without)

    assert files == ["cgroup.procs", "web", "7"]
    assert measured == "1000000000,simulated/web"


def test_a_samples_cgroup_has_the_id_that_perf_finds_on_the_host(me):
    require("perf")
    record = "perf record -qo p --no-bpf-event --all-cgroups -e cycles:u -c 100000 sh -c"
    script = f"{record} 'seq 300000 >/dev/null'; perf report -i p -q --sort cgroup | grep %"
    hierarchies = [line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines()]
    by_controllers = {controllers: path for _, controllers, path in hierarchies}

    lines = shell(me, script, "--uid", "0", "--")

    assert [line.split()[1] for line in lines] == [
        by_controllers.get("perf_event", by_controllers.get(""))
    ]


def test_code_that_is_mapped_from_our_own_mount_does_not_hang_the_daemon(me, fuse):
    script = """
        import mmap, os
        fd = os.open(os.environ["PERFFS"] + "/symfs/vmlinux", os.O_RDONLY)
        print(mmap.mmap(fd, 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC)[1:4].decode())
    """

    assert me.script(script, "--mount", "tree") == ["ELF"]


def test_doctor_lists_what_shows_through(me):
    assert "rdtsc" in me.native(*me.perffs, "doctor", "run").stdout
