"""The errnos of perf_event_open, and refusals on demand."""

import errno

import pytest

from tests.support.machine import fails_with


@pytest.mark.parametrize(
    ("request_", "code", "reason"),
    [
        ("cycles", errno.EINVAL, "both -1"),
        ("cycles cpu=4", errno.EINVAL, "no CPU 4"),
        ("cycles pid=100 cpu=-2", errno.EINVAL, "no CPU -2"),
        ("cycles pid=999", errno.ESRCH, "no task 999"),
        ("cycels pid=100", errno.ENOENT, "did you mean 'cycles'"),
        ("nest_men/read/ cpu=0", errno.ENOENT, "did you mean 'nest_mem'"),
        ("cpu/event=0x100/ pid=100", errno.EINVAL, "maximum is 255"),
        ("cycles pid=100 sample_perod=1", errno.EINVAL, "did you mean 'sample_period'"),
        ("cycles pid=100 freq=4000", errno.EINVAL, "write sample_freq=4000"),
        ("cycles pid=100 freq=\N{SUPERSCRIPT TWO}", errno.EINVAL, "freq"),
        ("cycles pid", errno.EINVAL, "needs a value"),
        ("cycles pid=100 pid=100", errno.EINVAL, "twice"),
        ("cycles,instructions pid=100", errno.EINVAL, "several events"),
        ("cycles pid=100 type=0x7fff0000", errno.ENOENT, "no PMU has type"),
        ("dummy pid=100 config=1000", errno.ENOENT, "no software event"),
        ("cycles pid=100 config=10", errno.EINVAL, "go up to 9"),
        ("cycles pid=100 sample_type=0x4000000000000", errno.EINVAL, "sample_type"),
        ("cycles pid=100 read_format=0x100000", errno.EINVAL, "read_format"),
        ("cycles pid=100 reserved_2=1", errno.EINVAL, "reserved"),
        ("cycles pid=100 size=63", errno.E2BIG, "attr.size"),
        ("cycles pid=100 sample_freq=100001", errno.EINVAL, "perf_event_max_sample_rate"),
        ("cycles pid=100 sample_period=0x8000000000000000", errno.EINVAL, "bit 63"),
        ("cycles pid=100 sample_type=regs_user", errno.EINVAL, "sample_regs_user"),
        ("cycles pid=100 sample_type=branch_stack", errno.EINVAL, "branch_sample_type"),
        ("cycles pid=100 clockid=99", errno.EINVAL, "clockid"),
        ("cycles pid=100 clockid=realtime", errno.EINVAL, "monotonic"),
        ("cycles:p pid=100", errno.EINVAL, "sampling"),
        ("cycles pid=100 sample_type=callchain sample_max_stack=128", errno.EOVERFLOW, "127"),
        ("cycles pid=100 flags=0x100000", errno.EINVAL, "outside 0xf"),
        ("cycles pid=100 sigtrap", errno.EINVAL, "needs remove_on_exec"),
        ("cycles cpu=0 sigtrap remove_on_exec", errno.EINVAL, "needs a task"),
        ("cycles cgroup=/a", errno.EINVAL, "needs a cpu"),
        ("cycles pid=999 config=10 group=nothing", errno.EBADF, "nothing"),
        ("cycles pid=999 config=10", errno.ESRCH, "999"),
    ],
)
def test_open_refuses(box, request_, code, reason):
    with fails_with(code, reason):
        box.open(request_)


@pytest.mark.parametrize(
    ("request_", "code"),
    [
        ("sched:sched_switch", errno.ENOENT),
        ("mem:0x1000", errno.ENOENT),
        ("cycles type=2", errno.ENOENT),
        ("bpf-output", errno.ENOENT),
        ("cycles sigtrap remove_on_exec", errno.EINVAL),
    ],
)
def test_what_is_not_simulated_says_so(box, request_, code):
    with fails_with(code, "not simulated"):
        box.open(f"{request_} pid=100")


def outcome(box, request):
    try:
        box.open(request).close()
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


@pytest.mark.parametrize(("level", "refused"), [(-1, 0), (0, 0), (1, 1), (2, 2), (3, 3), (4, 3)])
def test_each_paranoid_level_refuses_an_ordinary_user_more(box, level, refused):
    box.spawn(101, uid=1000)
    box.sysctl("perf_event_paranoid", level)
    requests = ["cycles:u cpu=0", "cycles pid=101", "cycles:u pid=101"]

    outcomes = [outcome(box, f"{request} uid=1000") for request in requests]

    assert outcomes == ["EACCES"] * refused + ["ok"] * (3 - refused)
    assert [outcome(box, request) for request in requests] == ["ok"] * 3


def test_an_ordinary_user_cannot_measure_anothers_task_or_track_namespaces(box):
    box.spawn(101, uid=1000)

    assert outcome(box, "cycles:u pid=100 uid=1000") == "EACCES"
    assert outcome(box, "dummy:u pid=101 uid=1000 namespaces") == "EACCES"


@pytest.mark.parametrize(
    ("options", "since", "code"),
    [
        ("namespaces", "4.18", None),
        ("cgroup", "5.10", "EINVAL"),
        ("sample_type=cgroup", "5.10", "EINVAL"),
        ("build_id", "6.1", "EINVAL"),
        ("read_format=lost", "6.1", "EINVAL"),
        ("sample_type=weight_struct", "6.1", "EINVAL"),
        ("sig_data=1", "6.1", "E2BIG"),
        ("config=11", "6.1", "ENOENT"),
        ("config3=1", "6.12", "E2BIG"),
    ],
)
def test_an_older_kernel_refuses_what_its_header_lacks(boot, options, since, code):
    releases = ["4.18", "5.10", "6.1", "6.12"]

    outcomes = [outcome(boot(kernel=release), f"dummy cpu=0 {options}") for release in releases]

    assert outcomes == [code] * releases.index(since) + ["ok"] * (4 - releases.index(since))


def test_a_fault_skips_fires_and_is_spent(box):
    box.write("faults", "call=open errno=EBUSY pmu=cpu skip=2 times=1")

    events = ["cycles", "dummy", "cycles", "dummy", "cycles", "cycles"]
    outcomes = [outcome(box, f"{event} pid=100") for event in events]

    assert outcomes == ["ok"] * 4 + ["EBUSY", "ok"]
    assert box.text("faults") == "call=open errno=EBUSY pmu=cpu times=0\n"


@pytest.mark.parametrize(
    ("call", "act"),
    [
        ("read", lambda box, event: event.count()),
        ("read", lambda box, event: event.bytes("read")),
        ("ioctl", lambda box, event: event.ctl("reset")),
        ("mmap", lambda box, event: box.open("cycles pid=100 pages=1")),
        ("mmap", lambda box, event: box.open("cycles pid=100 sample_period=1e6")),
    ],
)
@pytest.mark.parametrize("code", [errno.EINTR, errno.EPERM])
def test_a_fault_can_fail_any_call_until_it_is_removed(box, call, act, code):
    event = box.open("cycles pid=100")
    box.write("faults", f"call={call} errno={errno.errorcode[code]}")

    for _ in range(2):
        with fails_with(code, "faults"):
            act(box, event)
    box.write("faults", "")
    act(box, event)


def test_an_output_fault_counts_records_in_order_of_time_across_cpus(box):
    box.spawn(101, cpu=1)
    slow = box.open("cycles pid=100 sample_period=3e6 sample_type=time")
    fast = box.open("cycles pid=101 sample_period=2e6 sample_type=time")
    box.write("faults", "call=output skip=2 times=1")

    box.advance("7ms")

    assert [record.get("time") for record in slow.records()] == [3e6, 6e6]
    assert [record.get("time", "lost") for record in fast.records()] == [2e6, "lost", 6e6]


@pytest.mark.parametrize("clock", ["realtime", "boottime", "tai"])
def test_only_the_software_pmu_takes_a_clock_that_is_unsafe_in_an_nmi(boot, clock):
    box = boot(machine="intel-skylake", cpus=2, tracepoints=True)

    box.open(f"cpu-clock cpu=0 clockid={clock}")
    for event in ("cycles", "msr/tsc/", "sched:sched_switch"):
        box.open(f"{event} cpu=0 clockid=monotonic_raw")
        with fails_with(errno.EINVAL, "monotonic"):
            box.open(f"{event} cpu=0 clockid={clock}")


@pytest.mark.parametrize("name", ["0100", "\N{SUPERSCRIPT TWO}", "1" * 5000], ids=len)
def test_a_task_has_only_its_plain_name(box, name):
    with fails_with(errno.ENOENT):
        box.text(f"tasks/{name}/comm")


def test_a_refused_rmdir_is_noted_once(box):
    files = box.system.files

    with fails_with(errno.EPERM):
        files.rmdir(files.root, "clock")

    assert [code for _, _, code, _ in files.refusals] == [errno.EPERM]
